"""Paddle's files and operators."""
