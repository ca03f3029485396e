"""Operators on torch tensors: core kernels, their gradients, and torch.ops."""
