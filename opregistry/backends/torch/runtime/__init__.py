"""What generated code calls where torch has no single function.

A written `model.py` holds a copy of each definition that it needs. So these use only
torch and the few standard names that `source.py` imports, and have no global state.
A function becomes one node of a trace, unless it mentions torch.fx and so handles
tracing itself.
"""
