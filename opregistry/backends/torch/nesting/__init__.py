"""Rewrites a flat `__init__` and `forward` as classes for repeated blocks, in stages.

It works on the generated statements, so a nested module makes the same calls as the flat one.
"""
