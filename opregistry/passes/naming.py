"""Gives a ported graph the names that its reader knows: those of the legacy graph."""

from __future__ import annotations

import re
from collections.abc import Mapping

import onnx_ir as ir

from opregistry.graph.symbols import Axis, is_derived
from opregistry.passes.editor import Editor, dims_of, operand, setting

_SPATIAL = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def restore_legacy_names(editor: Editor, tensors: Mapping[ir.Value, ir.Value]) -> None:
    graph = editor.graph
    values = [
        *graph.initializers.values(),
        *(output for node in graph.all_nodes() for output in node.outputs),
    ]
    taken = {value.name for value in (*values, *graph.inputs)}

    def rename(value: ir.Value, name: str | None) -> None:
        if name and name not in taken:
            taken.add(name)
            value.name = name

    # A weight that was only reshaped or cast is called `name/` until here.
    for value in list(graph.initializers.values()):
        if reshaped := re.fullmatch(r"(.+)/(_\d+)?", value.name or "", re.DOTALL):
            rename(value, reshaped[1])
    first_names = {editor.current(new): old.name for old, new in reversed(list(tensors.items()))}
    for value in values:
        if value.producer() and not value.is_graph_output():
            rename(value, first_names.get(value))


def name_sizes(graph: ir.Graph, chosen: Mapping[Axis, str]) -> None:
    """Inputs share a name only if the caller chose so, since a runtime takes that as a promise."""
    roles = size_roles(graph)
    new: dict[str | None, int | str] = {}
    for value in graph.inputs:
        prefix = f"{value.name}_" if len(graph.inputs) > 1 else ""
        for axis, symbol in enumerate(dims_of(value) or ()):
            if isinstance(symbol, str):
                role = roles.get(symbol, symbol)
                default = prefix + role if isinstance(role, str) and symbol in roles else role
                new[symbol] = chosen.get((value.name or "", axis), default)
    custom = [output for node in graph.all_nodes() if node.domain for output in node.outputs]
    bodies = [value for body in graph.subgraphs() for value in (*body.inputs, *body.outputs)]
    for value in {*graph.inputs, *graph.outputs, *custom, *bodies}:
        if (dims := dims_of(value)) is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else new.get(dim, dim) for dim in dims])
    for index, value in enumerate(graph.outputs):
        if (dims := dims_of(value)) is not None:
            for axis, dim in enumerate(dims):
                if not isinstance(dim, int):
                    default = f"output{index}_dim{axis}" if dim is None or is_derived(dim) else dim
                    dims[axis] = chosen.get((value.name or "", axis), default)
            value.shape = ir.Shape(dims)


def size_roles(graph: ir.Graph) -> dict[str, int | str]:
    """What the layers tell of free sizes: a role such as "height", or the one size that they take."""
    roles: dict[str, int | str] = {}
    for node in graph:
        if node.domain or node.op_type not in (
            "Conv",
            "ConvTranspose",
            "Gemm",
            "MatMul",
            "BatchNormalization",
        ):
            continue
        dims, weight = dims_of(operand(node, 0)), dims_of(operand(node, 1))
        if not dims or not weight or setting(node, "transA"):
            continue
        told: list[int | str | None] = [None] * len(dims)
        if node.op_type in ("Gemm", "MatMul"):
            size = weight[-1 if setting(node, "transB") or len(weight) == 1 else -2]
            told[-1] = size if isinstance(size, int) else None
        elif len(dims) - 2 in _SPATIAL:
            size = weight[1 if node.op_type == "Conv" else 0]
            groups = setting(node, "group", 1) if node.op_type == "Conv" else 1
            told = ["batch", size * groups if isinstance(size, int) else None, *_SPATIAL[len(dims) - 2]]
        for dim, role in zip(dims, told, strict=True):
            is_new = isinstance(dim, str) and dim not in roles and not is_derived(dim)
            if is_new and (isinstance(role, int) or (role and not _repeats(role, dim, roles, graph))):
                roles[str(dim)] = role
    for value in graph.inputs:
        # Subtracting a mean for each channel hides that axis from the layers.
        axes = dims_of(value) or []
        told = [roles.get(dim) if isinstance(dim, str) else dim for dim in axes]
        if told in (["batch", None, "height", "width"], ["batch", "height", "width", None]):
            roles[str(axes[told.index(None)])] = "channels"
    return roles


def _repeats(role: str, symbol: int | str | None, roles: Mapping[str, int | str], graph: ir.Graph) -> bool:
    """Whether another axis of the same input has this role already."""
    shapes = (dims_of(value) or [] for value in graph.inputs)
    return any(symbol in dims and role in [roles.get(str(dim)) for dim in dims] for dims in shapes)
