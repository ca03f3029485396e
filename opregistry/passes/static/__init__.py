"""Gives every tensor a fixed size, for TensorRT and NPUs.

The graph is written again, node by node. A tensor whose size depends on the data becomes a padded one with
room for the largest size that it can have, and a count for each such axis. What the padding holds is
undefined, so a rule masks it wherever it could reach a result. A node with no rule is refused.
"""
