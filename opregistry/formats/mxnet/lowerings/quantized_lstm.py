"""The int8 LSTM, whose data and hidden state are uint8 levels with a scale and a shift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Unpack

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings import levels
from opregistry.formats.mxnet.lowerings.levels import Calibration
from opregistry.formats.mxnet.lowerings.sequences import cells_of
from opregistry.graph import Builder, DType, Value, control_flow, training
from opregistry.recipes import rnn


@mxnet.op(
    "_contrib_quantize_asym",
    onnx="Mul, Add, Round, Cast",
    torch="torch.quantize_per_tensor",
    outputs=["output", "scale", "shift"],
)
def quantize_asymmetric(g: Builder, data: Value, **calibration: Unpack[Calibration]) -> list[Value]:
    """The range spans the levels 0 to 255. Its other outputs are a scale and a shift, not a range."""
    if data.dtype != DType.FLOAT:
        raise Error(f"it takes float32, got {data}")
    low, high = levels.calibrated(g, calibration) or (g.reshape(f(data), [1]) for f in (g.min, g.max))
    scale = levels.quotient(g, 255, high - low)
    shift = 255 - high * scale
    return [levels.stored(g, data * scale + shift, DType.UINT8), scale, shift]


def _weight_scales(g: Builder, parameters: Value, layers: Sequence[Sequence[rnn.Cell]]) -> Value:
    """One for each gate's row, in all layers. Of the later layers, MXNet looks at these parts alone."""
    (rows, channels), directions = g.static_shape(layers[0][0].input_weight), len(layers[0])
    units = rows // 4
    seen = [weight for cell in layers[0] for weight in (cell.input_weight, cell.hidden_weight)]
    # oneDNN takes equal layers of one direction as a single one.
    later = len(layers) - 1 if directions == 2 else int(len(layers) > 1 and channels != units)
    start = directions * rows * (channels + units)
    for index in range(later):
        for first in (start, start + rows * (units if index else channels)):
            if first + rows * units > g.static_size(parameters, 0):
                raise UnsupportedError(
                    "MXNet took the int8 scales of these layers from beyond the parameters"
                )
            seen.append(g.reshape(g.slice(parameters, 0, first, first + rows * units), [rows, units]))
        start += directions * rows * (directions + 1) * units
    return levels.quotient(g, 127, g.max(g.Abs(g.concat(seen, 1)), [1]))


@mxnet.op(
    "_contrib_quantized_rnn",
    onnx="Loop",
    torch="torch.ao.nn.quantized.LSTM",
    outputs=["output", "state?", "state_cell?"],
    ignore=["p", "quantized", "lstm_state_clip_nan"],
)
def quantized_lstm(
    g: Builder,
    data: Value,
    parameters: Value,
    state: Value,
    state_cell: Value,
    data_scale: Value,
    data_shift: Value,
    *,
    state_size: int,
    num_layers: int,
    mode: Literal["lstm"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
    use_sequence_length: Literal[False] = False,
) -> list[Value]:
    """The hidden state is rounded to the data's levels at every step. Sums do not saturate, as with VNNI."""
    require_rank(data, 3)
    if data.dtype != DType.UINT8:
        raise Error(f"it takes uint8, got {data}")
    parameters = training.stop_gradient(g, parameters)
    layers = cells_of(g, parameters, 4, state_size, num_layers, 1 + bidirectional, None)
    scales = _weight_scales(g, parameters, layers)

    def as_levels(x: Value) -> Value:
        return levels.rounded(g, x * data_scale + data_shift, DType.UINT8)

    def direction(x: Value, cell: rnn.Cell, index: int, backwards: bool) -> list[Value]:
        assert cell.input_bias is not None and cell.hidden_bias is not None
        first, second = (
            levels.rounded(g, g.transpose(weight, [1, 0]) * scales, DType.INT8)
            for weight in (cell.input_weight, cell.hidden_weight)
        )
        shifts = (g.sum(first, [0]) + g.sum(second, [0])) * data_shift
        bias = cell.input_bias + cell.hidden_bias - shifts / (scales * data_scale)
        sums = (rnn.reversed_steps(g, x, None) if backwards else x) @ first

        def step(time: Value, hidden: Value, memory: Value) -> list[Value]:
            gates = (g.Gather(sums, time) + hidden @ second) / (scales * data_scale) + bias
            output, memory = rnn.lstm_step(g, gates, memory)
            output = as_levels(output)
            return [output, memory, output]

        initial = [as_levels(g.Gather(state, index)), g.Gather(state_cell, index)]
        hidden, memory, outputs = control_flow.loop(g, step, initial, count=g.size(x, 0))
        return [rnn.reversed_steps(g, outputs, None) if backwards else outputs, hidden, memory]

    x, runs = g.cast(data, DType.FLOAT), list[list[Value]]()
    for cells in layers:
        runs += [direction(x, cell, len(runs) + side, side == 1) for side, cell in enumerate(cells)]
        x = g.concat([run[0] for run in runs[-len(cells) :]], 2)
    hidden, memory = (g.stack([run[part] for run in runs], 0) for part in (1, 2))
    results = [(x - data_shift) / data_scale, (hidden - data_shift) / data_scale, memory]
    return results if state_outputs else results[:1]
