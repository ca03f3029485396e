"""Convolutions, pooling, normalisation, dense layers, images and losses."""

import math

import numpy as np

from differential.caffe2.common import draws, indices, last, lengths, ordered, probabilities, spelled, window
from differential.draw import call


def rank_of(d):
    return int(d.op[-2]) if d.op.endswith("D") else d.choice(2, 2, 2, 1, 3)


@draws("Conv Conv1D Conv2D Conv3D ConvRelu")
def conv(d):
    rank, group, depth, filters = rank_of(d), d.int(1, 3), d.int(1, 2), d.int(1, 2)
    (kernel, arguments), sizes = window(d, rank, (1, 2, 3), dilated=True), d.ints(rank, 5, 8)
    if rank == 2 and d.flag(0.1):
        sizes, arguments = kernel, {"global_pooling": 1}
    x, order = ordered(d, d.smooth(d.int(1, 2), group * depth, *sizes))
    weight = last(d.smooth(group * filters, depth, *kernel), order)
    drawn = call(x, weight, *[d.smooth(group * filters)] * d.flag(), group=group, order=order, **arguments)
    # Caffe2's NHWC gradient of the input left out all groups but one, and in 3-D took depth for height.
    is_faulty = (rank != 2 and group > 1) or (rank == 3 and x.shape[1] != x.shape[2])
    return drawn.differentiating(1) if order == "NHWC" and is_faulty else drawn


@draws("ConvTranspose")
def conv_transpose(d):
    group, depth, filters = d.ints(3, 1, 2)
    kernel, arguments = window(d, 2, (1, 2))
    x, order = ordered(d, d.smooth(d.int(1, 2), group * depth, *d.ints(2, 3, 5)))
    weight = last(d.smooth(group * depth, filters, *kernel), order)
    # With adj equal to the stride, Caffe2 read and wrote past its buffers.
    strides = arguments.get("strides") or [
        arguments.get(f"stride_{side}", arguments.get("stride", 1)) for side in "hw"
    ]
    arguments |= spelled(d, "adj", tuple(d.int(0, stride - 1) for stride in strides)) if d.flag() else {}
    return call(x, weight, *[d.smooth(group * filters)] * d.flag(), group=group, order=order, **arguments)


