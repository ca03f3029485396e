"""From a symbol and its params to a legacy graph."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry import catalog
from opregistry.errors import FileError
from opregistry.formats import Request
from opregistry.formats.mxnet.framework import parse
from opregistry.formats.mxnet.params import MAGIC, read_params
from opregistry.formats.mxnet.symbol import Node, Reference, Symbol, read_symbol
from opregistry.graph.legacy import LegacyGraph, legacy_node, weight

_SUFFIX = "-symbol.json"
_LOSS_HEADS = re.compile(r"SoftmaxOutput|Softmax|SVMOutput|\w+RegressionOutput")
_WEIGHT_SLOTS = frozenset({"weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "parameters"})


def find(path: Path) -> Path | None:
    if path.is_dir():
        return _only_symbol(path)
    if not path.exists():
        return with_suffix if (with_suffix := path.with_name(path.name + _SUFFIX)).is_file() else None
    if path.suffix.lower() == ".params":
        beside = path.with_name(re.sub(r"-\d+$", "", path.stem) + _SUFFIX)
        return beside if beside.is_file() else _only_symbol(path.parent)
    return path if _is_symbol(path) else None


def read(graph_file: Path, request: Request) -> LegacyGraph:
    symbol = read_symbol(graph_file)
    notes: list[str] = []
    stored = _params_beside(graph_file, notes) if request.weights is None else request.weights
    legacy = _graph(symbol, read_params(stored) if isinstance(stored, Path) else stored, graph_file)
    legacy.notes, legacy.files = notes, [graph_file, *([stored] if isinstance(stored, Path) else [])]
    legacy.format = "MXNet symbol"
    return legacy


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    return read_params(file) if _head(file).startswith(MAGIC) else None


def _head(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(1 << 16)
    except OSError:
        return b""


def _is_symbol(file: Path) -> bool:
    keys = rb'"(nodes|arg_nodes|heads|node_row_ptr)"\s*:'
    return file.name.lower().endswith(_SUFFIX) or (
        file.suffix.lower() == ".json" and re.search(keys, _head(file).replace(b"\0", b"")) is not None
    )


def _only_symbol(folder: Path) -> Path | None:
    symbols = sorted(file for file in folder.iterdir() if _is_symbol(file))
    if len(symbols) > 1:
        raise FileError(
            f"{folder} holds several models: {', '.join(file.name for file in symbols)}. Name one."
        )
    return symbols[0] if symbols else None


def _params_beside(graph_file: Path, notes: list[str]) -> Path:
    prefix = re.sub(r"(?i)(-symbol)?\.json$", "", graph_file.name)
    files = [file for file in graph_file.parent.iterdir() if file.suffix.lower() == ".params"]
    epochs = {
        int(match[1]): file
        for file in files
        if (match := re.fullmatch(re.escape(prefix) + r"-(\d+)", file.stem))
    }
    if len(epochs) > 1:
        notes.append(f"Of {len(epochs)} epochs, the latest was taken: {epochs[max(epochs)].name}.")
    if not epochs and len(files) != 1:
        raise FileError(f"There is no {prefix}-NNNN.params beside {graph_file}. Name the weights.")
    return epochs[max(epochs)] if epochs else files[0]


def _graph(symbol: Symbol, arrays: Mapping[str, np.ndarray], file: Path) -> LegacyGraph:
    references = [*symbol.heads, *(each for node in symbol.nodes for each in node.inputs)]
    output_counts = [1] * len(symbol.nodes)
    for index, output in references:
        output_counts[index] = max(output_counts[index], output + 1)

    variables: dict[str, ir.Value] = {}

    def variable(name: str) -> ir.Value:
        if name not in variables:
            variables[name] = (
                weight(name, np.asarray(arrays[name])) if name in arrays else ir.Value(name=name)
            )
        return variables[name]

    values: dict[Reference, ir.Value] = {}
    nodes = []
    for index, node in enumerate(symbol.nodes):
        if node.is_variable:
            if output_counts[index] > 1:
                raise FileError(f"{file} reads a second output of the variable {node.name!r}.")
            values[index, 0] = variable(node.name)
            continue
        inputs = [values[each] for each in node.inputs]
        if node.op == "BatchNorm" and len(inputs) == 3:
            inputs += [variable(f"{node.name}_moving_mean"), variable(f"{node.name}_moving_var")]
        count = output_counts[index]
        names = [f"{node.name}_output{output if count > 1 else ''}" for output in range(count)]
        nodes.append(legacy_node("mxnet", node.op, node.name, inputs, node.attributes, names))
        values |= {(index, output): value for output, value in enumerate(nodes[-1].outputs)}

    fed = [value for name, value in variables.items() if name not in arrays]
    if missing := [value.name for value in fed if any(_is_weight_slot(*use) for use in value.uses())]:
        raise FileError(
            f"The weights lack {len(missing)} of those that {file} needs, such as {missing[0]!r}."
        )
    for value in fed:
        _imply_type(value, symbol)
    graph = ir.Graph(
        fed,
        [values[head] for head in symbol.heads],
        nodes=nodes,
        initializers=[value for name, value in variables.items() if name in arrays],
        name=re.sub(r"(?i)(-symbol)?\.json$", "", file.name),
    )
    return LegacyGraph(graph, frozenset(value.name or "" for value in fed if _is_label(value)))


def _is_weight_slot(node: ir.Node, index: int) -> bool:
    entry = catalog.find("mxnet", node.op_type)
    return (
        entry is not None and index < len(entry.inputs) and entry.inputs[index].rstrip("?") in _WEIGHT_SLOTS
    )


def _is_label(value: ir.Value) -> bool:
    uses = value.uses()
    return bool(uses) and all(index == 1 and _LOSS_HEADS.fullmatch(node.op_type) for node, index in uses)


def _imply_type(value: ir.Value, symbol: Symbol) -> None:
    """An input that reaches a convolution through layers that keep the rank has that convolution's rank."""
    reached = {(i, 0) for i, node in enumerate(symbol.nodes) if node.is_variable and node.name == value.name}
    for index, node in enumerate(symbol.nodes):
        if not node.inputs or node.inputs[0] not in reached:
            continue
        if isinstance(kernel := parse(node.attributes.get("kernel", "None")), tuple) and kernel:
            value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([None] * (len(kernel) + 2))
            return
        if _keeps_rank(node):
            reached.add((index, 0))


def _keeps_rank(node: Node) -> bool:
    return node.op.lower().endswith("scalar") or node.op in (
        "BatchNorm",
        "_copy",
        "identity",
        "Pad",
        "Dropout",
    )
