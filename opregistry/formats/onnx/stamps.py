"""Files whose opset stamp does not fit their nodes, or is newer than onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx import early_files
from opregistry.formats.onnx.tree import FileGraph, FileNode, Report, schema_at
from opregistry.formats.onnx.upgrades import Draft
from opregistry.graph import Builder
from opregistry.io import onnxruntime_package

# Every onnxruntime that opregistry runs on takes these.
_SAFE_IR_VERSION, _SAFE_OPSET = 9, 19
# The opsets at which an operator changed its meaning, and not its form.
_SILENT_CHANGES = {"PRelu": 7, "Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "RoiAlign": 16}
# These changes only admit more inputs, which onnxruntime then refuses.
_ONLY_WIDENED = {("Gemm", 29, 28), ("GatherND", 29, 28)}
_KINDS: dict[str, Any] = {
    "INT": int,
    "FLOAT": int | float,
    "STRING": str,
    "TENSOR": np.ndarray | onnx.TensorProto,
    "GRAPH": ir.Graph | FileGraph,
}


def has_type(value: Any, kind: str) -> bool:
    """`kind` names a type of attribute, such as INTS."""
    if kind.endswith("S"):
        return isinstance(value, tuple | list) and all(has_type(item, kind[:-1]) for item in value)
    return isinstance(value, _KINDS.get(kind, object))


def usable_opset(model: onnx.ModelProto, stamp: int, report: Report) -> int:
    """The onnx package stamps its own latest versions, which onnxruntime takes only later."""
    if not model.ir_version:
        report.of_file("The file names no IR version, and was given one")
    if model.ir_version > _SAFE_IR_VERSION and not _runtime_takes(model.ir_version, _SAFE_OPSET):
        report.of_file(f"IR version {model.ir_version} is newer than onnxruntime, and was lowered")
    # Nothing here knows what an opset past the onnx package's own has changed.
    if stamp > onnx.defs.onnx_opset_version() or runtime_has_opset(stamp):
        return stamp
    usable = next(filter(runtime_has_opset, range(stamp, 0, -1)))
    report.of_file(f"Opset {stamp} is newer than onnxruntime, and was lowered to {usable}")
    return usable


def note_idle_imports(opsets: Mapping[str, int], nodes: list[FileNode], report: Report) -> None:
    """Tools list every domain that they know, and scripts raise all of a file's stamps alike."""
    for domain in sorted(opsets.keys() - {"", *(node.domain for node in nodes)}):
        if opsets[domain] > 1 and not _runtime_takes(_SAFE_IR_VERSION, opsets[domain], domain):
            report.of_file(
                f"The opset of {domain}, which no node has, is newer than onnxruntime, and was dropped"
            )


def block_changed(nodes: list[FileNode], stamp: int, usable: int) -> None:
    """A stamp can be lowered only for a node whose definition is the same in both opsets, but for types."""
    for node in nodes if usable < stamp else ():
        is_same = (node.op_type, stamp, usable) in _ONLY_WIDENED or node.opset < usable
        if not is_same and _definition(node.op_type, stamp) != _definition(node.op_type, usable):
            node.blocker = f"it is new or changed in opset {stamp}, which onnxruntime does not have yet"


@cache
def _definition(op_type: str, opset: int) -> Any:
    schema = schema_at(op_type, opset)
    attributes = schema.attributes.items() if schema else ()
    return schema and (schema.doc, {name: (x.description, str(x.default_value)) for name, x in attributes})


def runtime_has_opset(opset: int) -> bool:
    return opset <= _SAFE_OPSET or _runtime_takes(_SAFE_IR_VERSION, opset)


@cache
def _runtime_takes(ir_version: int, opset: int, domain: str = "") -> bool:
    if not onnxruntime_package.is_installed():
        return True
    onnxruntime = onnxruntime_package.onnxruntime()
    graph = onnx.parser.parse_graph("probe (float[1] x) => (float[1] y) { y = Neg (x) }")
    model = onnx.ModelProto(ir_version=ir_version, graph=graph)
    for name, version in {"": _SAFE_OPSET, domain: opset}.items():
        model.opset_import.add(domain=name, version=version)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # its exceptions share no narrower base
        return False
    return True


