"""MXNet's files and operators."""
