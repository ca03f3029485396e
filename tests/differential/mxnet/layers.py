"""Layers of networks."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


def images(d, rank=2, channels=None, least=1, most=6):
    return d.values(d.int(1, 2), channels or d.int(1, 3), *d.ints(rank, least, most))


@draws("Activation")
def activation(d):
    x = d.values(*d.shape()) * d.choice(1, 1, 30)
    return call(x, act_type=d.choice("relu", "sigmoid", "tanh", "softrelu", "softsign"))


@draws("LeakyReLU")
def leaky_relu(d):
    return call(
        d.values(*d.shape()), act_type=d.maybe("leaky", "elu", "selu", "gelu"), slope=d.maybe(0.1, 1.5)
    )


@draws("LeakyReLU")
def prelu(d):
    x = d.values(*d.shape())
    return call(x, d.values(d.choice(1, x.shape[min(1, x.ndim - 1)])), act_type="prelu")


@draws("LeakyReLU")
def rrelu(d):
    """Its gradient reads slopes that only training draws."""
    drawn = call(d.values(2, 5), act_type="rrelu", lower_bound=d.maybe(0.2), upper_bound=d.maybe(0.7))
    return drawn.differentiating().using(outputs=[0])


@draws("softmax softmin log_softmax")
def softmax(d):
    x = d.values(*d.shape())
    return call(
        x,
        axis=d.maybe(d.axis(x.ndim)),
        temperature=d.maybe(0.5, None),
        dtype=d.maybe("float64"),
        use_length=d.maybe(False),
    )


@draws("softmax")
def softmax_with_lengths(d):
    x = d.values(*d.shape(2))
    axis = d.axis(x.ndim)
    lengths = d.whole(*np.delete(x.shape, axis), low=0, high=x.shape[axis], dtype="int32")
    return call(x, lengths, axis=axis, use_length=True, temperature=d.maybe(2.0))


@draws("SoftmaxActivation")
def softmax_activation(d):
    x = d.values(*d.shape(2))
    return call(x, mode=d.maybe("channel") if x.ndim > 2 else ABSENT).differentiating(*[0][: x.ndim == 2])


@draws("BatchNorm _contrib_SyncBatchNorm")
def batch_norm(d):
    x = d.values(*d.shape(2))
    axis = d.axis(x.ndim) if d.op == "BatchNorm" else 1
    extra = {"key": "one", "ndev": d.maybe(1)}
    if d.op == "BatchNorm":
        extra = {"axis": axis, "cudnn_off": d.maybe(True), "min_calib_range": d.maybe(-1.0)}
        extra["max_calib_range"] = d.maybe(1.0)
    extra |= {"output_mean_var": d.maybe(ABSENT, True), "momentum": d.maybe(0.5)}
    vectors = [d.smooth(x.shape[axis], low=low) for low in (-2, -2, -2, 0.2)]
    attributes = {"eps": d.maybe(1e-5), "fix_gamma": d.maybe(False), "use_global_stats": True, **extra}
    # SyncBatchNorm leaves its mean and variance unwritten.
    drawn = call(x, *vectors, **attributes).using(outputs=None if d.op == "BatchNorm" else [0])
    return drawn.differentiating(*[0, 1, 2][: 3 * ("output_mean_var" not in drawn.attributes)])


def statistics_options(d):
    options = {"eps": d.maybe(1e-5), "fix_gamma": d.maybe(False), "momentum": d.maybe(0.5)}
    return options | {"use_global_stats": d.maybe(True), "output_mean_var": d.maybe(ABSENT, True)}


@draws("_contrib_BatchNormWithReLU")
def batch_norm_with_relu(d):
    """Only its oneDNN kernel applies the ReLU."""
    vectors = [d.smooth(8, low=low) for low in (-2, -2, -2, 0.2)]
    drawn = call(images(d, channels=8, most=3), *vectors, **statistics_options(d), axis=d.maybe(1))
    return drawn.differentiating().using(interpreter=1, onednn=True, outputs=[0])


@draws("BatchNorm_v1")
def batch_norm_v1(d):
    vectors = [d.smooth(2, low=low) for low in (-2, -2, -2, 0.2)]
    drawn = call(images(d, channels=2), *vectors, **statistics_options(d))
    return drawn.differentiating(*[0, 1, 2][: 3 * ("output_mean_var" not in drawn.attributes)]).using(
        outputs=[0]
    )


@draws("LayerNorm")
def layer_norm(d):
    x = d.smooth(*d.ints(d.int(1, 4), 3, 4))
    axis = d.axis(x.ndim)
    size = x.shape[axis]
    options = {"axis": axis, "eps": d.maybe(0.1), "output_mean_var": d.maybe(True)}
    return call(x, d.smooth(size), d.smooth(size), **options).within(1e-3)


@draws("InstanceNorm")
def instance_norm(d):
    return call(images(d, d.int(1, 3), 2, 3, 4), d.smooth(2), d.smooth(2), eps=d.maybe(0.1)).within(1e-3)


@draws("GroupNorm")
def group_norm(d):
    groups = d.int(1, 3)
    x, options = (
        images(d, d.int(1, 2), groups * 2, 2, 4),
        {"eps": d.maybe(0.1), "output_mean_var": d.maybe(True)},
    )
    return call(x, d.smooth(groups), d.smooth(groups), num_groups=groups, **options).within(1e-3)


@draws("L2Normalization")
def l2_normalization(d):
    x = d.smooth(*d.ints(d.int(3, 4), 2, 3))
    return call(x, mode=d.maybe("channel", "spatial"), eps=d.maybe(0.1)).within(1e-3)


@draws("LRN")
def local_response_norm(d):
    options = {"alpha": d.maybe(0.5), "beta": d.maybe(0.4), "knorm": d.maybe(1.0)}
    return call(images(d, channels=d.int(1, 6), most=3), nsize=d.choice(1, 3, 5), **options)


@draws("FullyConnected")
def fully_connected(d):
    x, flatten, no_bias = d.values(*d.shape(2)), d.flag(), d.flag()
    weight = d.smooth(3, x[0].size if flatten else x.shape[-1])
    return call(x, weight, *[d.smooth(3)][no_bias:], num_hidden=3, flatten=flatten, no_bias=no_bias)


@draws("_contrib_SparseEmbedding")
def sparse_embedding(d):
    indices = d.values(*d.shape(1, 3), low=0, high=4)
    drawn = call(indices, d.smooth(5, 2), input_dim=5, output_dim=2, deterministic=d.maybe(True))
    return drawn.differentiating().using(sparse=[1])


@draws("Embedding")
def embedding(d):
    indices = d.values(*d.shape(1, 3), low=-2, high=7, dtype=d.choice("float32", "int32"))
    dtype = d.choice("float32", "float32", "float64", "float16")
    options = {"dtype": dtype, "sparse_grad": d.maybe(False)}
    return call(indices, d.smooth(5, 2, dtype=dtype), input_dim=5, output_dim=2, **options)


@draws("Dropout")
def dropout(d):
    options = d.choice({"p": d.maybe(0.3), "mode": d.maybe("training")}, {"p": 0.0, "mode": "always"})
    return call(d.values(2, 3, 2), axes=d.maybe((1,)), cudnn_off=d.maybe(True), **options)


def hints(d, rank):
    options = {"workspace": d.maybe(64), "cudnn_tune": d.maybe("off"), "cudnn_off": d.maybe(True)}
    return options | {"layout": d.maybe(("NCW", "NCHW", "NCDHW")[rank - 1])}


def window(d, rank):
    return {
        "kernel": d.ints(rank, 1, 3),
        "stride": d.maybe(d.ints(rank, 1, 3), ()),
        "dilate": d.maybe(d.ints(rank, 1, 2)),
        "pad": d.maybe(d.ints(rank, 0, 2), ()),
    }


@draws("Convolution Convolution_v1")
def convolution(d):
    rank = 2 if d.op.endswith("v1") else d.int(1, 3)
    groups, each, no_bias, geometry = d.int(1, 2), d.int(1, 2), d.flag(), window(d, rank)
    filters = groups * d.int(1, 2)
    weights = [d.smooth(filters, each, *geometry["kernel"]), d.smooth(filters)][: 2 - no_bias]
    x, geometry = images(d, rank, groups * each, 5), geometry | hints(d, rank)
    return call(x, *weights, num_filter=filters, num_group=groups, no_bias=no_bias, **geometry)


@draws("Deconvolution")
def deconvolution(d):
    rank, groups, no_bias = d.int(1, 2), d.int(1, 2), d.flag()
    geometry = window(d, rank) | {"stride": d.ints(rank, 1, 3), "pad": d.maybe(d.ints(rank, 0, 1))}
    # A stride together with a dilation is refused.
    geometry["dilate"] = d.maybe(tuple(d.int(1, 2) if step == 1 else 1 for step in geometry["stride"]))
    x, geometry = images(d, rank, groups * 2, 3, 4), geometry | hints(d, rank)
    if d.flag(0.3):
        geometry["target_shape"] = tuple(
            (n - 1) * s + d.int(0, 1) for n, s in zip(x.shape[2:], geometry["stride"], strict=True)
        )
    weights = [d.smooth(groups * 2, 3, *geometry["kernel"]), d.smooth(groups * 3)][: 2 - no_bias]
    adj = d.maybe(tuple(d.int(0, step - 1) for step in geometry["stride"]))
    return call(x, *weights, num_filter=groups * 3, num_group=groups, no_bias=no_bias, adj=adj, **geometry)


@draws("im2col")
def im2col(d):
    rank = d.int(1, 2)
    return call(images(d, rank, least=5), **window(d, rank))


@draws("col2im")
def col2im(d):
    rank = d.int(1, 2)
    spans = {"output_size": (5, 7), "kernel": (1, 3), "stride": (1, 3), "pad": (0, 1), "dilate": (1, 2)}
    options = {name: d.ints(rank, *span) for name, span in spans.items()}
    sizes, kernel, stride, pad, dilate = map(np.array, options.values())
    counts = (sizes + 2 * pad - dilate * (kernel - 1) - 1) // stride + 1
    return call(d.smooth(2, 2 * kernel.prod(), counts.prod()), **options)


@draws("Pooling Pooling_v1")
def pooling(d):
    old = d.op.endswith("v1")
    rank = 2 if old else d.int(1, 3)
    kernel, kind = d.ints(rank, 1, 3), d.choice("max", "max", "avg", "avg", "sum", *["lp"][old:])
    options = {
        "stride": d.maybe(*[tuple(d.int(1, size) for size in kernel)] * 3),
        "pad": d.maybe(tuple(d.int(0, size - 1) for size in kernel)),
        "pooling_convention": d.maybe("full"),
        "global_pool": d.flag(0.15),
    }
    x = images(d, rank, 2, 3, 7 - rank)
    if not old:
        options["count_include_pad"] = d.maybe(True, False, None)
        options["cudnn_off"], spatial = d.maybe(True), "DHW"[-rank:]
        options["layout"] = d.maybe(f"NC{spatial}", f"N{spatial}C")
        x = np.moveaxis(x, 1, -1).copy() if options["layout"] == f"N{spatial}C" else x
    if kind == "lp":
        options["p_value"], x = d.int(1, 3), np.abs(x) + np.float32(0.5)
    return call(x, kernel=kernel, pool_type=kind, **options)


@draws("Pooling")
def pooling_with_gaps(d):
    """Windows that skip elements, and that hold only padding."""
    rank = d.int(1, 2)
    options = {"kernel": d.ints(rank, 1, 2), "stride": d.ints(rank, 1, 3), "pad": d.ints(rank, 0, 2)}
    if rank == 1 and d.flag():
        return call(images(d, 1, least=2), **(options | {"pad": (0,), "pooling_convention": "same"}))
    kind, convention = d.choice(("max", "full"), ("sum", "full"), ("avg", "valid"))
    return call(images(d, rank, least=2), pool_type=kind, pooling_convention=convention, **options)


@draws("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(d):
    sizes = d.maybe(d.int(1, 5), d.ints(2, 1, 5), d.ints(2, 1, 2), d.ints(2, 1, 30))
    return call(images(d, most=d.choice(8, 40)), output_size=sizes)


@draws("UpSampling")
def upsampling(d):
    scale, x = d.int(1, 3), images(d, channels=2, most=3)
    if d.flag():
        weight = d.smooth(2, 1, *[2 * scale - scale % 2] * 2)
        return call(
            x, weight, scale=scale, sample_type="bilinear", num_filter=2, num_args=2, workspace=d.maybe(64)
        )
    others = [d.values(len(x), 2, *(size * scale for size in x.shape[2:]))][: d.int(0, 1)]
    return call(x, *others, scale=scale, sample_type="nearest", multi_input_mode=d.maybe("sum")).using(
        num_args=True
    )


@draws("_contrib_BilinearResize2D")
def bilinear_resize(d):
    x, corners = images(d, least=2, most=d.choice(6, 30)), d.maybe(False)
    scales = {"scale_height": d.choice(0.5, 1.5, 2.0, 1.7), "scale_width": d.choice(0.75, 3.0)}
    parity = f"to_{d.choice('even', 'odd')}_{d.choice('up', 'down')}"
    options = d.choice(
        {"height": d.int(1, 9), "width": d.int(1, 9)},
        scales,
        {"scale_width": scales["scale_width"], "height": d.int(1, 9)},
        scales | {"height": 4, "width": 5},
        scales | {"mode": "odd_scale"},
        {"mode": parity},
        {"mode": "like"},
    )
    like = [images(d)] if options.get("mode") == "like" else []
    return call(x, *like, align_corners=corners, **options).differentiating(0)


@draws("BilinearSampler")
def bilinear_sampler(d):
    x = images(d, least=2)
    return call(x, d.smooth(len(x), 2, *d.ints(2, 1, 3), low=-1.4, high=1.4), cudnn_off=d.maybe(True))


@draws("GridGenerator")
def grid_generator(d):
    if d.flag():
        return call(images(d, channels=2, least=2), transform_type="warp")
    return call(d.smooth(d.int(1, 2), 6), transform_type="affine", target_shape=d.ints(2, 2, 4))


@draws("SpatialTransformer")
def spatial_transformer(d):
    x, options = images(d, least=2), {"transform_type": "affine", "sampler_type": "bilinear"}
    options["cudnn_off"] = d.maybe(True)
    return call(x, d.smooth(len(x), 6, low=-1, high=1), target_shape=d.ints(2, 2, 4), **options)


@draws("Crop")
def crop(d):
    like = [images(d, most=3)][: d.int(0, 1)]
    options = {"offset": d.maybe(d.ints(2, 0, 2)), "center_crop": d.maybe(True)}
    size = ABSENT if like else d.ints(2, 1, 3)
    return call(images(d, least=5), *like, h_w=size, **options).differentiating(0).using(num_args=True)


@draws("Correlation")
def correlation(d):
    x = images(d, least=7, most=8)
    options = {"kernel_size": d.maybe(3), "max_displacement": d.maybe(0, 2), "pad_size": d.maybe(2)}
    options |= {"stride1": d.maybe(2), "stride2": d.maybe(2), "is_multiply": d.maybe(False)}
    return call(x, d.values(*x.shape), **options)
