"""The criteria of THNN, the C library under Lua Torch and early PyTorch."""
