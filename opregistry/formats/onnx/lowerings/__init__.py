"""Operators that only old ONNX files hold: the experimental ones, and PyTorch's ATen fallback."""
