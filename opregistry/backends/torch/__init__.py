"""Runs core operators on torch tensors, and turns lowered graphs into modules and source."""
