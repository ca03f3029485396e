"""Convolution, pooling, normalisation, resizing and other layers."""

import numpy as np

from differential.draw import ABSENT, call
from differential.paddle.spellings import draws

NEW = ("2.6",)


def image(d, channels, sizes, make=None):
    """A batch and its layout."""
    x, last = (make or d.values)(d.int(1, 2), channels, *sizes), d.flag(0.3)
    spatial = "DHW"[-len(sizes) :] if len(sizes) > 1 else "HW"
    return (np.moveaxis(x, 1, -1).copy(), f"N{spatial}C") if last else (x, f"NC{spatial}")


def geometry(d, rank, most_padding=2):
    return {
        "strides": d.ints(rank, 1, 3),
        "paddings": d.ints(rank * d.int(1, 2), 0, most_padding),
        "padding_algorithm": d.choice("EXPLICIT", "EXPLICIT", "SAME", "VALID"),
    }


@draws("conv2d conv3d depthwise_conv2d")
def convolution(d):
    rank, groups = 2 + ("3d" in d.op), d.int(1, 3)
    width = 1 if "depthwise" in d.op else d.int(1, 2)
    x, layout = image(d, groups * width, d.ints(rank, 5, 7))
    weight = d.smooth(groups * d.int(1, 2), width, *d.ints(rank, 1, 3))
    return call(
        x, weight, groups=groups, dilations=d.ints(rank, 1, 2), data_format=layout, **geometry(d, rank)
    )


