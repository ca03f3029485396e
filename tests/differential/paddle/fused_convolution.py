"""The convolution that Paddle's oneDNN passes write."""

from differential.draw import call, drawer
from differential.paddle import ERAS
from differential.paddle.layers import geometry

_IN_KERNEL = [("", 0.0, 0.0), ("relu", 0.0, 0.0), ("relu6", 0.0, 6.0), ("hard_swish", 1 / 6, 0.5)]
_OTHERS = """relu leaky_relu relu6 clip hard_sigmoid hard_swish swish mish gelu gelu_erf gelu_tanh sigmoid
tanh abs""".split()  # noqa: SIM905


@drawer("paddle.fluid")("fused_conv2d")
def fused_convolution(d, is_depthwise=False):
    is_depthwise, groups = is_depthwise or d.flag(0.6), d.int(2, 3)
    width = 1 if is_depthwise else d.int(1, 2)
    x = d.smooth(d.int(1, 2), groups * width, *d.ints(2, 5, 7), low=-3, high=3)
    weight = d.smooth(groups * d.int(1, 2), width, *d.ints(2, 1, 3))
    attributes = {"strides": d.ints(2, 1, 3), "paddings": d.ints(2, 0, 2), "dilations": d.ints(2, 1, 2)}
    name, alpha, beta = d.choice(*_IN_KERNEL) if is_depthwise else (d.choice(*_OTHERS), 0.25, 0.75)
    inputs = [x, weight, d.smooth(len(weight))][: d.int(2, 3)]
    if not is_depthwise and d.flag():
        attributes |= geometry(d, 2)
    elif not is_depthwise:
        attributes = {"padding_algorithm": "SAME", "fuse_residual_connection": True}
        inputs = [x, weight, d.smooth(len(weight)), d.smooth(len(x), len(weight), *x.shape[2:])]
    drawn = call(*inputs, groups=groups, fuse_activation=name, fuse_alpha=alpha, fuse_beta=beta, **attributes)
    slots = ["Input", "Filter", "Bias", "ResidualData"][: len(inputs)]
    return drawn.differentiating().using(slots=slots, results=["Output"], interpreter=ERAS.index("2.6"))
