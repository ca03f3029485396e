"""Turns a lowered graph into the source of a PyTorch module. It does not import torch."""
