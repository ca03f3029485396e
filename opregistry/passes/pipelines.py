"""The passes that each back end runs on a lowered graph, in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import onnx_ir as ir

from opregistry.graph.lower import Lowered, remove_dead
from opregistry.graph.target import OPSET, Precision
from opregistry.passes import depthwise, folding, gpu_serving, half_precision, opsets, portability
from opregistry.passes.data_dependence import data_dependence
from opregistry.passes.editor import Editor, Pass
from opregistry.passes.empty_regions import NAN_SCORES
from opregistry.passes.naming import restore_legacy_names
from opregistry.passes.simplify import SIMPLIFY, merge_repeated_nodes
from opregistry.passes.widen import widen


def _remove_dead(editor: Editor) -> None:
    remove_dead(editor.model)


def _remove_dead_if_edited(editor: Editor) -> None:
    if editor.has_edited:
        remove_dead(editor.model)


_TIDY: list[Pass] = [SIMPLIFY, merge_repeated_nodes, _remove_dead]
_FOLD: list[Pass] = [folding.BATCH_NORM, folding.SCALES_AFTER_LAYERS, folding.SCALES_BEFORE_LAYERS]
_PORTABLE: list[Pass] = [
    portability.ORDERED_SCATTERS,
    portability.STABLE_RANKING,
    portability.EMPTY_RANKING,
    portability.EMPTY_REDUCTIONS,
]


def for_file(lowered: Lowered, opset: int | None, empty_inputs: Collection[str], half: bool = False) -> None:
    """`empty_inputs` are those whose examples had no elements."""
    graph = lowered.model.graph
    # An image is never empty, but a list of boxes often is.
    lists = [value for value in graph.inputs if _is_list(value) or value.name in empty_inputs]
    passes: list[Pass] = [*_TIDY, *_FOLD, NAN_SCORES, *_halving(lowered, half)]
    passes += [*_PORTABLE, portability.KNOWN_COLUMNS]
    _finish_file(lowered, passes, opset, data_dependence(graph, lists).downstream)


def for_static_file(lowered: Lowered, opset: int | None, half: bool = False) -> list[dict[int, str]]:
    """No tensor is empty here by the data, and the float64 keys of a stable ranking are beyond TensorRT."""
    from opregistry.passes.static import replay as static
    from opregistry.passes.static import tensorrt

    own = lowered.model.opset_imports[""]
    to_builders = partial(opsets.convert, opset=OPSET if own > OPSET else None)
    editor = _run(lowered, [static.strip_checks, _remove_dead, to_builders, portability.ORDERED_SCATTERS], ())
    lowered.tensors = {legacy: editor.current(value) for legacy, value in lowered.tensors.items()}
    counts = static.make_static(lowered)
    _finish_file(lowered, [tensorrt.TYPES, *_TIDY, *_FOLD, NAN_SCORES, *_halving(lowered, half)], opset, ())
    return counts


def for_measuring_peaks(lowered: Lowered) -> list[set[str]]:
    """See `half_precision.give_peaks`."""
    return half_precision.give_peaks(_run(lowered, [*_TIDY, *_FOLD], _all_values(lowered)))


def for_onnxruntime(
    lowered: Lowered, precision: Precision, providers: Sequence[str], guards_empty_tensors: bool
) -> None:
    """onnxruntime simplifies and folds batch norm itself, sooner and with no copy of ours to keep."""
    cpu_only = set(providers) == {"CPUExecutionProvider"}
    # Another provider would have to cut its graph at each core node.
    device = "cpu" if cpu_only else "cuda" if providers[0] == "CUDAExecutionProvider" else ""
    passes: list[Pass] = [folding.SCALES_AFTER_LAYERS, folding.SCALES_BEFORE_LAYERS]
    if (
        lowered.native is not False
        and depthwise.wins_on(device)
        and depthwise.has_layers(lowered.model.graph)
    ):
        passes = _for_inference(lowered, precision, with_kernels=True)
    elif precision == "float16":
        passes = [*_TIDY, *_FOLD, _to_half(lowered)]
    if not cpu_only:
        passes += _PORTABLE
    elif guards_empty_tensors:
        passes.append(portability.EMPTY_RANKING)
    passes += [_remove_dead_if_edited, opsets.convert]
    if cpu_only:
        passes.append(widen)
    _run(lowered, passes, _all_values(lowered))


def for_any_provider(lowered: Lowered) -> None:
    """For a repaired file in memory, whose weights keep their names and numbers."""
    graph = lowered.model.graph
    may_be_empty = data_dependence(graph, filter(_is_list, graph.inputs)).downstream
    opsets.convert(_run(lowered, _PORTABLE, may_be_empty))


def for_gpu(lowered: Lowered, precision: Precision) -> None:
    """For inference in PyTorch."""
    with_kernels = lowered.native is not False and depthwise.wins_on("cuda")
    passes: list[Pass] = [
        gpu_serving.CONTROL_FLOW,
        *_for_inference(lowered, precision, with_kernels),
        _remove_dead,
    ]
    graph = lowered.model.graph
    _run(lowered, passes, data_dependence(graph, graph.inputs).downstream)


def _for_inference(lowered: Lowered, precision: Precision, with_kernels: bool) -> list[Pass]:
    passes: list[Pass] = [*_TIDY, depthwise.HARD_SWISH, _remove_dead_if_edited, *_FOLD]
    if precision == "float16":
        passes.append(_to_half(lowered))
    return [*passes, _remove_dead, depthwise.KERNELS] if with_kernels else passes


def _halving(lowered: Lowered, half: bool) -> list[Pass]:
    return [_to_half(lowered), half_precision.store_tables_in_half] if half else []


def _to_half(lowered: Lowered) -> Pass:
    return partial(half_precision.to_half, overflowing=lowered.overflowing)


def _finish_file(
    lowered: Lowered, passes: Iterable[Pass], opset: int | None, may_be_empty: Iterable[ir.Value]
) -> None:
    last: list[Pass] = [_remove_dead, partial(opsets.convert, opset=opset), _remove_dead]
    restore_legacy_names(_run(lowered, [*passes, *last], may_be_empty), lowered.tensors)


def _all_values(lowered: Lowered) -> list[ir.Value]:
    graph = lowered.model.graph
    return [*graph.inputs, *(output for node in graph.all_nodes() for output in node.outputs)]


def _run(lowered: Lowered, passes: Iterable[Pass], may_be_empty: Iterable[ir.Value]) -> Editor:
    editor = Editor(lowered.model, may_be_empty)
    for each in passes:
        each(editor)
    return editor


def _is_list(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point() and len(value.shape or ()) <= 2