def repair(nodes: list[FileNode], stamp: int, report: Report) -> None:
    """Reads each standard node that does not fit the stamp as in the nearest opset that it fits."""
    moved = False
    for node in nodes:
        _retype_numbers(node, report)
        if node.opset != stamp or _fits(node, stamp) or not (fitting := _opsets_that_fit(node)):
            continue
        moved, node.opset = True, max((x for x in fitting if x < stamp), default=fitting[0])
        report.of_node(node, f"it has the form of opset {node.opset}, not of the file's {stamp}")
        if node.opset < early_files.FIRST_SUPPORTED_OPSET:
            early_files.repair(node, report)
    if moved:
        _mark_doubts(nodes, stamp)


def _mark_doubts(nodes: list[FileNode], stamp: int) -> None:
    """A node fits either side of a silent change. If the others fit only the far side, it may too."""
    spans = [[node.opset] if node.opset != stamp else _opsets_that_fit(node) or [stamp] for node in nodes]
    for change in set(_SILENT_CHANGES.values()):
        far = [[(opset < change) != (stamp < change) for opset in each] for each in spans]
        if not all(map(any, far)) or not any(map(all, far)):
            continue
        for node in nodes:
            if _SILENT_CHANGES.get(node.op_type) == change and node.opset == stamp:
                node.doubt = (
                    f"its meaning changed at opset {change}, and the file is stamped {stamp} but has nodes "
                    f"from the other side of that. Stamp it with its true opset, or map {node.op_type} "
                    f"onto onnx::{node.op_type} for today's meaning"
                )


def refuse_if_readings_differ(g: Builder, node: Draft, doubt: str) -> None:
    x = node.inputs[0]
    if node.op_type == "RoiAlign":
        agree = "coordinate_transformation_mode" in node.attributes
    elif node.op_type == "PRelu":
        agree = x.rank <= 2 or node.inputs[1].rank != 1 or node.inputs[1].shape == (1,)
    elif (axis := node.attributes.get("axis")) is None:
        agree = x.rank == 2
    else:
        agree = axis == -1 or set(x.shape[g.axis(x, axis) + 1 :]) <= {1}
    if not agree:
        raise UnsupportedError(doubt)


def _retype_numbers(node: FileNode, report: Report) -> None:
    kinds = _form(node.op_type, node.opset)[0]
    for name, value in node.attributes.items():
        kind = kinds.get(name, "")
        wanted = {"INT": int, "FLOAT": float}.get(kind.removesuffix("S"))
        items = value if isinstance(value, tuple) else (value,)
        if wanted is None or all(type(each) is wanted for each in items):
            continue
        if all(isinstance(each, int | float) and abs(each) < 2**63 and each == int(each) for each in items):
            node.attributes[name] = tuple(map(wanted, items)) if isinstance(value, tuple) else wanted(value)
            report.of_node(node, f"attribute {name} became of type {kind.lower()}")


@cache
def _form(op_type: str, opset: int) -> tuple[dict[str, str], frozenset[str], range, int]:
    """The types of the attributes, those that are required, the counts of inputs, and the most outputs."""
    if (schema := schema_at(op_type, opset)) is None:
        return {}, frozenset(), range(0), 0
    kinds = {
        name: ir.AttributeType(int(cast(Any, each.type))).name for name, each in schema.attributes.items()
    }
    required = frozenset(name for name, each in schema.attributes.items() if each.required)
    # Concat's default axis is no sign of an opset: the attribute may simply have been forgotten.
    required = required - {"consumed_inputs"} | ({"axis"} if op_type == "Concat" else set())
    return kinds, required, range(schema.min_input, schema.max_input + 1), schema.max_output


def _fits(node: FileNode, opset: int) -> bool:
    kinds, required, counts, outputs = _form(node.op_type, opset)
    attributes, inputs = node.attributes, len(node.inputs)
    while inputs > counts.start and not node.inputs[inputs - 1]:
        inputs -= 1
    # These changes left the schema's form open to the older one.
    if node.op_type == "Resize" and inputs == 2:
        return opset == 10 and attributes.keys() <= kinds.keys()
    if node.op_type == "Split" and opset >= 18 and inputs == 1 and "num_outputs" not in attributes:
        return False
    if node.op_type == "GridSample" and opset >= 20 and attributes.get("mode") in ("bilinear", "bicubic"):
        return False
    return (
        inputs in counts
        and len(node.outputs) <= outputs
        and required <= attributes.keys()
        and all(name in kinds and has_type(value, kinds[name]) for name, value in attributes.items())
    )


def _opsets_that_fit(node: FileNode) -> list[int]:
    return [opset for opset in range(1, onnx.defs.onnx_opset_version() + 1) if _fits(node, opset)]
