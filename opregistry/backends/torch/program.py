"""From a lowered graph to the class `Model`, as text, and the tensors that fill it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from opregistry.backends.torch import emitters  # noqa: F401 (it fills the table)
from opregistry.backends.torch.generator.frozen import training_weights
from opregistry.backends.torch.generator.helpers import helpers, names_in
from opregistry.backends.torch.generator.methods import MODULE_ATTRIBUTES, class_text, method
from opregistry.backends.torch.generator.scope import Scope
from opregistry.backends.torch.generator.state import State, Stored, is_weight
from opregistry.backends.torch.generator.text import Names, Quoted, call, torch_dtype
from opregistry.backends.torch.generator.tidy import tidy
from opregistry.backends.torch.nesting.members import subscripted
from opregistry.backends.torch.nesting.nest import nest
from opregistry.errors import UnsupportedError
from opregistry.graph.lower import Lowered
from opregistry.graph.symbols import Axis
from opregistry.graph.target import OPSET
from opregistry.graph.value import DType

# Outside these, operators such as Softmax have the same attributes and another meaning.
_OPSETS = range(13, 29)

_GLOBALS = ("self", "torch", "nn", "F", "Tensor", "math", "opregistry", "device", "dtype", "l", "I", "O")


@dataclass(frozen=True)
class Program:
    # The definition of `class Model(nn.Module)`, after those of its blocks.
    source: str
    # The global names that it reads.
    mentions: frozenset[str]
    tensors: Mapping[str, Stored]
    # If it is nested: from the keys of the flat module to its own, where they differ.
    flat_keys: Mapping[str, str] = field(default_factory=dict)


def generate(
    lowered: Lowered,
    check_inputs: bool = True,
    *,
    nested: bool = False,
    layer_names: Mapping[str, str] | None = None,
) -> Program:
    """`layer_names` gives weights the paths that they had in their source code, for naming nested blocks."""
    graph = lowered.model.graph
    opset = lowered.model.opset_imports.get("", OPSET)
    if opset not in _OPSETS:
        raise UnsupportedError(f"PyTorch takes graphs of opsets {_OPSETS[0]} to {_OPSETS[-1]}, not {opset}.")
    state = State(MODULE_ATTRIBUTES, training_weights(graph), bool(lowered.core_nodes) and lowered.native)
    weights = [value for value in graph.initializers.values() if is_weight(value) and _is_float(value)]
    float_dtype = weights[0].dtype if weights else None
    pending, bodies = [("forward", graph, [value.name or "" for value in graph.inputs])], {}
    while pending:
        name, body, wishes = pending.pop(0)
        scope = Scope(state, float_dtype, opset)
        arguments = _run(scope, body, wishes, lowered.pinned if check_inputs and body is graph else None)
        bodies[name] = arguments, scope.lines
        pending += scope.methods

    classes, declarations, stages, tensors, flat_keys = (
        [],
        state.declarations,
        state.stages,
        state.tensors,
        {},
    )
    if nested:
        result = nest(state, [method(name, *body) for name, body in bodies.items()], layer_names or {})
        classes, declarations, stages = result.classes, result.declarations, result.layers
        bodies["forward"] = bodies["forward"][0], result.forward
        tensors = {result.paths[path]: stored for path, stored in tensors.items()}
        flat_keys = {flat: path for flat, path in result.paths.items() if flat != path}

    methods = [method("__init__", [], ["super().__init__()", *declarations])]
    for name, (arguments, lines) in bodies.items():
        methods.append(method(name, arguments, [*_prologue(tensors, arguments, float_dtype), *lines]))
        tidy(methods[-1], stages)
    mentions = frozenset({"nn"}).union(*map(names_in, [*methods, *map(ast.parse, classes)]))
    source = "\n\n".join([*classes, class_text("Model", "nn.Module", methods)])
    return Program(source, mentions, tensors, flat_keys)


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _run(scope: Scope, graph: ir.Graph, wishes: list[str], pinned: Mapping[Axis, int] | None) -> list[str]:
    """Writes a method's body. Returns the names of its arguments."""
    shadowed = set(dir(builtins)) - {"input"}
    names = Names([*_GLOBALS, *shadowed, *helpers()])
    arguments = [names.new(wish, "input") for wish in wishes]
    if pinned is not None:
        for value, argument in zip(graph.inputs, arguments, strict=True):
            sizes = tuple(pinned.get((value.name or "", axis)) for axis in range(len(value.shape or ())))
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                # Its result is read, or a tool that drops dead code would drop the check.
                check = call("check_shape", argument, Quoted(argument), sizes)
                scope.write(f"{argument} = {check}")
    outputs = [f"{output}" for output in scope.run(graph, arguments)]
    scope.write(f"return {', '.join(outputs) or '()'}")
    return arguments


def _prologue(tensors: Mapping[str, Stored], arguments: list[str], float_dtype: DType | None) -> list[str]:
    """Where new tensors get their device and float type. `tidy` drops what is not read."""
    floats = [
        f"self.{subscripted(path)}"
        for path, stored in tensors.items()
        if DType.from_numpy(stored.array.dtype) == float_dtype
    ]
    anchors = [*arguments, *(f"self.{subscripted(path)}" for path in tensors)]
    lines = [f"device = {anchors[0]}.device" if anchors else "device = None"]
    if float_dtype is not None:
        lines.append(f"dtype = {floats[0]}.dtype" if floats else f"dtype = {torch_dtype(float_dtype)}")
    return lines
