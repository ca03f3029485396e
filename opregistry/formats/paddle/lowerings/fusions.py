"""What Paddle's CPU passes fuse into one operator, which `save_optimized_model` then writes."""

from __future__ import annotations

import math
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import in_range, indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings import indexing, recurrent, sequences, windows
from opregistry.formats.paddle.lowerings.activations import gelu
from opregistry.formats.paddle.lowerings.recurrent import Activation
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes import linalg, segments

_INT8 = ["use_seq", "Shift_data", "scale_data", "shift_data", "scale_weights"]
_ELEMENTWISE = "fused_elemwise_activation, fused_elemwise_add_activation"


@op(_ELEMENTWISE, _ELEMENTWISE, onnx="Add, Mul, Relu", torch="torch.relu", ignore=["save_intermediate_out"])
def fused_elementwise(
    g: Builder, x: Value, y: Value, *, functor_list: tuple[str, ...], axis: int = -1, scale: float = 0.0
) -> tuple[Value, Value]:
    """The functor that is listed first is applied last."""

    def applied(name: str, operand: Value) -> Any:
        if name in ("elementwise_add", "elementwise_mul"):
            return g.apply(f"paddle.fluid::{name}", x, operand, axis=axis)
        if name in ("relu", "tanh", "sigmoid"):
            return g.op(name.capitalize(), operand)
        if name not in ("scale", "gelu"):
            raise UnsupportedError(f"the functor {name!r} is not supported")
        return operand * scale if name == "scale" else gelu(g, operand, approximate=True)

    if len(functor_list) != 2:
        raise Error(f"functor_list must have two names, got {list(functor_list)}")
    inner = applied(functor_list[1], y)
    return applied(functor_list[0], inner), inner


def _projected(g: Builder, x: Value, weight: Value) -> Value:
    if not x.is_float:
        raise UnsupportedError("its int8 form is not supported")
    return lod.with_lengths(x @ weight, lod.lengths_of(x))


def _lstm_rules(peepholes: bool, reverse: bool, *activations: Activation) -> dict[str, Any]:
    names = "gate_activation", "cell_activation", "candidate_activation"
    return dict(zip(names, activations, strict=True), use_peepholes=peepholes, is_reverse=reverse)