@draws("LC LC1D LC2D LC3D")
def locally_connected(d):
    rank, filters = rank_of(d), 2
    kernel, sizes, stride, pad = d.ints(rank, 1, 2), d.ints(rank, 3, 4), d.int(1, 2), d.int(0, 1)
    dilation = d.int(1, 2)
    order = d.maybe("NCHW", "NHWC") if rank == 2 else "NCHW"
    group = 1 if order == "NHWC" or rank != 2 else d.int(1, 2)  # Caffe2 corrupts its heap otherwise
    grid = [
        (size + 2 * pad - (k - 1) * dilation - 1) // stride + 1 for size, k in zip(sizes, kernel, strict=True)
    ]
    x, weight = last(d.smooth(2, 2, *sizes), order), d.smooth(*grid, filters, 2 // group, *kernel)
    placement = {"kernels": kernel, "strides": (stride,) * rank, "pads": (pad,) * 2 * rank}
    placement["dilations"] = (dilation,) * rank
    biases = [d.smooth(*grid, filters)] * d.flag()
    return call(x, last(weight, order, rank + 1), *biases, order=order, group=group, **placement)


@draws("Im2Col Col2Im")
def unfold(d):
    kernel, strides, dilations, pad = d.ints(2, 1, 3), d.ints(2, 1, 3), d.ints(2, 1, 2), d.int(0, 2)
    image, order = ordered(d, d.smooth(2, 2, 6, 7))
    arguments = {"pad": pad}
    for name, (height, width) in {"kernel": kernel, "stride": strides, "dilation": dilations}.items():
        arguments |= {name: height} if height == width else {f"{name}_h": height, f"{name}_w": width}
    if d.op == "Im2Col":
        return call(image, order=order, **arguments)
    grid = [
        (size + 2 * pad - dilation * (k - 1) - 1) // stride + 1
        for size, k, stride, dilation in zip((6, 7), kernel, strides, dilations, strict=True)
    ]
    return call(last(d.smooth(2, 2 * math.prod(kernel), *grid), order), image, order=order, **arguments)


@draws("MaxPool MaxPool1D MaxPool2D MaxPool3D AveragePool AveragePool1D AveragePool2D AveragePool3D LpPool")
def pool(d):
    rank = 2 if d.op == "LpPool" else rank_of(d)
    x, order = ordered(d, d.values(d.int(1, 2), 2, *d.ints(rank, 3, 7)))
    arguments = {"global_pooling": 1} if d.flag(0.15) else window(d, rank, (1, 2, 3, 3))[1]
    if d.op.startswith("Average"):
        arguments["count_include_pad"] = d.maybe(0, 1)
    if d.op == "LpPool":
        x, arguments["p"] = d.smooth(*x.shape), d.maybe(1.0, 3.0)
    return call(x, order=order, **arguments)


def image(d, channels=3):
    return ordered(d, d.smooth(d.int(2, 3), channels, *d.ints(2, 2, 4)))


@draws("SpatialBN")
def spatial_bn(d):
    (x, order), is_test = image(d), d.int(0, 1)
    parameters = d.smooth(3), d.smooth(3), d.smooth(3), d.smooth(3, low=0.1)
    drawn = call(x, *parameters, order=order, is_test=is_test, epsilon=d.maybe(0.01), momentum=d.maybe(0.3))
    return (
        drawn.differentiating() if is_test else drawn.using(outputs=5, in_place=[(1, 3), (2, 4)]).within(1e-3)
    )


@draws("SpatialBN")
def spatial_bn_over_batches(d):
    (x, order), batches = image(d), d.int(2, 3)
    parameters = (
        d.smooth(3),
        d.smooth(3),
        d.smooth(3),
        d.smooth(3, low=0.1),
        d.smooth(3),
        d.smooth(3, low=50, high=90),
    )
    drawn = call(x, *parameters, order=order, is_test=0, num_batches=batches, momentum=d.maybe(0.3))
    return drawn.differentiating().using(outputs=5, in_place=[(1, 3), (2, 4), (3, 5), (4, 6)]).within(1e-3)


@draws("AffineChannel InstanceNorm GroupNorm")
def per_channel(d):
    x, order = image(d, 4)
    own = {
        "AffineChannel": {"is_learnable": d.maybe(0, 1)},
        "InstanceNorm": {"epsilon": d.maybe(0.1)},
        "GroupNorm": {"epsilon": d.maybe(0.1), "group": d.choice(1, 2, 4)},
    }
    drawn = call(x, d.smooth(4), d.smooth(4), order=order, **own[d.op])
    if d.op == "GroupNorm" and d.flag(0.3):
        drawn.attributes["is_test"] = 1
        return drawn.within(1e-3)
    return drawn.using(outputs=1 if d.op == "AffineChannel" else 3).within(1e-3)


@draws("LayerNorm C10LayerNorm_DontUseThisOpYet RMSNorm")
def layer_norm(d):
    shape = (*d.shape(1, 3), 5)
    axis = d.axis(len(shape))
    parameters = [d.smooth(*d.choice(shape[axis:], [math.prod(shape[axis:])]))] * 2
    if d.op == "RMSNorm":
        parameters = [d.smooth(*shape[axis:])] * 2
        return call(d.smooth(*shape), *parameters, axis=axis, eps=d.maybe(0.1)).using(outputs=2).within(1e-3)
    affine = d.int(0, 1)
    drawn = call(
        d.smooth(*shape), *parameters * affine, axis=axis, elementwise_affine=affine, epsilon=d.maybe(0.1)
    )
    return drawn.using(outputs=3).within(1e-3)


@draws("LRN")
def lrn(d):
    x, order = image(d, 5)
    sizes = {"size": d.choice(1, 3, 5), "alpha": d.choice(0.3, 1.0), "beta": d.choice(0.5, 0.75)}
    return call(x, order=order, bias=d.maybe(2.0), **sizes).using(outputs=2)


@draws("ChannelStats BatchMoments")
def channel_statistics(d):
    x, order = image(d)
    return call(x, order=order).using(outputs=2)


@draws("Normalize NormalizeL1")
def normalize(d):
    shape = (*d.shape(0, 2), 3)
    return call(d.smooth(*shape), axis=d.maybe(d.axis(len(shape)))).within(1e-3)


@draws("NormalizePlanarYUV")
def normalize_yuv(d):
    return call(d.smooth(2, 3, 2, 4), d.smooth(1, 3), d.smooth(1, 3, low=0.5))


@draws("PRelu")
def prelu(d):
    x, order = ordered(d, d.values(2, 3, *d.shape(0, 2)))
    return call(x, d.smooth(d.choice(1, 3)), order=order)


@draws("FC FCTransposed")
def fc(d):
    shape = d.shape(2, 4, 3)
    axis, depth = (axis := d.axis(len(shape))), math.prod(shape[axis:])
    weight = (3, depth) if d.op == "FC" else (depth, 3)
    extra = d.int(0, 1)
    return call(d.smooth(*shape), d.smooth(*(1,) * extra, *weight), d.smooth(3), axis=axis, axis_w=1 + extra)


@draws("MatMul BatchMatMul")
def matmul(d):
    (rows, inner, columns), trans_a, trans_b = d.ints(3, 1, 4), d.int(0, 1), d.int(0, 1)
    a, b = (rows, inner)[:: 1 - 2 * trans_a], (inner, columns)[:: 1 - 2 * trans_b]
    if d.op == "MatMul":
        return call(
            d.smooth(2, *a) if not trans_a else d.smooth(1, *a),
            d.smooth(*b, 1, 1),
            axis_a=2,
            axis_b=d.maybe(-3),
            trans_a=trans_a,
            trans_b=trans_b,
        )
    batch, broadcast = d.shape(0, 2, 2), d.int(0, 1)
    a, b = (*batch, *a), (*(d.broadcastable(batch) if broadcast else batch), *b)
    if broadcast and d.flag(0.3):
        # Caffe2 gave a transposed matrix times a vector the wrong size, unless it was square.
        square = (*batch, inner, inner) if trans_a else a
        a, b = d.choice(((inner,), b), (square, (inner,)), ((inner,), (inner,)))
    return call(d.smooth(*a), d.smooth(*b), trans_a=trans_a, trans_b=trans_b, broadcast=broadcast)


@draws("ConcatBatchMatMulBatchGatherOp")
def interaction(d):
    return call(indices(d, 9, 4, dtype="int32"), *(d.smooth(2, 4) for _ in range(3)))


@draws("ElementwiseLinear")
def elementwise_linear(d):
    shape = d.shape(2, 3)
    axis = d.int(1, len(shape) - 1)
    return call(d.smooth(*shape), *(d.smooth(math.prod(shape[axis:])) for _ in "wb"), axis=axis)


@draws("RowMul SquareRootDivide")
def by_row(d):
    shape = d.shape()
    return call(d.smooth(*shape), d.whole(shape[0], low=0, high=4, dtype="float32"))


@draws("TT")
def tensor_train(d):
    ins, outs, ranks = d.ints(2, 1, 3), d.ints(2, 1, 3), (1, d.int(1, 3), 1)
    cores = d.smooth(sum(ins[i] * outs[i] * ranks[i] * ranks[i + 1] for i in range(2)))
    x, bias = d.smooth(3, math.prod(ins)), d.smooth(math.prod(outs))
    return call(x, bias, cores, inp_sizes=ins, out_sizes=outs, tt_ranks=ranks)


@draws("DotProduct CosineSimilarity SquaredL2Distance L1Distance")
def distance(d):
    shape = d.shape(1, 3)
    make = d.smooth if d.op == "CosineSimilarity" else d.values
    return call(make(*shape), make(*shape)).within(1e-3)


@draws("DotProductWithPadding")
def padded_dot(d):
    widths = d.choice((2, 4), (6, 3), (3, 3))
    return call(*(d.smooth(3, width) for width in widths), pad_value=d.maybe(0.5), replicate=d.maybe(0, 1))


@draws("ResizeNearest UpsampleBilinear")
def resize(d):
    x, order = image(d) if d.op == "ResizeNearest" else (d.smooth(2, 2, 3, 4), "NCHW")
    height, width = (d.choice(0.7, 1.0, 1.3, 1.5, 2.0, 2.2, 3.0) for _ in "hw")
    if d.flag(0.3):
        return call(x, np.float32([height, width]), order=order)
    return call(x, height_scale=height, width_scale=width, order=order)


@draws("ResizeNearest3D")
def resize_3d(d):
    """Caffe2 took no other scales."""
    return call(d.smooth(1, 2, 2, 3, 2), temporal_scale=d.maybe(1.0, 2.0), height_scale=2.0, width_scale=2.0)


@draws("UpsampleNearest")
def upsample_nearest(d):
    return call(d.smooth(*d.shape(4, 4, 3)), scale=d.maybe(1, 3))


@draws("PadImage")
def pad_image(d):
    x, order = ordered(d, d.smooth(1, 2, 3, 4))
    pads = spelled(d, "pad", d.ints(4, -1, 2), "tlbr") if d.flag(0.8) else {"pad_t": 1}
    return call(x, order=order, mode=d.maybe("constant", "reflect", "edge"), value=d.maybe(1.5), **pads)


@draws("SpaceToBatch BatchToSpace")
def blocks(d):
    block, pad, top = d.int(1, 3), d.int(0, 1), d.int(0, 1)
    if d.op == "BatchToSpace":
        return call(d.smooth(2 * block**2, 2, 3, 4), block_size=block, pad=pad, pad_t=d.maybe(0, 1))
    x = d.smooth(2, 2, 3 * block - pad - top, 4 * block - 2 * pad)
    return call(x, block_size=block, pad=pad, pad_t=top)


@draws("IntegralImage")
def integral_image(d):
    return call(d.smooth(*d.shape(4, 4)))


@draws("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
def preprocess(d):
    return call(indices(d, 256, 1, 2, 3, 4, dtype="uint8"), d.smooth(3, high=100), noise_std=0.0)


@draws("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def deprocess(d):
    return call(d.smooth(1, 3, 2, 3, low=-100, high=300), d.smooth(3, high=100))


@draws("SoftmaxWithLoss")
def softmax_with_loss(d):
    rows, soft = d.choice((4,), (2, 3)), d.int(0, 1)
    labels = probabilities(d, *rows, 4) if soft else indices(d, 4, *rows, dtype="int32")
    weights = [d.values(math.prod(rows), low=0, high=d.choice(0, 2, 2))] * d.flag()
    arguments = {"scale": d.maybe(0.5), "average_by_batch_size": d.maybe(0, 1), "axis": len(rows)}
    return call(d.smooth(*rows, 4), labels, *weights, label_prob=soft, **arguments).using(outputs=2)


@draws("SpatialSoftmaxWithLoss")
def spatial_softmax_with_loss(d):
    labels = d.whole(2, 2, 3, low=-1, high=d.choice(-1, 2, 2), dtype="int32")
    weights = [d.values(2, 2, 3, low=0)] * d.flag()
    return call(d.smooth(2, 3, 2, 3), labels, *weights, scale=d.maybe(0.5)).using(outputs=2)


@draws("LabelCrossEntropy Accuracy MultiClassAccuracy")
def labelled(d):
    drawn = call(d.values(5, 4, low=0, high=1), indices(d, 4, 5, dtype="int32"))
    drawn.attributes |= {"top_k": d.int(1, 3)} if d.op == "Accuracy" else {}
    return drawn.using(outputs=1 + (d.op == "MultiClassAccuracy"))


@draws("CrossEntropy BernoulliJSD")
def two_distributions(d):
    shape = (*d.shape(int(d.op == "CrossEntropy"), 1), 3)
    return call(probabilities(d, *shape), probabilities(d, *shape))


@draws("MakeTwoClass Perplexity")
def one_distribution(d):
    return call(probabilities(d, 5))


@draws("SigmoidCrossEntropyWithLogits WeightedSigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(d):
    shape = d.shape(1, 3)
    logits, targets = d.values(*shape), d.values(*shape, low=0, high=1)
    if d.op.startswith("Weighted"):
        return call(logits, targets, d.values(*shape, low=0))
    return call(logits, targets, **d.choice({}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1}))


@draws("MarginRankingCriterion CosineEmbeddingCriterion")
def margins(d):
    scores = [d.values(8, low=-1, high=1) for _ in range(1 + d.op.startswith("Margin"))]
    return call(*scores, indices(d, 2, 8, dtype="int32") * 2 - 1, margin=d.maybe(0.5))


@draws("PairWiseLoss")
def pair_wise_loss(d):
    counts, total = lengths(d, 1)
    return call(d.smooth(total, 1), indices(d, 3, total, 1, dtype="float32"), *[counts] * d.flag())
