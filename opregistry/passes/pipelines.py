"""The passes that each back end runs on a lowered graph, in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial

import onnx_ir as ir

from opregistry.graph.lower import Lowered, remove_dead
from opregistry.graph.target import Precision
from opregistry.passes import folding, gpu_serving, opsets, portability
from opregistry.passes.data_dependence import data_dependence
from opregistry.passes.editor import Editor, Pass
from opregistry.passes.half_precision import to_half
from opregistry.passes.naming import restore_legacy_names
from opregistry.passes.simplify import SIMPLIFY, merge_repeated_nodes
from opregistry.passes.widen import widen


def _remove_dead(editor: Editor) -> None:
    remove_dead(editor.model)


_TIDY: list[Pass] = [SIMPLIFY, merge_repeated_nodes, _remove_dead]
_FOLD: list[Pass] = [folding.BATCH_NORM, folding.SCALES_AFTER_LAYERS, folding.SCALES_BEFORE_LAYERS]
_PORTABLE: list[Pass] = [
    portability.ORDERED_SCATTERS,
    portability.STABLE_RANKING,
    portability.EMPTY_RANKING,
    portability.EMPTY_REDUCTIONS,
]


def for_file(lowered: Lowered, opset: int | None, empty_inputs: Collection[str]) -> None:
    """`empty_inputs` are those whose examples had no elements."""
    graph = lowered.model.graph
    # An image is never empty, but a list of boxes often is.
    lists = [value for value in graph.inputs if _is_list(value) or value.name in empty_inputs]
    passes: list[Pass] = [
        *_TIDY,
        *_FOLD,
        *_PORTABLE,
        _remove_dead,
        partial(opsets.convert, opset=opset),
        _remove_dead,
    ]
    restore_legacy_names(_run(lowered, passes, data_dependence(graph, lists).downstream), lowered.tensors)


def for_onnxruntime(
    lowered: Lowered, precision: Precision, cpu_only: bool, guards_empty_tensors: bool
) -> None:
    """onnxruntime simplifies and folds batch norm itself, sooner and with no copy of ours to keep."""
    passes: list[Pass] = [folding.SCALES_AFTER_LAYERS, folding.SCALES_BEFORE_LAYERS]
    if precision == "float16":
        passes = [*_TIDY, *_FOLD, to_half]
    if not cpu_only:
        passes += _PORTABLE
    elif guards_empty_tensors:
        passes.append(portability.EMPTY_RANKING)
    values = (output for node in lowered.model.graph.all_nodes() for output in node.outputs)
    everything = [*lowered.model.graph.inputs, *values]
    passes += [_remove_dead, opsets.convert]
    if cpu_only:
        passes.append(widen)
    _run(lowered, passes, everything)


def for_any_provider(lowered: Lowered) -> None:
    """For a repaired file in memory, whose weights keep their names and numbers."""
    graph = lowered.model.graph
    may_be_empty = data_dependence(graph, filter(_is_list, graph.inputs)).downstream
    opsets.convert(_run(lowered, _PORTABLE, may_be_empty))


def for_gpu(lowered: Lowered, precision: Precision) -> None:
    """For inference in PyTorch."""
    passes: list[Pass] = [gpu_serving.CONTROL_FLOW, *_TIDY, *_FOLD]
    if precision == "float16":
        passes.append(to_half)
    if lowered.native is not False:
        passes.append(gpu_serving.DEPTHWISE_KERNELS)
    graph = lowered.model.graph
    _run(lowered, [*passes, _remove_dead], data_dependence(graph, graph.inputs).downstream)


def _run(lowered: Lowered, passes: Iterable[Pass], may_be_empty: Iterable[ir.Value]) -> Editor:
    editor = Editor(lowered.model, may_be_empty)
    for each in passes:
        each(editor)
    return editor


def _is_list(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point() and len(value.shape or ()) <= 2
