"""Draws valid calls of the core's kernels. Those that an oracle has come from the differential tables."""

import numpy as np

from differential.draw import TABLE, Draw, call, flat
from differential.paddle.fused_convolution import fused_convolution
from differential.regions import corners, deformable_operands
from differential.tables import load_tables
from opregistry.core import _core

_OWN = {}


def _draws(names):
    def declare(function):
        _OWN.update({name: [function] for name in names.split()})
        return function

    return declare


def _rois(d, images, count):
    return np.concatenate([d.whole(count, 1, low=0, high=images - 1, dtype="float32"), corners(d, count)], 1)


def _angles(d, count):
    return d.smooth(count, 1, low=-3, high=3)


def _normalizer(d):
    return np.float32([d.choice(0, 1, 37)])


@_draws("caffe2::DeformConv")
def _deform_conv(d):
    (image, offset, _, weight), w = deformable_operands(d)
    window = {
        "kernels": w["kernel"],
        "strides": w["stride"],
        "pads": w["pad"] * 2,
        "dilations": w["dilation"],
    }
    bias = [d.smooth(len(weight))] * d.flag()
    return call(
        image, offset, weight, *bias, **window, group=w["groups"], deformable_group=w["offset_groups"]
    )


@_draws("mmcv::MMCVDeformConv2d mmcv::MMCVModulatedDeformConv2d")
def _mmcv_deform_conv(d):
    (image, offset, mask, weight), w = deformable_operands(d)
    window = {"stride": w["stride"], "padding": w["pad"], "dilation": w["dilation"], "groups": w["groups"]}
    return call(
        image, offset, *[mask] * ("Modulated" in d.op), weight, **window, deform_groups=w["offset_groups"]
    )


@_draws("paddle.fluid::fused_conv2d")
def _fused_depthwise(d):
    return fused_convolution(d, is_depthwise=True)


@_draws("caffe2::PSRoIPool")
def _position_sensitive(d):
    side, depth = d.ints(2, 1, 3)
    image = d.values(2, depth * side * side, *d.ints(2, 3, 9))
    return call(
        image, _rois(d, 2, d.int(0, 5)), group_size=side, output_dim=depth, spatial_scale=d.maybe(0.5)
    )


@_draws("caffe2::RoIPoolF")
def _roi_pool(d):
    image, (height, width) = d.values(2, *d.ints(3, 1, 9)), d.ints(2, 1, 4)
    return call(image, _rois(d, 2, d.int(0, 5)), pooled_h=height, pooled_w=width, spatial_scale=d.maybe(0.5))


@_draws(
    "mmcv::MMCVRoiAlign mmcv::MMCVRoIAlignRotated mmcv::MMCVMultiLevelRoiAlign "
    "mmdeploy::MMCVMultiLevelRoiAlign"
)
def _roi_align(d):
    channels, count, (height, width) = d.int(1, 19), d.int(0, 5), d.ints(2, 1, 4)
    image, rois = d.smooth(2, channels, *d.ints(2, 3, 9)), _rois(d, 2, count)
    options = {"output_height": height, "output_width": width}
    options |= {"sampling_ratio": d.int(0, 2), "aligned": d.flag()}
    if "MultiLevel" in d.op:
        levels = image, d.smooth(2, channels, 3, 4)
        return call(rois, *levels, **options, featmap_strides=(2.0, 4.0), finest_scale=d.choice(3, 4))
    if "Rotated" in d.op:
        rois[:, 3:] -= rois[:, 1:3]
        return call(image, np.concatenate([rois, _angles(d, count)], 1), **options, clockwise=d.flag())
    return call(image, rois, **options, spatial_scale=d.maybe(0.5), mode=d.maybe("max"))


@_draws("mmcv::NonMaxSuppression mmcv::SoftNonMaxSuppression mmcv::NMSRotated")
def _nms(d):
    count = d.int(0, 12)
    near, sizes = d.smooth(count, 2, low=0, high=8), d.smooth(count, 2, low=2, high=9)
    scores, threshold = d.distinct(count) / 8 + 0.5, d.choice(0.1, 0.3, 0.6)
    if "Rotated" in d.op:
        boxes = np.concatenate([near, sizes, _angles(d, count)], 1)
        return call(boxes[None], scores[None, None], iou_threshold=threshold, score_threshold=0.4)
    soft = {"method": d.int(0, 2), "min_score": d.maybe(0.2)} if "Soft" in d.op else {}
    boxes = np.concatenate([near, near + sizes], 1)
    return call(boxes, scores, iou_threshold=threshold, offset=d.int(0, 1), **soft)