@op("fusion_gru", "fusion_gru", onnx="MatMul, Loop", torch="torch.nn.GRU", ignore=_INT8, reads_lod="x")
def fusion_gru(
    g: Builder,
    x: Value,
    h0: Value | None,
    weight_x: Value,
    weight_h: Value,
    bias: Value | None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[Value | None, ...]:
    rules: dict[str, Any] = {"activation": activation, "gate_activation": gate_activation}
    rules |= {"is_reverse": is_reverse, "origin_mode": origin_mode}
    return None, *recurrent.gru(g, _projected(g, x, weight_x), h0, weight_h, bias, **rules)


@op("fusion_lstm", "fusion_lstm", onnx="MatMul, Loop", torch="torch.nn.LSTM", ignore=_INT8, reads_lod="x")
def fusion_lstm(
    g: Builder,
    x: Value,
    weight_x: Value,
    weight_h: Value,
    bias: Value,
    h0: Value | None,
    c0: Value | None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Value, ...]:
    rules = _lstm_rules(use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation)
    return recurrent.lstm(g, _projected(g, x, weight_x), h0, c0, weight_h, None, bias, **rules)


@op("fusion_repeated_fc_relu", "fusion_repeated_fc_relu", onnx="MatMul, Add, Relu", torch="torch.nn.Linear")
def repeated_fc_relu(g: Builder, x: Value, w: list[Value], bias: list[Value]) -> tuple[list[Value], Value]:
    layers = [x]
    for weight, shift in zip(w, bias, strict=True):
        layers.append(g.Relu(layers[-1] @ weight + g.reshape(shift, [-1])))
    return layers[1:-1], layers[-1]


@op(
    "fusion_seqconv_eltadd_relu",
    "fusion_seqconv_eltadd_relu contextLength=context_length contextStart=context_start "
    "contextStride=context_stride",
    onnx="Gather, MatMul, Relu",
    torch="torch.nn.functional.conv1d",
    reads_lod="x",
)
def sequence_conv_relu(
    g: Builder,
    x: Value,
    filter: Value,
    bias: Value,
    *,
    context_length: int,
    context_start: int = 0,
    context_stride: Literal[1] = 1,
) -> Value:
    return g.Relu(
        sequences.sequence_conv(g, x, filter, context_length=context_length, context_start=context_start)
        + bias
    )


@op(
    "fusion_seqpool_concat",
    "fusion_seqpool_concat",
    onnx="ScatterElements, Concat",
    torch="torch.cat",
    reads_lod="x",
)
def sequence_pool_concat(
    g: Builder, x: list[Value], *, pooltype: Literal["SUM", "AVERAGE", "SQRT"] = "SUM", axis: Literal[1] = 1
) -> Value:
    return g.concat([sequences.sequence_pool(g, each, pooltype=pooltype) for each in x], 1)


@op("fusion_squared_mat_sub", "fusion_squared_mat_sub", onnx="MatMul, Sub", torch="torch.matmul")
def squared_mat_sub(g: Builder, x: Value, y: Value, *, scalar: float = 1.0) -> tuple[Value, ...]:
    product = x @ y
    squares = x * x, y * y, product * product
    return *squares, (squares[2] - squares[0] @ squares[1]) * scalar


@op(
    "fusion_transpose_flatten_concat",
    "fusion_transpose_flatten_concat",
    onnx="Transpose, Concat",
    torch="torch.cat",
)
def transpose_flatten_concat(
    g: Builder, x: list[Value], *, trans_axis: Ints, flatten_axis: int, concat_axis: int
) -> Value:
    return g.concat([g.flatten(g.transpose(each, trans_axis), flatten_axis) for each in x], concat_axis)


@op("fused_softmax_mask", "fused_softmax_mask", onnx="Add, Softmax", torch="torch.softmax")
def masked_softmax(g: Builder, x: Value, mask: Value) -> Value:
    return g.Softmax(x + g.cast(mask, x.dtype), axis=-1)


@op(
    "fused_softmax_mask_upper_triangle",
    "fused_softmax_mask_upper_triangle",
    onnx="Trilu, Softmax",
    torch="torch.softmax",
)
def causal_softmax(g: Builder, x: Value) -> Value:
    return g.Softmax(g.Where(linalg.triangle(g, g.full_like(x, 1), lower=True) > 0, x, -math.inf), axis=-1)


@op(
    "",
    "fused_embedding_seq_pool",
    onnx="Gather, ScatterElements",
    torch="torch.nn.functional.embedding_bag",
    ignore=["grad_inplace", "is_sparse"],
    reads_lod="ids",
)
def embedding_bag(
    g: Builder, w: Value, ids: Value, *, combiner: Literal["sum"] = "sum", padding_idx: int = -1
) -> Value:
    rows = g.flatten(indexing.embedding(g, ids, w, padding_idx=padding_idx))
    return sequences.pooled_runs(g, rows, lod.required_lengths(g, ids), "SUM", 0)


@op(
    "fused_embedding_fc_lstm",
    "fused_embedding_fc_lstm",
    onnx="Gather, Loop",
    torch="torch.nn.LSTM",
    ignore=["use_seq"],
    reads_lod="ids",
)
def embedding_lstm(
    g: Builder,
    ids: Value,
    embeddings: Value,
    weight_h: Value,
    bias: Value,
    h0: Value | None,
    c0: Value | None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Value, ...]:
    """The table is already projected and biased, so only the peepholes of Bias are read."""
    rows = lod.with_lengths(
        g.Gather(embeddings, in_range(g, g.reshape(ids, [-1]), g.size(embeddings, 0), "an id")),
        lod.lengths_of(ids),
    )
    peepholes = g.Where(indices(g, g.size(bias, -1)) < g.size(weight_h, 1), 0, bias)
    rules = _lstm_rules(use_peepholes, is_reverse, gate_activation, cell_activation, candidate_activation)
    return recurrent.lstm(g, rows, h0, c0, weight_h, None, peepholes, **rules)


@op("attention_lstm", "attention_lstm", onnx="Softmax, Loop", torch="torch.nn.LSTMCell", reads_lod="x")
def attention_lstm(
    g: Builder,
    x: Value,
    c0: Value,
    h0: Value | None,
    attention_weight: Value,
    attention_bias: Value | None,
    attention_scalar: Value | None,
    attention_scalar_bias: Value | None,
    lstm_weight: Value,
    lstm_bias: Value,
    *,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Value, ...]:
    """Each step attends to its whole sequence. The gates are forget, input, output, candidate."""
    units, lengths = g.static_size(c0, 1), lod.required_lengths(g, x)
    rows, present = segments.pack(g, x, lengths)
    of_rows = rows @ g.reshape(g.slice(attention_weight, 0, 0, -units), [-1])
    of_rows = of_rows if attention_bias is None else of_rows + attention_bias

    def step(_: Value, hidden: Value, cell: Value) -> list[Value]:
        scores = g.Relu(of_rows + cell @ g.slice(attention_weight, 0, -units))
        if attention_scalar is not None:
            scores = g.Relu(
                scores * attention_scalar + (0 if attention_scalar_bias is None else attention_scalar_bias)
            )
        shares = g.Softmax(g.Where(present, scores, float(x.dtype.min)), axis=1)
        totals = g.concat([hidden, g.sum(rows * g.unsqueeze(shares, [2]), [1])], 1) @ lstm_weight + lstm_bias
        *gates, candidate = g.split(totals, 4, 1)
        keeping, opening, showing = (recurrent.activated(g, each, gate_activation) for each in gates)
        cell = keeping * cell + opening * recurrent.activated(g, candidate, candidate_activation)
        return [showing * recurrent.activated(g, cell, cell_activation), cell]

    return tuple(recurrent.over_sequences(g, x, [(h0, units), (c0, units)], False, step))


@op(
    "", "fusion_seqexpand_concat_fc", onnx="Gather, MatMul", torch="torch.nn.functional.linear", reads_lod="x"
)
def expand_concat_fc(
    g: Builder,
    x: list[Value],
    fc_weight: Value,
    fc_bias: Value | None,
    *,
    fc_activation: Activation = "identity",
) -> Value:
    """The first input has a LoD, and the others have a row for each of its sequences."""
    owners = lod.run_of_each_row(g, lod.required_lengths(g, x[0]))
    y = g.concat([x[0], *(g.Gather(each, owners) for each in x[1:])], 1) @ fc_weight
    y = recurrent.activated(g, y if fc_bias is None else y + fc_bias, fc_activation)
    return lod.with_lengths(y, lod.lengths_of(x[0]))


@op(
    "fusion_seqpool_cvm_concat",
    "fusion_seqpool_cvm_concat",
    onnx="Log, Concat",
    torch="torch.cat",
    reads_lod="x",
)
def sequence_pool_cvm_concat(
    g: Builder,
    x: list[Value],
    cvm: Value,
    *,
    pooltype: Literal["SUM", "AVERAGE", "SQRT"] = "SUM",
    use_cvm: Literal[True] = True,
    axis: Literal[1] = 1,
) -> Value:
    return g.concat(
        [windows.cvm(g, sequences.sequence_pool(g, each, pooltype=pooltype), cvm) for each in x], 1
    )
