"""Embedding tables that are quantised row by row.

A fused row is bytes: its codes, then its scale and its bias as little-endian floats. The opset cannot
reinterpret bytes, so those floats are taken apart and put together by arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import int32, int64, per_row, picked, vector
from opregistry.formats.caffe2.lowerings.segment_reductions import Kind, by_lengths
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.recipes import segments
from opregistry.recipes.quantization import round_to_integer

_BAG = "torch.ao.nn.quantized.EmbeddingBag"


def _float_layout(dtype: DType) -> tuple[int, np.ndarray, np.ndarray]:
    """The weight of a float's hidden bit, the power of two of each exponent, and the weight of each byte."""
    info = np.finfo(dtype.numpy())
    exponents = np.maximum(np.arange(2**info.nexp - 1), 1) + info.minexp - 1
    return 2**info.nmant, np.ldexp(np.float32(1), exponents), 256 ** np.arange(dtype.bitwidth // 8)


def _from_bytes(g: Builder, raw: Value, dtype: DType) -> Value:
    """The last axis holds one float, and is kept."""
    hidden, powers, places = _float_layout(dtype)
    word = g.sum(int64(g, raw) * places, [-1], keepdims=True)
    sign_bit = 2 ** (dtype.bitwidth - 1)
    exponent = word % sign_bit // hidden
    significand = g.cast(word % hidden + g.Min(exponent, 1) * hidden, DType.FLOAT) / hidden
    magnitude = significand * g.Gather(g.const(np.append(powers, np.float32("inf"))), exponent)
    return g.Where(word < sign_bit, magnitude, -magnitude)


def _to_bytes(g: Builder, x: Value, dtype: DType) -> Value:
    """The inverse, for values that `dtype` holds exactly."""
    hidden, powers, places = _float_layout(dtype)
    exponent = g.sum(int64(g, g.Abs(x) >= powers[1:]), [-1], keepdims=True)
    significand = int64(g, g.Abs(x) / g.Gather(g.const(powers), exponent) * hidden)
    word = (g.Max(exponent, 1) - 1) * hidden + significand + int64(g, 1 / x < 0) * 2 ** (dtype.bitwidth - 1)
    return g.cast(word // places % 256, DType.UINT8)


def _as_half(g: Builder, x: Value) -> Value:
    """Rounds by arithmetic, since runtimes cancel a pair of casts."""
    hidden, powers, _ = _float_layout(DType.FLOAT16)
    step = g.Gather(g.const(powers / np.float32(hidden)), g.sum(int64(g, g.Abs(x) >= powers[1:]), [-1], True))
    return g.Round(x / step) * step


@dataclass(frozen=True)
class _Format:
    bits: int
    # The type of the scale and the bias.
    footer: DType

    def decode(self, g: Builder, rows: Value) -> Value:
        width = self.footer.bitwidth // 8
        if rows.dtype != DType.UINT8 or (isinstance(rows.shape[-1], int) and rows.shape[-1] <= 2 * width):
            raise Error(f"{rows} does not hold rows of bytes that end in a scale and a bias")
        codes = g.slice(rows, -1, 0, -2 * width)
        scale = _from_bytes(g, g.slice(rows, -1, -2 * width, -width), self.footer)
        bias = _from_bytes(g, g.slice(rows, -1, -width), self.footer)
        if self.bits < 8:
            *outer, count = g.sizes(codes)
            parts = g.unsqueeze(int64(g, codes), [-1]) // self._places() % 2**self.bits
            codes = g.reshape(parts, [*outer, count * (8 // self.bits)])
        return g.cast(codes, DType.FLOAT) * scale + bias

    def encode(self, g: Builder, data: Value, levels: int) -> Value:
        x = g.cast(data, DType.FLOAT)
        low, high = g.min(x, [-1], keepdims=True), g.max(x, [-1], keepdims=True)
        if self.footer == DType.FLOAT and levels == 255:
            # Every bit of the scale shows, and on a GPU a float32 may be divided through a reciprocal.
            scale = g.cast(g.cast(high - low, DType.DOUBLE) / 255, DType.FLOAT)
            inverse = 255 / (high - low + 1e-8)
        else:
            low = _as_half(g, low)
            scale = _as_half(g, (high - low) / levels)
            inverse = 1 / g.Where(g.Equal(scale, 0), 1, scale)
            # The fake formats keep a scale that underflows.
            scale = g.Where(g.Equal(high - low if self.footer == DType.FLOAT else scale, 0), 1, scale)
        codes = int64(g, g.Clip(g.Round((x - low) * inverse), 0, levels))
        if self.bits < 8:
            *outer, count = g.sizes(codes)
            parts = g.reshape(codes, [*outer, count // (8 // self.bits), 8 // self.bits])
            codes = g.sum(parts * self._places(), [-1])
        footer = [_to_bytes(g, each, self.footer) for each in (scale, low)]
        return g.concat([g.cast(codes, DType.UINT8), *footer], -1)

    def _places(self) -> np.ndarray:
        return 2 ** np.arange(0, 8, self.bits)


_FORMATS = {2: _Format(2, DType.FLOAT16), 4: _Format(4, DType.FLOAT16), 8: _Format(8, DType.FLOAT)}


def _declare_encoder(form: _Format, bits: int, *names: str) -> None:
    @caffe2.op(
        *names, onnx="ReduceMin, ReduceMax, Round", torch="torch.ops.quantized.embedding_bag_byte_prepack"
    )
    def encode(g: Builder, input: Value) -> Value:
        """Each row becomes its codes, its scale and its bias."""
        return form.encode(g, input, 2**bits - 1)


def _declare_decoder(form: _Format, name: str, dtype: DType) -> None:
    @caffe2.op(name, onnx="Cast, Mul, Add", torch="torch.ops.quantized.embedding_bag_byte_unpack")
    def decode(g: Builder, scale_bias_quantized_input: Value) -> Value:
        return g.cast(form.decode(g, scale_bias_quantized_input), dtype)


def _declare_conversions(form: _Format, stored: str, half: str) -> None:
    _declare_encoder(form, form.bits, f"FloatTo{stored}", f"{half}To{stored}")
    _declare_decoder(form, f"{stored}ToFloat", DType.FLOAT)
    # Caffe2 registered this one name with the wrong type.
    _declare_decoder(form, f"{stored}To{half}", DType.FLOAT if "HalfScaleBias" in stored else DType.FLOAT16)


_declare_conversions(_FORMATS[8], "Fused8BitRowwiseQuantized", "HalfFloat")
_declare_conversions(_Format(8, DType.FLOAT16), "Fused8BitRowwiseQuantizedHalfScaleBias", "HalfFloat")
for _bits in (2, 4):
    _declare_conversions(_FORMATS[_bits], f"Fused{_bits}BitRowwiseQuantized", "Half")
    _declare_encoder(
        _FORMATS[8], _bits, *(f"{kind}ToFused{_bits}BitFakeRowwiseQuantized" for kind in ("Float", "Half"))
    )


@caffe2.op("GatherFused8BitRowwise", onnx="Gather", torch="torch.ao.nn.quantized.Embedding")
def gather_fused(g: Builder, DATA: Value, INDICES: Value) -> Value:
    return _FORMATS[8].decode(g, picked(g, DATA, INDICES))


def _bags(g: Builder, kind: Kind, rows: Value, weights: Value | None, lengths: Value) -> Value:
    return by_lengths(g, kind, rows if weights is None else rows * per_row(g, weights, rows), lengths)


def _pruned_rows(g: Builder, form: _Format, data: Value, indices: Value, mapping: Value) -> Value:
    """A row that the mapping sends to -1 is zeros. A mapping of one element means no mapping."""
    if g.static_size(mapping, 0) == 1:
        return form.decode(g, picked(g, data, indices))
    kept = int64(g, picked(g, mapping, indices))
    return g.Where(
        g.unsqueeze(kept >= 0, [1]), form.decode(g, picked(g, data, g.Where(g.Equal(kept, -1), 0, kept))), 0
    )


def _declare_bags(form: _Format, kind: Kind) -> None:
    @caffe2.op(f"SparseLengths{kind}Fused{form.bits}BitRowwise", onnx="Gather, ScatterElements", torch=_BAG)
    def fused(g: Builder, DATA: Value, INDICES: Value, LENGTHS: Value) -> Value:
        return _bags(g, kind, form.decode(g, picked(g, DATA, INDICES)), None, LENGTHS)

    @caffe2.op(f"SparseLengths{kind}{form.bits}BitRowwiseSparse", onnx="Gather, ScatterElements", torch=_BAG)
    def pruned(
        g: Builder, DATA: Value, INDICES: Value, LENGTHS: Value, COMPRESSED_INDICES_MAPPING: Value
    ) -> Value:
        """Pruned rows add nothing, but count in a mean."""
        return _bags(g, kind, _pruned_rows(g, form, DATA, INDICES, COMPRESSED_INDICES_MAPPING), None, LENGTHS)


def _declare_weighted_bags(form: _Format) -> None:
    @caffe2.op(
        f"SparseLengthsWeightedSumFused{form.bits}BitRowwise", onnx="Gather, ScatterElements", torch=_BAG
    )
    def fused(g: Builder, DATA: Value, WEIGHTS: Value, INDICES: Value, LENGTHS: Value) -> Value:
        return _bags(g, "Sum", form.decode(g, picked(g, DATA, INDICES)), WEIGHTS, LENGTHS)

    @caffe2.op(
        f"SparseLengthsWeightedSum{form.bits}BitRowwiseSparse", onnx="Gather, ScatterElements", torch=_BAG
    )
    def pruned(
        g: Builder,
        DATA: Value,
        WEIGHTS: Value,
        INDICES: Value,
        LENGTHS: Value,
        COMPRESSED_INDICES_MAPPING: Value,
    ) -> Value:
        return _bags(
            g, "Sum", _pruned_rows(g, form, DATA, INDICES, COMPRESSED_INDICES_MAPPING), WEIGHTS, LENGTHS
        )


@caffe2.op(
    "SparseLengthsSumSparseLookup",
    onnx="Gather, Compress",
    torch="torch.masked_select",
    outputs=["output_indices", "output_lengths", "output_weights"],
)
def sparse_lookup(
    g: Builder, INDICES: Value, LENGTHS: Value, COMPRESSED_INDICES_MAPPING: Value, WEIGHTS: Value | None
) -> list[Value]:
    """Maps the indices, and drops those that map to -1."""
    mapped = picked(g, COMPRESSED_INDICES_MAPPING, INDICES)
    kept = segments.true_positions(g, mapped >= 0)
    runs = segments.ids(g, segments.covering(g, LENGTHS, g.size(INDICES, 0)))
    lengths = segments.sizes(g, g.Gather(runs, kept), g.size(LENGTHS, 0))
    weights = [] if WEIGHTS is None else [g.Gather(WEIGHTS, kept)]
    return [g.cast(g.Gather(mapped, kept), INDICES.dtype), int32(g, lengths), *weights]


@caffe2.op("Rowwise8BitQuantizedToFloat", onnx="Cast, Mul, Add", torch="torch.addcmul")
def rowwise_to_float(g: Builder, quantized_input: Value, scale_bias: Value) -> Value:
    """The older form, whose scales and biases lie in a tensor of their own."""
    scale, bias = (per_row(g, g.Gather(scale_bias, column, axis=1), quantized_input) for column in (0, 1))
    return g.cast(quantized_input, DType.FLOAT) * scale + bias


@caffe2.op(
    "FloatToRowwiseQuantized8Bits",
    onnx="ReduceMin, ReduceMax, Round",
    torch="torch.quantize_per_channel",
    outputs=["quantized_input", "scale_bias"],
)
def float_to_rowwise(g: Builder, input: Value) -> list[Value]:
    rows = g.flatten(input)
    low = g.min(rows, [1], keepdims=True)
    spread = g.max(rows, [1], keepdims=True) - low
    scale = g.Where(spread < 1e-10, 1, spread / 255)
    codes = g.cast(round_to_integer(g, (rows - low) * (1 / scale), "away"), DType.UINT8)
    return [g.reshape(codes, g.Shape(input)), g.concat([scale, low], 1)]


def _declare_unfused_bags(kind: Kind) -> None:
    def rows(g: Builder, data: Value, indices: Value, scale_bias: Value) -> Value:
        return rowwise_to_float(g, picked(g, data, indices), picked(g, scale_bias, indices))

    @caffe2.op(f"SparseLengths{kind}8BitsRowwise", onnx="Gather, ScatterElements", torch=_BAG)
    def plain(g: Builder, DATA: Value, INDICES: Value, LENGTHS: Value, scale_bias: Value) -> Value:
        return _bags(g, kind, rows(g, DATA, INDICES, scale_bias), None, LENGTHS)

    @caffe2.op(f"SparseLengthsWeighted{kind}8BitsRowwise", onnx="Gather, ScatterElements", torch=_BAG)
    def weighted(
        g: Builder, DATA: Value, SCALARS: Value, INDICES: Value, LENGTHS: Value, scale_bias: Value
    ) -> Value:
        return _bags(g, kind, rows(g, DATA, INDICES, scale_bias), SCALARS, LENGTHS)


_KINDS: tuple[Kind, ...] = ("Sum", "Mean")
for _kind in _KINDS:
    _declare_unfused_bags(_kind)
    for _form in _FORMATS.values():
        _declare_bags(_form, _kind)
for _form in _FORMATS.values():
    _declare_weighted_bags(_form)


@caffe2.op("ByteWeightDequant", onnx="Cast, Mul, Add", torch="torch.dequantize")
def byte_weight_dequant(g: Builder, WI: Value, *, shape: Ints, min: float = -3.0, max: float = 3.0) -> Value:
    """The 256 codes are spread evenly from min to max."""
    return g.reshape(g.cast(vector(g, WI), DType.FLOAT) * ((max - min) / 255) + min, shape)