@_draws("caffe2::SoftmaxFocalLoss caffe2::SigmoidFocalLoss caffe2::GroupSpatialSoftmax")
def _classes_of_anchors(d):
    (batch, anchors), classes, size = d.ints(2, 1, 3), d.int(2, 21), d.ints(2, 1, 6)
    scores = d.values(batch, anchors * classes, *size)
    if "Loss" not in d.op:
        return call(scores, num_classes=classes)
    labels = d.whole(batch, anchors, *size, low=-1, high=classes - 1, dtype="int32")
    options = {"gamma": d.maybe(0.0, 0.5, 2.0), "alpha": d.maybe(0.875), "scale": d.maybe(0.5)}
    return call(scores, labels, _normalizer(d), num_classes=classes, **options)


@_draws("caffe2::SmoothL1Loss")
def _smooth_l1(d):
    shape = d.shape()
    return call(*(d.values(*shape) for _ in range(4)), beta=d.maybe(0.5), scale=d.maybe(2.0))


@_draws("caffe2::SelectSmoothL1Loss")
def _select_smooth_l1(d):
    batch, anchors, height, width = sizes = d.ints(4, 1, 3)
    places = np.argwhere(d.rng.random(sizes) < 0.4).astype(np.float32) * np.float32([1, 4, 1, 1])
    predicted = d.values(batch, 4 * anchors, height, width)
    return call(predicted, d.values(len(places), 4), places, _normalizer(d), beta=d.maybe(0.5))


@_draws("caffe2::SigmoidCrossEntropyLoss")
def _sigmoid_cross_entropy(d):
    x = d.values(*d.shape())
    return call(x, d.whole(*x.shape, low=-1, high=1, dtype="int32"), scale=d.maybe(0.5), normalize=d.flag())


@_draws("thnn::binary_cross_entropy thnn::BCECriterion_updateOutput")
def _binary_cross_entropy(d):
    shape = d.shape(largest=7)
    operands = [d.smooth(*shape, low=0.02, high=0.98) for _ in range(d.int(2, 3))]
    return call(*operands, size_average=d.flag(), reduce=d.flag())


@_draws("mxnet::Convolution")
def _depthwise(d):
    kernel, dilate, channels = d.ints(2, 1, 7), d.choice((1, 1), d.ints(2, 1, 2)), d.choice(1, 3, 8, 17, 40)
    size = [(side - 1) * gap + d.int(1, 18) for side, gap in zip(kernel, dilate, strict=True)]
    filters = channels * d.choice(1, 1, 2)
    window = {"kernel": kernel, "dilate": dilate, "stride": d.ints(2, 1, 3), "pad": d.ints(2, 0, 3)}
    operands = d.values(d.int(1, 2), channels, *size), d.smooth(filters, 1, *kernel), d.smooth(filters)
    return call(*operands, **window, num_filter=filters, num_group=channels)


@_draws("paddle::p_norm")
def _p_norm(d):
    x, order = d.values(*d.shape(most_rank=3, largest=19)), d.choice(0.0, 1.0, 1.5, 2.0, np.inf, -np.inf)
    return call(x, porder=order, axis=d.axis(x.ndim), keepdim=d.flag(), asvector=d.flag(0.2))


@_draws("paddle::kldiv_loss")
def _kldiv_loss(d):
    shape, reduction = d.shape(largest=7), d.choice("none", "sum", "mean", "batchmean")
    return call(d.values(*shape), d.values(*shape, low=0, high=1), reduction=reduction, log_target=d.flag())


@_draws("paddle::legacy_generate_proposals")
def _proposals_by_im_info(d):
    drawn = d.choice(*TABLE["paddle::generate_proposals"])(Draw("generate_proposals", d.int(0, 1 << 30)))
    drawn.inputs[2] = np.pad(drawn.inputs[2], [(0, 0), (0, 1)], constant_values=d.choice(1.0, 2.0))
    drawn.attributes.pop("pixel_offset", None)
    return drawn


@_draws("paddle::multiclass_nms")
def _multiclass_nms(d):
    batch, classes, count = d.int(1, 2), d.int(1, 3), d.int(1, 9)
    boxes = np.stack([corners(d, count) for _ in range(batch)])
    limits = {"nms_top_k": d.choice(-1, 4), "keep_top_k": d.choice(-1, 3), "normalized": d.flag()}
    scores = d.distinct(batch, classes, count)
    return call(boxes, scores, score_threshold=0.1, background_label=d.int(-1, 1), **limits)


def _tables():
    for framework in ("caffe2", "mxnet", "paddle"):
        load_tables(framework)
    names = sorted(f"{op.framework}::{op.name}" for op in _core.all_operators())
    return {name: found for name in names if (found := _OWN.get(name) or TABLE.get(name))}


# From the qualified name of a kernel to the functions that draw a call of it.
DRAWS = _tables()


def drawn_call(name, seed):
    d = Draw(name.partition("::")[2], seed)
    drawn = d.choice(*DRAWS[name])(d)
    drawn.inputs = [None if each is None else np.asarray(each, order="C") for each in flat(drawn.inputs)]
    drawn.op = name
    return drawn


def kernel_of(name):
    return _core.find_operator(*name.split("::"))
