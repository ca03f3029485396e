"""From a lowered graph to the class `Model`, as text, and the tensors that fill it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from opregistry.backends.torch import emitters  # noqa: F401 (it fills the table)
from opregistry.backends.torch.generator.frozen import training_weights
from opregistry.backends.torch.generator.helpers import helpers, names_in
from opregistry.backends.torch.generator.layout import lines_of
from opregistry.backends.torch.generator.scope import Scope
from opregistry.backends.torch.generator.state import State, Stored, is_weight
from opregistry.backends.torch.generator.text import Names, Quoted, call, torch_dtype
from opregistry.backends.torch.generator.tidy import tidy
from opregistry.errors import UnsupportedError
from opregistry.graph.lower import Lowered
from opregistry.graph.symbols import Axis
from opregistry.graph.target import OPSET
from opregistry.graph.value import DType

# Outside these, operators such as Softmax have the same attributes and another meaning.
_OPSETS = range(13, 29)

_GLOBALS = ("self", "torch", "nn", "F", "Tensor", "math", "opregistry", "device", "dtype", "l", "I", "O")

# What nn.Module and PortedModule define, less the names that no identifier of ours can take.
MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu legacy_names
    load_state_dict modules mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
    register_state_dict_pre_hook set_extra_state set_submodule share_memory source state_dict T_destination to
    to_empty train training type xpu zero_grad
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Program:
    # The definition of `class Model(nn.Module)`.
    source: str
    # The global names that it reads.
    mentions: frozenset[str]
    tensors: Mapping[str, Stored]


def generate(lowered: Lowered, check_inputs: bool = True) -> Program:
    graph = lowered.model.graph
    opset = lowered.model.opset_imports.get("", OPSET)
    if opset not in _OPSETS:
        raise UnsupportedError(f"PyTorch takes graphs of opsets {_OPSETS[0]} to {_OPSETS[-1]}, not {opset}.")
    state = State(MODULE_ATTRIBUTES, training_weights(graph), bool(lowered.core_nodes) and lowered.native)
    weights = [value for value in graph.initializers.values() if is_weight(value) and _is_float(value)]
    float_dtype = weights[0].dtype if weights else None
    pending, written = [("forward", graph, [value.name or "" for value in graph.inputs])], []
    while pending:
        name, body, wishes = pending.pop(0)
        scope = Scope(state, float_dtype, opset)
        written.append(
            (
                name,
                _run(scope, body, wishes, lowered.pinned if check_inputs and body is graph else None),
                scope,
            )
        )
        pending += scope.methods

    methods = [_function("__init__", [], ["super().__init__()", *state.declarations])]
    for name, arguments, scope in written:
        methods.append(_function(name, arguments, [*_prologue(state, arguments, float_dtype), *scope.lines]))
        tidy(methods[-1], state.stages)
    mentions = frozenset({"nn"}).union(*map(names_in, methods))
    text = "\n\n".join("\n".join(lines_of([method], "    ")) for method in methods)
    return Program(f"class Model(nn.Module):\n{text}\n", mentions, state.tensors)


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


def _prologue(state: State, arguments: list[str], float_dtype: DType | None) -> list[str]:
    """Where new tensors get their device and float type. `tidy` drops what is not read."""
    floats = [
        f"self.{path}"
        for path, stored in state.tensors.items()
        if DType.from_numpy(stored.array.dtype) == float_dtype
    ]
    anchors = [*arguments, *(f"self.{path}" for path in state.tensors)]
    lines = [f"device = {anchors[0]}.device" if anchors else "device = None"]
    if float_dtype is not None:
        lines.append(f"dtype = {floats[0]}.dtype" if floats else f"dtype = {torch_dtype(float_dtype)}")
    return lines


def _function(name: str, arguments: list[str], lines: list[str]) -> ast.FunctionDef:
    head = f"def {name}({', '.join(['self', *arguments])}):"
    function = ast.parse("\n    ".join([head, *lines])).body[0]
    assert isinstance(function, ast.FunctionDef)
    return function