@draws("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def transposed(d):
    rank, groups = 2 + ("3d" in d.op), d.int(1, 2)
    width = 1 if "depthwise" in d.op else d.int(1, 2)
    x, layout = image(d, groups * width, sizes := d.ints(rank, 3, 4))
    kernel, attributes = d.ints(rank, 2, 3), geometry(d, rank, 1)
    extra = [d.int(0, stride - 1) for stride in attributes["strides"]]
    if attributes["padding_algorithm"] == "VALID" and d.flag():
        spans = zip(sizes, attributes["strides"], kernel, extra, strict=True)
        attributes["output_size"] = [(size - 1) * stride + k + more for size, stride, k, more in spans]
    elif d.era != "1.8":
        attributes |= {"output_padding": extra, "dilations": d.ints(rank, 1, 2)}
    layout = "NHWC" if layout.endswith("C") else "NCHW"
    return call(x, d.smooth(groups * width, width, *kernel), groups=groups, data_format=layout, **attributes)


@draws("pool2d pool3d")
def pool(d):
    rank = 2 + ("3d" in d.op)
    x, layout = image(d, 2, sizes := d.ints(rank, 2, 7))
    flags = {name: d.flag(0.2) for name in ("global_pooling", "adaptive")}
    attributes = geometry(d, rank, 1) | flags | {"ceil_mode": d.flag(), "exclusive": d.flag()}
    kind = "avg" if all(flags.values()) else d.choice("max", "avg")
    if flags["adaptive"]:
        attributes |= {"padding_algorithm": "EXPLICIT", "paddings": [0] * rank}
    return call(
        x,
        kernel_size=[
            d.int(2, min(4, size + stride - 1))
            for size, stride in zip(sizes, attributes["strides"], strict=True)
        ],
        pooling_type=kind,
        data_format=layout,
        **attributes,
    )


@draws("lp_pool2d", eras=["3"])
def lp_pool(d):
    x, layout = image(d, 2, (5, 6))
    attributes = geometry(d, 2, 1) | {"ceil_mode": d.flag(), "exclusive": d.flag(), "data_format": layout}
    return call(
        np.abs(x) + 1,
        kernel_size=d.ints(2, 2, 3),
        pooling_type="lp",
        norm_type=d.choice(1.0, 2.0),
        **attributes,
    )


@draws("max_pool2d_with_index max_pool3d_with_index")
def pool_with_index(d):
    rank = 2 + ("3d" in d.op)
    attributes = {"strides": d.ints(rank, 1, 2), "paddings": d.ints(rank, 0, 1), "adaptive": d.flag(0.3)}
    attributes["ceil_mode"] = d.flag() if d.era == "3" else ABSENT
    x = d.values(1, 2, *d.ints(rank, 3, 6))
    drawn = call(x, kernel_size=d.ints(rank, 2, 3), global_pooling=d.flag(0.2), **attributes)
    # The gradient of a window that is all padding goes to the plane before.
    return (drawn.differentiating() if attributes["ceil_mode"] is True else drawn).using(outputs=[0, 1])


@draws("unpool unpool3d", eras=NEW)
def unpool(d):
    rank = 2 + ("3d" in d.op)
    where = np.stack([d.rng.permutation(4**rank)[: 2**rank] for _ in range(2)]).reshape(1, 2, *[2] * rank)
    attributes = {
        "ksize": [2] * rank,
        "strides": [2] * rank,
        "paddings": [0] * rank,
        "output_size": [4] * rank,
    }
    return call(
        d.values(*where.shape),
        where.astype("int32"),
        unpooling_type="max",
        data_format="NCDHW" if rank == 3 else "NCHW",
        **attributes,
    )


@draws("", "spp")
def spp(d):
    return call(
        d.values(2, 2, d.choice(4, 7, 8), 8), pyramid_height=d.int(1, 3), pooling_type=d.choice("max", "avg")
    )


def windows(d):
    return {"kernel_sizes": d.ints(2, 1, 3), "strides": d.ints(2, 1, 2), "dilations": d.ints(2, 1, 2)}


@draws("unfold")
def unfold(d):
    return call(d.values(2, 2, 5, 6), paddings=d.ints(4, 0, 1), **windows(d))


@draws("fold", eras=NEW)
def fold(d):
    w, pads = windows(d), d.ints(2, 0, 1) * 2
    counts = [
        (6 + 2 * pads[i] - w["dilations"][i] * (w["kernel_sizes"][i] - 1) - 1) // w["strides"][i] + 1
        for i in (0, 1)
    ]
    return call(
        d.values(2, 2 * np.prod(w["kernel_sizes"]), np.prod(counts)), output_sizes=(6, 6), paddings=pads, **w
    )


@draws("", "im2sequence")
def im2sequence(d):
    return call(
        d.values(2, 2, 4, 5), kernels=d.ints(2, 1, 3), strides=d.ints(2, 1, 2), paddings=d.ints(4, 0, 1)
    )


@draws("", "im2sequence", dtypes=())
def images_of_own_sizes(d):
    batch, factor = d.choice(1, 3, 3), d.int(1, 2)
    sizes = d.whole(batch, 2, low=2 * factor + 1, high=5 * factor, dtype="float32")
    window = {"kernels": d.ints(2, 1, 3), "strides": d.ints(2, 1, 2), "paddings": d.ints(4, 0, 1)}
    return call(d.values(batch, 1, 5, 6), sizes, out_stride=[factor] * 2, **window).differentiating()


@draws("batch_norm")
def batch_norm(d):
    x, layout = image(d, 3, d.ints(2, 2, 3), d.smooth)
    testing = d.flag()
    drawn = call(
        *(x, d.smooth(3), d.smooth(3, low=0.2), d.smooth(3), d.smooth(3)),
        is_test=testing,
        momentum=0.8,
        epsilon=0.001,
        data_format=layout,
        use_global_stats=d.flag(0.3),
        trainable_statistics=False,
    )
    return drawn.differentiating(*([] if testing else [0, 3, 4])).within(1e-3)


@draws("", "batch_norm")
def running_statistics(d):
    inputs = d.smooth(4, 3, 2), d.smooth(3), d.smooth(3, low=0.2), d.smooth(3), d.smooth(3)
    return call(*inputs, momentum=0.8).differentiating().using(outputs=[0, 1, 2, 3])


@draws("affine_channel")
def affine_channel(d):
    return call(d.values(2, 3, 3, 3), d.smooth(3), d.smooth(3), data_layout=d.maybe("NCHW", "NHWC"))


@draws("layer_norm")
def layer_norm(d):
    shape = d.ints(d.int(2, 4), 3, 4)
    axis = d.int(1, len(shape) - 1)
    weights = [d.smooth(np.prod(shape[axis:])) if d.flag(0.8) else None for _ in range(2)]
    return call(d.smooth(*shape), *weights, epsilon=0.001, begin_norm_axis=axis).within(1e-3)


@draws("instance_norm")
def instance_norm(d):
    weights = [d.smooth(3), d.smooth(3)] if d.flag(0.8) else []
    return call(d.smooth(2, 3, *d.ints(d.int(1, 3), 3, 4)), *weights, epsilon=0.01).within(1e-3)


@draws("group_norm")
def group_norm(d):
    x, layout = image(d, 6, d.ints(2, 2, 3), d.smooth)
    return call(
        x, d.smooth(6), d.smooth(6), groups=d.choice(1, 2, 3), epsilon=0.01, data_format=layout
    ).within(1e-3)


@draws("", "lrn")
def lrn(d):
    x, layout = image(d, 5, (2, 3))
    drawn = call(x, n=d.choice(3, 5), k=d.maybe(1.0), alpha=0.1, beta=d.maybe(0.5), data_format=layout)
    return drawn if layout == "NCHW" else drawn.differentiating()


@draws("norm")
def norm(d):
    shape = d.shape(2)
    return call(d.values(*shape), axis=d.axis(len(shape)), epsilon=0.1, is_test=False)


@draws("spectral_norm")
def spectral_norm(d):
    dim = d.int(0, 1)
    u, v = (d.smooth(2), d.smooth(12)) if dim == 0 else (d.smooth(3), d.smooth(8))
    return (
        call(d.smooth(2, 3, 4), u, v, dim=dim, power_iters=d.int(1, 2), eps=0.1)
        .differentiating()
        .within(1e-3)
    )


@draws("clip_by_norm")
def clip_by_norm(d):
    return call(d.values(2, 3), max_norm=d.choice(1.0, 20.0)).differentiating()


@draws("renorm", eras=NEW)
def renorm(d):
    return call(d.smooth(2, 3, 2), p=d.choice(1.0, 2.0), axis=d.int(0, 2), max_norm=2.5)


def _may_be_lone(x, attributes):
    sizes = np.hstack([value for name, value in attributes.items() if name != "scale"] or [2])
    return sizes.min() == 1 or np.min(attributes.get("scale", 2)) * min(x.shape[1:]) < 2


_METHODS = {"linear": 1, "bilinear": 2, "nearest": 2, "bicubic": 2, "trilinear": 3}


@draws(
    " ".join(f"{each}_interp" for each in _METHODS),
    " ".join(f"{each}_interp {each}_interp_v2" for each in _METHODS),
)
def interpolate(d):
    method = d.op.partition("_")[0]
    rank = _METHODS[method]
    x, layout = image(d, 2, [d.choice(1, 2, 3, 4, 5, 6, 10) for _ in range(rank)])
    if d.flag():
        attributes = dict(zip(("out_d", "out_h", "out_w")[-rank:], d.ints(rank, 1, 9), strict=True))
    else:
        factors = [d.choice(1.0, 2.0, 3.0, 1.5, 1.3, 2.7, 0.5, 0.7, 1.1) for _ in range(rank)]
        attributes = {"scale": factors if d.era == "3" or d.op.endswith("v2") else factors[0]}
    if d.flag(0.3):
        name = "size" if "scale" in attributes else d.choice("size", "out_size")
        attributes[name] = d.ints(rank, 1, 9)
    corners, layout = d.flag(), "NHWC" if layout.endswith("C") else "NCHW"
    drawn = call(
        x,
        interp_method=method,
        align_corners=corners,
        align_mode=d.int(0, 1),
        data_format=layout,
        **attributes,
    )
    # Given both, the backward kernels prefer the scale, unlike the forward ones.
    misleads = {"size", "scale"} <= set(attributes)
    # Paddle 3 centres a lone output pixel only going forwards.
    misleads |= d.era != "1.8" and rank != 2 and not corners and _may_be_lone(x, attributes)
    return drawn.differentiating() if misleads else drawn


@draws("grid_sample", "grid_sampler")
def grid_sample(d):
    rank = 3 if d.era != "1.8" and d.flag(0.3) else 2
    x, grid = d.values(2, 2, *d.ints(rank, 2, 4)), d.smooth(2, *d.ints(rank, 1, 3), rank, low=-1.6, high=1.6)
    if d.era == "1.8":
        return call(x, grid)
    padding = d.choice("zeros", "border", "reflection")
    return call(x, grid, mode=d.choice("bilinear", "nearest"), padding_mode=padding, align_corners=d.flag())


@draws("affine_grid")
def affine_grid(d):
    rank = 2 if d.era == "1.8" else d.int(2, 3)
    corners = ABSENT if d.era == "1.8" else d.flag()
    return call(d.smooth(2, rank, rank + 1), output_shape=(2, 1, *d.ints(rank, 2, 4)), align_corners=corners)


# Paddle 1.8 misplaces the gradient of doubles.
@draws("pad", dtypes=())
def pad(d):
    shape = d.shape()
    return call(d.values(*shape), paddings=d.ints(2 * len(shape), 0, 2), pad_value=d.choice(0.0, 1.5))


@draws("pad3d", "pad2d pad3d")
def pad_image(d):
    rank = 2 + ("3d" in d.op)
    x, layout = image(d, 2, d.ints(rank, 3, 4))
    mode = d.choice("constant", "reflect", *(["replicate", "circular"] if rank == 3 else ["edge"]))
    return call(x, paddings=d.ints(2 * rank, 0, 2), mode=mode, pad_value=1.5, data_format=layout)


@draws("", "pad_constant_like", dtypes=())
def pad_like(d):
    return call(d.values(3, 4), d.values(d.int(1, 3), 2), pad_value=1.5).differentiating(1)


@draws("crop", "crop crop_tensor")
def crop(d):
    return call(
        d.values(4, 5),
        shape=(d.int(1, 3), d.choice(1, 3, -1 if d.op != "crop" else 2)),
        offsets=d.ints(2, 0, 1),
    )


@draws("pixel_shuffle pixel_unshuffle channel_shuffle temporal_shift")
# Paddle 3 shuffles only half of each plane of doubles.
@draws("shuffle_channel", "shuffle_channel space_to_depth", dtypes=())
def shuffles(d):
    layout = ABSENT if d.era == "1.8" else d.choice("NCHW", "NHWC")
    factors = dict.fromkeys(("upscale_factor", "downscale_factor", "groups", "blocksize", "seg_num"), 2)
    return call(
        d.values(4, 8, 2, 4),
        group=d.choice(2, 4),
        data_format=layout,
        shift_ratio=d.choice(0.25, 0.2),
        **factors,
    )


@draws("rnn", eras=NEW)
def rnn(d):
    mode, layers, both = d.choice("LSTM", "GRU", "RNN_TANH", "RNN_RELU"), d.int(1, 2), d.flag()
    rows, directions = 2 * {"LSTM": 4, "GRU": 3}.get(mode, 1), 1 + both
    widths = [3] * directions + [2 * directions] * directions * (layers - 1)
    weights = [d.smooth(rows, each) / 2 for width in widths for each in (width, 2)]
    weights += [d.smooth(rows) for _ in weights]
    states = [d.smooth(layers * directions, 2, 2) for _ in range(1 + (mode == "LSTM"))]
    lengths = np.int32([4, d.int(1, 4)]) if d.flag() else None
    sizes = {"num_layers": layers, "is_bidirec": both, "input_size": 3, "hidden_size": 2}
    scratch = np.zeros(1, "uint8") if d.era == "3" else None
    drawn = call(
        d.smooth(4, 2, 3),
        states,
        weights,
        lengths,
        scratch,
        mode=mode,
        is_test=True,
        dropout_prob=0.3,
        **sizes,
    )
    return drawn.differentiating().using(outputs=[0, 2], counts=len(states))


@draws("gru_unit")
def gru_unit(d):
    inputs = d.smooth(2, 9), d.smooth(2, 3), d.smooth(3, 9), d.smooth(1, 9)
    return call(*inputs, origin_mode=d.flag(), activation=d.maybe(3), gate_activation=d.maybe(2)).using(
        outputs=[2]
    )


@draws("", "lstm_unit")
def lstm_unit(d):
    return call(d.smooth(2, 8), d.smooth(2, 2), forget_bias=0.5).using(outputs=[0, 1])


@draws("grid_sample", "grid_sampler", NEW)
def nearest_voxel(d):
    grid = d.smooth(1, 2, 2, 3, 3, low=-1.2, high=1.2)
    return call(
        d.values(1, 1, 2, 3, 2),
        grid,
        mode="nearest",
        padding_mode=d.choice("zeros", "border"),
        align_corners=d.flag(),
    )
