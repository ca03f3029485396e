"""The layers of the domain org.openvinotoolkit."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten import norms
from opregistry.formats.onnx.lowerings.mmcv_regions import by_level
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.graph import Builder, Framework, Ints, Value
from opregistry.recipes import boxes, ranking
from opregistry.recipes.deformable import deformable_conv
from opregistry.recipes.regions import Regions, align, filled_unless

# NNCF writes these, and OpenVINO does not read them. At 0 they ask for nothing.
_UNREAD = ("step_h", "step_w", "img_size", "img_h", "img_w")
OPENVINO = Origin(
    Framework("openvino", idle=lambda name, value: name in _UNREAD and value == 0),
    "OpenVINO's src/frontends/onnx/frontend/src/op/org.openvinotoolkit/",
)


@OPENVINO.op("Normalize", "normalize.cpp", onnx="ReduceSum, Sqrt, Div", torch="torch.nn.functional.normalize")
def normalize(
    g: Builder,
    data: Value,
    weights: Value,
    *,
    eps: float = 0.0,
    across_spatial: bool = False,
    channel_shared: bool = False,
) -> Value:
    """eps goes under the root."""
    squares = g.sum(data * data, range(1, data.rank if across_spatial else 2), keepdims=True)
    scale = weights if channel_shared else g.along(g.reshape(weights, [-1]), 1, data.rank)
    return data / g.Sqrt(squares + eps) * scale


@OPENVINO.op(
    "GroupNorm ExperimentalDetectronGroupNorm",
    "group_norm.cpp",
    onnx="InstanceNormalization",
    torch="torch.nn.GroupNorm",
)
def group_norm(
    g: Builder, data: Value, scale: Value, bias: Value, *, num_groups: int, eps: float = 1e-6
) -> Value:
    return norms.group_norm(
        g, data, g.reshape(scale, [-1]), g.reshape(bias, [-1]), num_groups=num_groups, eps=eps
    )


@OPENVINO.op("Swish", "swish.cpp", onnx="Sigmoid, Mul", torch="torch.nn.functional.silu")
def swish(g: Builder, data: Value, beta: Value | None) -> Value:
    return data * g.Sigmoid(data if beta is None else data * g.reshape(beta, []))


@OPENVINO.op(
    "DeformableConv2D",
    "deformable_conv_2d.cpp",
    onnx="Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
    ignore=["kernel_shape"],
)
def deformable_convolution(
    g: Builder,
    data: Value,
    offsets: Value,
    filters: Value,
    mask: Value | None,
    *,
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
    group: int = 1,
    groups: Literal[1] = 1,
    deformable_groups: int = 1,
) -> Value:
    """Unlike mmcv's, a sample before the first pixel is 0, and the last pixel reaches one pixel further.
    mmdeploy writes `groups`, which OpenVINO does not read, so that must be 1."""
    window = {"strides": strides, "pads": pads[:2], "dilations": dilations}
    return deformable_conv(
        g,
        data,
        offsets,
        mask,
        filters,
        None,
        groups=group,
        offset_groups=deformable_groups,
        border="clamped",
        **window,
        pads_both_ends=False,
    )


@OPENVINO.op(
    "ExperimentalDetectronROIFeatureExtractor",
    "experimental_detectron/roi_feature_extractor.cpp",
    onnx="RoiAlign for each level",
    torch="torchvision.ops.MultiScaleRoIAlign",
    outputs=["features", "rois"],
    ignore=["image_id", "distribute_rois_between_levels", "preserve_rois_order"],
)
def roi_feature_extractor(
    g: Builder,
    rois: Value,
    *feats: Value,
    output_size: int = 7,
    sampling_ratio: int = 2,
    pyramid_scales: Ints = (4, 8, 16, 32, 64),
    aligned: bool = False,
) -> list[Value]:
    """A box of side 224 goes to the third level, and one with no area gives zeros. A side counts as at least
    one pixel of its level, even when aligned."""
    regions = Regions.indexed(g, feats[0], rois, (output_size, output_size), 1)
    near, far = boxes.pairs(g, regions.boxes)
    area = g.reduce("ReduceProd", far - near, [1])

    def pool(features: Value, own: Regions) -> Value:
        first, last = boxes.pairs(g, own.boxes * own.scale - 0.5 * aligned)
        return align(
            g, features, replace(own, boxes=g.concat([first, last], 1), scale=1), sampling_ratio, False
        )

    size = (g.Sqrt(g.Max(area, 0)) / 224 + 1e-6) * 4
    return [
        filled_unless(g, area > 0, by_level(g, regions, size, feats, pyramid_scales[: len(feats)], pool), 0),
        rois,
    ]


@OPENVINO.op(
    "ExperimentalDetectronPriorGridGenerator",
    "experimental_detectron/prior_grid_generator.cpp",
    onnx="Range, Add",
    torch="torch.meshgrid",
)
def prior_grid(
    g: Builder,
    priors: Value,
    feature_map: Value,
    image: Value,
    *,
    flatten: bool = True,
    h: int = 0,
    w: int = 0,
    stride_x: float = 0.0,
    stride_y: float = 0.0,
) -> Value:
    """The priors move to the centre of each cell. A stride of 0 is the image's size over the map's."""
    if (h or w) and (h or feature_map.shape[2], w or feature_map.shape[3]) != feature_map.shape[2:]:
        raise UnsupportedError("attributes h and w must be 0 or the map's own sizes")
    given = g.const([stride_x, stride_y] * 2, priors.dtype)
    spread = boxes.map_extent(g, image, priors.dtype) / boxes.map_extent(g, feature_map, priors.dtype)
    grid = (boxes.cell_grid(g, feature_map, priors.dtype) + 0.5) * g.Where(
        g.Equal(given, 0), spread, given
    ) + priors
    return g.flatten(grid, 3) if flatten else grid


@OPENVINO.op(
    "ExperimentalDetectronTopKROIs",
    "experimental_detectron/topk_rios.cpp",
    onnx="TopK, Gather",
    torch="torch.topk",
)
def top_rois(g: Builder, rois: Value, probabilities: Value, *, max_rois: int = 1000) -> Value:
    """The result is padded with zeros."""
    _, best = ranking.top(g, probabilities, max_rois)
    return g.squeeze(ranking.padded(g, g.unsqueeze(g.Gather(rois, best), [0]), max_rois, 0), [0])
