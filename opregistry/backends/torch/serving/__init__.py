"""Inference on a generated module. On a GPU, what never waits for the device is replayed from CUDA graphs."""
