"""Simulated quantisation."""

import numpy as np

from differential.draw import ABSENT, call
from differential.paddle.spellings import draws

NEW = ("2.6",)
_STORED = "fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"


def levels(d):
    return {"bit_length": d.choice(8, 4), "round_type": ABSENT if d.era == "1.8" else d.int(0, 1)}


@draws("fake_quantize_abs_max fake_quantize_dequantize_abs_max")
@draws("fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max")
def by_largest(d):
    axis = ABSENT if d.era == "1.8" else d.int(0, 1)
    return call(d.values(3, 4, 2), quant_axis=axis, **levels(d)).using(outputs=[0, 1])


@draws("fake_quantize_range_abs_max", f"{_STORED} fake_quantize_range_abs_max")
def by_stored_scale(d):
    return call(d.values(3, 8), np.float32([d.choice(1.75, 2.54)]), is_test=True, **levels(d))


@draws("", "quantize_linear dequantize_linear", NEW)
def linear(d):
    axis = d.int(-1, 1)
    scale = d.values(1 if axis < 0 else 3, low=0.5)
    drawn = call(
        d.values(3, 3, 2),
        scale,
        0 * scale,
        quant_axis=axis,
        is_test=True,
        only_observer=d.flag(0.2),
        **levels(d),
    )
    return drawn.differentiating()


@draws("fake_dequantize_max_abs")
def dequantize(d):
    return call(d.values(2, 3), d.values(1, low=0.5), max_range=127.0).differentiating()


@draws("fake_channel_wise_dequantize_max_abs")
def channel_wise_dequantize(d):
    scales = [d.values(3, low=0.5), d.values(1, low=0.5)][: d.int(1, 2)]
    axis = ABSENT if d.era == "1.8" else d.int(0, 1)
    columns = ABSENT if d.era == "1.8" else d.int(1, 2)
    return call(
        d.values(3, 3, 3), scales, quant_bits=[8, 4][: len(scales)], quant_axis=axis, x_num_col_dims=columns
    ).differentiating()


@draws(f"{_STORED} moving_average_abs_max_scale", f"{_STORED} moving_average_abs_max_scale", dtypes=())
def by_moving_average(d):
    stored = [d.values(1, low=0.5) for _ in range(2 + d.op.startswith("fake"))]
    drawn = call(d.smooth(3, 8), *stored, is_test=d.flag(), moving_rate=0.7, **levels(d))
    return drawn.differentiating().using(in_program=True)


@draws("quantize_linear", "quantize_linear dequantize_linear", ["3"], dtypes=())
def with_bounds(d):
    axis, bits = d.int(-1, 1), d.choice(8, 4)
    scale, top = d.values(1 if axis < 0 else 3, low=0.5), 2 ** (bits - 1) - 1
    attributes = {
        "bit_length": bits,
        "qmax": top,
        "qmin": -top - 1,
        "round_type": d.int(0, 1),
        "is_test": True,
    }
    drawn = call(d.values(3, 3, 2), scale, 0 * scale, scale, scale, quant_axis=axis, **attributes)
    return drawn.differentiating().using(in_program=True)
