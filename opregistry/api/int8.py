"""Quantises a ported model, and measures what each layer's rounding costs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.api.norm_error import error_in_norm
from opregistry.backends.onnxruntime.quantization import quantize, runner
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.lower import remove_dead
from opregistry.graph.serialization import to_proto
from opregistry.passes import int8
from opregistry.passes.data_dependence import ranked_values
from opregistry.passes.editor import Editor, legacy_name
from opregistry.passes.half_precision import store_tables_in_half

Arrays = Mapping[str, np.ndarray]

# Each layer takes a run on each of these.
_MEASURED_SAMPLES = 4
# The costliest layers stay float32 until the others are expected to cause less error than this,
_AIM = 0.04
# as far as these shares of the layers, and of the float32 file's size, allow.
_MOST_LAYERS, _LARGEST_SIZE = 1 / 3, 0.47
# A layer this small is no larger in float32 than with its scales and its QDQ nodes.
_FEW_BYTES = 1000
# The graph that measures the layers holds each weight twice, and a message holds at most 2 GB.
_LARGEST_WEIGHTS = 10**9


@dataclass(frozen=True)
class Quantized:
    """The layers are named after their legacy nodes."""

    model: ir.Model
    # The error in norm that each quantised layer causes by itself, largest first.
    layer_errors: dict[str, float]
    kept_in_float: list[str]


def quantized(model: ir.Model, samples: Sequence[Arrays], symmetric: bool) -> Quantized:
    layers = [node for node in model.graph if int8.weight_of(node) is not None]
    if not layers:
        raise UnsupportedError("The model has no float32 convolution, dense layer or embedding to quantise.")
    stored = (value.const_value for value in model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in stored if tensor is not None) > _LARGEST_WEIGHTS:
        raise UnsupportedError("int8 takes a model of at most 1 GB.")
    proto = to_proto(model)
    fed = [value.name or "" for value in model.graph.inputs if value.const_value is None]
    samples = [{name: feeds[name] for name in fed} for feeds in samples]
    _try_each(proto, samples)
    rounded = partial(_rounded, model, proto, samples, symmetric)
    result = rounded(layers)
    errors = _layer_errors(proto, result, samples[:: -(-len(samples) // _MEASURED_SAMPLES)], layers)
    errors = dict(sorted(errors.items(), key=lambda item: -item[1]))
    if kept := _costliest(errors, _LARGEST_SIZE * proto.ByteSize() - to_proto(result).ByteSize()):
        result = rounded([layer for layer in layers if layer not in kept])
    left = {legacy_name(layer): error for layer, error in reversed(errors.items()) if layer not in kept}
    return Quantized(
        result, dict(sorted(left.items(), key=lambda item: -item[1])), list(map(legacy_name, kept))
    )


def _try_each(proto: onnx.ModelProto, samples: Sequence[Arrays]) -> None:
    """The quantiser would not say which sample it failed on."""
    run = runner(proto)
    for index, feeds in enumerate(samples):
        try:
            run(feeds)
        except Error as error:
            raise Error(f"The model does not take sample {index} of the calibration. {error}") from None


def _costliest(errors: Mapping[ir.Node, float], spare_bytes: float) -> list[ir.Node]:
    kept: list[ir.Node] = []
    for layer, error in errors.items():
        weight = int8.weight_of(layer)
        assert weight is not None
        # Independent errors add in squares.
        expected = math.hypot(*(each for other, each in errors.items() if other not in kept))
        if expected <= _AIM or error < _AIM / 4 or len(kept) + 1 > _MOST_LAYERS * len(errors):
            break
        if (growth := weight.nbytes - weight.size) <= max(spare_bytes, _FEW_BYTES):
            kept.append(layer)
            spare_bytes -= growth
    return kept


def _rounded(
    model: ir.Model, proto: onnx.ModelProto, samples: Sequence[Arrays], symmetric: bool, layers: list[ir.Node]
) -> ir.Model:
    last = int8.last_layers(model.graph)
    activations = filter(None, (int8.activation_after(layer) for layer in layers if layer.name not in last))
    result = quantize(proto, samples, [node.name or "" for node in (*layers, *activations)], symmetric)
    result.graph.sort()
    editor = Editor(result)
    int8.leave_outputs_in_float(editor, last)
    int8.restore_float_biases(editor)
    int8.shorten_names(editor, Editor(model).names)
    # The quantiser has no rule for recurrent layers.
    store_tables_in_half(editor)
    remove_dead(result)
    return result


def _layer_errors(
    proto: onnx.ModelProto, result: ir.Model, samples: Sequence[Arrays], layers: list[ir.Node]
) -> dict[ir.Node, float]:
    switchable = ir.from_proto(proto)
    int8.add_logits(switchable.graph)
    ranked = ranked_values(switchable.graph)
    kinds = [value in ranked for value in switchable.graph.outputs]
    switches = int8.add_switches(Editor(switchable), result.graph, [node.name or "" for node in layers])
    run, errors = runner(to_proto(switchable)), dict.fromkeys(layers, 0.0)
    for feeds in samples:
        expected = run({**feeds, switches: np.zeros(len(layers), bool)})
        for index, layer in enumerate(layers):
            got = run({**feeds, switches: np.arange(len(layers)) == index})
            errors[layer] += max(map(error_in_norm, got, expected, kinds)) / len(samples)
    return errors
