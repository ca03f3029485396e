"""One graph type, and the pass that lowers its legacy nodes to standard ONNX and core nodes.

The names below are what a lowering needs.
"""

from opregistry.graph.builder import Builder
from opregistry.graph.lowering import Framework
from opregistry.graph.signature import AlsoSpelled, Floats, Ints
from opregistry.graph.value import DType, Size, Value

__all__ = ["AlsoSpelled", "Builder", "DType", "Floats", "Framework", "Ints", "Size", "Value"]
