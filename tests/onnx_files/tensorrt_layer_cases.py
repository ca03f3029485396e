"""TensorRT's plugins for text, points and single layers, with model-labelled references."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from onnx import numpy_helper

from onnx_files.tensorrt_cases import filled, sigmoid, uniform
from support.onnx_files import normal

T = torch.tensor


def bert_cases():
    def wide(x):
        return np.asarray(x)[..., None, None]

    def normalised(x):
        return wide(F.layer_norm(T(x), [6], T(gamma), T(beta), 0))

    gamma, beta, bias = normal(3, 6)
    x, skip, words, kinds, places = (
        normal(4, 2, 6),
        normal(8, 6).reshape(4, 2, 6),
        normal(9, 6),
        normal(2, 6),
        normal(5, 6),
    )
    ids, mask = np.int32([[8, 1], [0, 3], [2, 2], [5, 7]]), np.int32([[1, 1], [1, 1], [1, 0], [1, 1]])
    tables = {"word_embeddings": words, "token_type_embeddings": kinds, "position_embeddings": places}
    tables |= {"layernorm_gamma": gamma, "layernorm_beta": beta}
    given = {f"bert_embeddings_{name}": numpy_helper.from_array(each) for name, each in tables.items()}
    expected = [normalised(words[ids] + kinds[ids % 2] + places[:4, None]), np.int32([[4], [2]])]
    yield "CustomEmbLayerNormPluginDynamic", [ids, ids % 2, mask], given, expected

    given = {"ld": 6, "type_id": 0, "gamma": gamma.tolist(), "beta": beta.tolist(), "bias": bias.tolist()}
    yield "CustomSkipLayerNormPluginDynamic", [wide(x), wide(skip)], given, normalised(x + skip + bias)
    expected = wide(F.gelu(T(x + bias), approximate="tanh"))
    yield "CustomGeluPluginDynamic", [wide(x)], {"type_id": 0, "bias": bias.tolist()}, expected
    given = {"out_dims": 5, "type_id": 0, "W": numpy_helper.from_array(places.T.copy())}
    yield "CustomFCPluginDynamic", [wide(x)], given, wide(x @ places.T)

    qkv, lengths = normal(4, 2, 18), np.int32([[4], [2]])
    heads = T(qkv).reshape(4, 2, 2, 3, 3).permute(3, 1, 2, 0, 4)
    context = F.scaled_dot_product_attention(*heads, T(np.arange(4) < lengths)[:, None, None])
    given = {"hidden_size": 6, "num_heads": 2, "has_mask": 1, "type_id": 0, "plugin_version": "1"}
    yield (
        "CustomQKVToContextPluginDynamic",
        [wide(qkv), lengths],
        given,
        wide(context.permute(2, 0, 1, 3).flatten(2)),
    )

    content, (forth, back) = normal(2, 12, 12), normal(2, 2, 12, 12)
    expected = content.copy()
    for j, k in np.ndindex(12, 12):
        far = abs(j - k) > 3 and math.ceil(math.log(abs(j - k) / 3) / math.log(11 / 3) * 2 - 1e-6) + 3
        index = min(max((far * np.sign(j - k) if far else j - k) + 6, 0), 11)
        expected[:, j, k] += forth[:, j, index] + back[:, k, index]
    yield "DisentangledAttention_TRT", [content, forth, back], {"span": 6, "factor": 0.5}, expected / 2


def point_cases():
    points, counts = (
        uniform(2, 30, 4) * np.float32([3.4, 2, 1.2, 1]) - np.float32([1, 0, 0, 0]),
        np.int32([30, 5]),
    )
    features, coordinates, found = np.zeros((2, 5, 3, 10), np.float32), np.zeros((2, 5, 4), np.int32), []
    for n in (0, 1):
        pillars = {}
        for point in points[n, : counts[n]]:
            if point[0] < 2 and point[2] < 1:
                pillars.setdefault((int(point[1]), int(point[0] + 1)), []).append(point)
        for place, (y, x) in enumerate(sorted(pillars)[:5]):
            own = np.array(pillars[y, x][:3])
            offsets = own[:, :3] - own[:, :3].mean(0), own[:, :3] - [x - 0.5, y + 0.5, 0.5]
            features[n, place, : len(own)], coordinates[n, place] = np.hstack([own, *offsets]), (0, 0, y, x)
        found.append(min(len(pillars), 5))
    extent = {"point_cloud_range": [-1.0, 0.0, 0.0, 2.0, 2.0, 1.0]}
    given = {
        **extent,
        "max_num_points_per_voxel": 3,
        "max_voxels": 5,
        "voxel_feature_num": 10,
        "voxel_size": [1.0] * 3,
    }
    yield "VoxelGeneratorPlugin", [points, counts], given, [features, coordinates, np.int32(found)]

    rows, canvas = normal(3, 4), np.zeros((1, 4, 2, 3), np.float32)
    canvas[0, :, 1, 2], canvas[0, :, 0, 1] = rows[:2]
    inputs = [rows, np.int32([[0, 0, 1, 2], [0, 0, 0, 1], [0, 0, 9, 9]]), np.int32([2])]
    yield "PPScatterPlugin", inputs, {"dense_shape": [2, 3]}, canvas

    logits, deltas, directions = (
        normal(2, 2, 3, 4, 2),
        normal(2, 2, 3, 4, 7),
        normal(2, 2, 3, 8).reshape(2, 2, 3, 4, 2),
    )
    anchors, tables = uniform(4, 4) + 1, [[], []]
    for n, y, x, a in np.ndindex(2, 2, 3, 4):
        delta, (*size, turn), score = deltas[n, y, x, a], anchors[a], sigmoid(logits[n, y, x, a].max())
        centre = delta[:2] * math.hypot(*size[:2]) + [x * 1.5 - 1, y * 2]
        height = (delta[2] + 0.5) * size[2] + (-1, 0.5)[a // 2]
        yaw = (delta[6] + turn - 0.7) % math.pi + 0.7 + math.pi * directions[n, y, x, a].argmax()
        if score >= 0.6:
            tables[n].append(
                (*centre, height, *np.exp(delta[3:6]) * size, yaw, logits[n, y, x, a].argmax(), score)
            )
    given = {
        **extent,
        "anchors": anchors.ravel().tolist(),
        "anchor_bottom_height": [-1.0, 0.5],
        "dir_offset": 0.7,
    }
    given |= {"dir_limit_offset": 0.0, "num_dir_bins": 2, "score_thresh": 0.6}
    expected = [np.stack([filled(rows, 24, [0] * 9) for rows in tables]), np.int32(list(map(len, tables)))]
    yield (
        "DecodeBbox3DPlugin",
        [x.reshape(2, 2, 3, -1) for x in (logits, deltas, directions)],
        given,
        expected,
    )


def layer_cases():
    x = normal(2, 14, 3, 4)
    anchors = T(x).reshape(2, 2, 7, 3, 4).clone()
    anchors[:, :, [0, 1, 4]], anchors[:, :, 5:] = (
        anchors[:, :, [0, 1, 4]].sigmoid(),
        anchors[:, :, 5:].softmax(2),
    )
    yield "Region_TRT", [x], {"num": 2, "coords": 4, "classes": 2}, anchors.reshape(x.shape)
    ramps = np.float32([[n // 4 * 2 / 3 - 1 for n in range(12)], [(n + 12) % 3 - 1 for n in range(12)]])
    yield "CoordConvAC", [x], {}, np.hstack([x, np.stack([ramps.reshape(2, 3, 4)] * 2)])
    yield "BatchTilePlugin_TRT", [x, [x[:1] * 2]], {}, x[[0, 0]] * 2

    spread, scale = normal(3, 40) ** 7, [np.float32([0.5, 2, 0.01])]
    steps = T(spread / scale[0][:, None]).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    yield "TRT_FP8QuantizeLinear", [spread, scale], {"axis": 0}, steps
    yield "TRT_FP8DequantizeLinear", [steps.numpy(), [np.float32(0.5)]], {}, steps / 2


def bevformer_cases():
    x, grid = normal(2, 3, 4, 6), normal(2, 2, 3, 5) * 8
    expected = F.grid_sample(
        T(x), T(grid).permute(0, 2, 3, 1) / 10, padding_mode="border", align_corners=True
    )
    yield (
        "GridSampler2DTRT",
        [x, grid],
        {"interpolation_mode": 0, "padding_mode": 1, "align_corners": 1},
        expected,
    )

    square = normal(3, 5, 5)
    inputs = [square, np.float32([90]), [np.float32([2.5, 2.5])]]
    yield "RotateTRT2", inputs, {"interpolation": 1}, np.rot90(square, 1, (1, 2))
    yield "InverseTRT", [square], {}, np.linalg.inv(square)
    yield (
        "QKVTRT",
        [square, -square, square],
        {},
        F.scaled_dot_product_attention(T(square), -T(square), T(square)),
    )
    weight = normal(2, 3, 1, 1)
    given = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1, "deform_groups": 1}
    inputs = [x, np.zeros((2, 2, 4, 6), np.float32), x[:, :1], [weight]]
    yield "ModulatedDeformableConv2dTRT", inputs, given, F.conv2d(T(x * x[:, :1]), T(weight))

    value, points, offsets, logits = (
        normal(1, 8, 2, 3),
        uniform(1, 5, 1, 4),
        normal(1, 5, 2, 16),
        normal(1, 5, 2, 8),
    )
    expected, weights = torch.zeros(1, 5, 2, 3), T(logits).softmax(-1).reshape(5, 2, 2, 4)
    for query, head, level, point in np.ndindex(5, 2, 2, 4):
        image = T(value[0, 6 * level :, head][:6]).T.reshape(1, 3, *[(2, 3), (1, 2)][level])
        move = offsets.reshape(5, 2, 2, 4, 2)[query, head, level, point] / image.shape[:1:-1]
        at = T(np.float32(points.reshape(5, 2, 2)[query, point % 2] + move) * 2 - 1).reshape(1, 1, 1, 2)
        expected[0, query, head] += (
            F.grid_sample(image, at, align_corners=False).ravel() * weights[query, head, level, point]
        )
    yield (
        "MultiScaleDeformableAttnTRT",
        [value, [np.int32([[2, 3], [1, 2]])], points, offsets, logits],
        {},
        expected,
    )


CASES = [*bert_cases(), *point_cases(), *layer_cases(), *bevformer_cases()]
