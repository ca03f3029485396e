"""Operators that no CPU build of Paddle computes, against their formulas in PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import opregistry
from differential.paddle.unrecorded import BY_FORMULA, respelled


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def call(name, *inputs, **attributes):
    """The results of an operator, which must be those of its ProgramDesc spelling too."""
    results = opregistry.lookup(name)(*inputs, **attributes)
    if (twin := name.replace("paddle::", "paddle.fluid::")) != name and twin in BY_FORMULA:
        inputs, attributes = respelled(name, twin, inputs, attributes)
        np.testing.assert_equal(as_arrays(opregistry.lookup(twin)(*inputs, **attributes)), as_arrays(results))
    return results


def as_arrays(results):
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def check(name, inputs, attributes, expected, output=0):
    """On arrays, and on tensors."""
    for convert in (torch.Tensor.numpy, torch.Tensor.clone):
        operands = [None if each is None else convert(each) for each in inputs]
        got = as_arrays(call(name, *operands, **attributes))[output]
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_flash_attention_shares_heads_and_masks():
    q, k, v = normal(2, 3, 4, 5), normal(2, 3, 2, 5), normal(2, 3, 2, 5) * 2
    by_head = (each.transpose(1, 2) for each in (q, k, v))
    expected = functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
    check("paddle::flash_attn", [q, k, v], {"causal": True}, expected.transpose(1, 2))


@pytest.mark.parametrize("first", [False, True])
def test_fused_attention_and_feedforward_are_an_encoder_layer(first):
    layer, x = (
        torch.nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True, norm_first=first),
        normal(2, 3, 4),
    )
    weights = [torch.nn.init.normal_(each).detach() for each in layer.parameters()]
    qkv, qkv_bias, out, out_bias, up, up_bias, down, down_bias, *norms = weights
    rules = {"pre_layer_norm": first, "is_test": True}
    operands = x, *norms[:2], qkv.reshape(3, 2, 2, 4), qkv_bias, None, None, out.T, out_bias, *norms[:2]
    attended = call("paddle::fused_attention", *operands, dropout_rate=0, **rules)[-1]
    operands = attended, None, None, up.T, up_bias, down.T, down_bias, *norms[2:], *norms[2:]
    rules |= {"act_method": "relu", "dropout1_prob": 0, "dropout2_prob": 0}
    check("paddle::fused_feedforward", operands, rules, layer(x).detach())


def test_small_fusions():
    x, y, weight, bias = normal(2, 3, 3), normal(2, 3, 3).flip(0), normal(3, 3), normal(3)
    causal = x.masked_fill(torch.ones(3, 3).triu(1) > 0, -torch.inf)
    check("paddle::fused_softmax_mask_upper_triangle", [x], {}, causal.softmax(-1))
    check("paddle::fused_gemm_epilogue", [x, weight, bias], {"trans_y": True}, x @ weight.T + bias)
    check("paddle::batch_fc", [x, y, weight[:2]], {}, torch.baddbmm(weight[:2, None], x, y))
    check("paddle::rms_norm", [x, bias], {"normalized_shape": [3]}, functional.rms_norm(x, [3], bias, 1e-5))
    check("paddle::fast_rms_norm", [x, bias], {"epsilon": 1e-5}, functional.rms_norm(x, [3], bias, 1e-5))
    check("paddle::legacy_matmul", [x, y], {"transpose_x": True, "alpha": 0.5}, x.mT @ y / 2)
    normed = functional.layer_norm(x + y, [3], weight[0], bias)
    check("paddle::skip_layernorm", [x, y, weight[0], bias], {"epsilon": 1e-5, "begin_norm_axis": 2}, normed)


def test_small_rearrangements():
    x = normal(1, 2, 3, 4)
    for name, extremum in (("max_with_index", x.max(2)), ("min_with_index", x.min(2))):
        for output, expected in enumerate(extremum):
            check(f"paddle::{name}", [x], {"dim": 2}, expected, output)
    check("paddle.fluid::tensor_unfold", [x], {"axis": 3, "size": 2, "step": 2}, x.unfold(3, 2, 2))
    check("paddle::shape_broadcast", [torch.tensor([2, 1, 4]), torch.tensor([5, 1])], {}, [2, 5, 4])
    attributes = {"trans_axis": [0, 2, 3, 1], "flatten_axis": 1, "concat_axis": 1}
    joined = call("paddle::fusion_transpose_flatten_concat", [x, -x], **attributes)
    assert torch.equal(joined, torch.cat([each.permute(0, 2, 3, 1).flatten(1) for each in (x, -x)], 1))


def test_cudnn_lstm_takes_its_matrices_and_then_its_biases():
    layer, x, state = torch.nn.LSTM(3, 2), normal(4, 1, 3), normal(1, 1, 2)
    flat = torch.cat([each.detach().flatten() for each in layer.parameters()])
    expected = layer(x, (state, -state))[0].detach()
    check("paddle::cudnn_lstm", [x, state, -state, flat], {"hidden_size": 2, "is_test": True}, expected)


def test_margin_cross_entropy_widens_the_angle_of_the_label():
    cosines, labels = normal(3, 4).tanh(), torch.tensor([2, 0, 3])
    logits = torch.where(functional.one_hot(labels, 4) > 0, (cosines.acos() + 0.5).cos(), cosines) * 4
    expected = functional.cross_entropy(logits, labels, reduction="none")[:, None]
    check("paddle::margin_cross_entropy", [cosines, labels], {"scale": 4.0}, expected, output=1)


def test_legacy_proposals_measure_min_size_before_the_scale():
    anchors = torch.tensor([[0.0, 0, 9, 9], [0, 0, 19, 19]]).reshape(1, 1, 2, 4)
    inputs = [torch.ones(1, 2, 1, 1), torch.zeros(1, 8, 1, 1), torch.tensor([[30.0, 30, 2]]), anchors]
    limits = {"pre_nms_top_n": 5, "post_nms_top_n": 5, "nms_thresh": 0.9, "min_size": 8.0, "eta": 1.0}
    check("paddle::legacy_generate_proposals", [*inputs, torch.ones(1, 1, 2, 4)], limits, [[0, 0, 19, 19]])


def test_the_first_multiclass_nms_gives_label_score_and_box():
    boxes, scores = torch.tensor([[[0.0, 0, 2, 2], [0, 0, 2, 2.1]]]), torch.tensor([[[0.5, 0.75]]])
    limits = {"score_threshold": 0.1, "nms_top_k": 5, "keep_top_k": 5, "background_label": -1}
    check("paddle::multiclass_nms", [boxes, scores], limits, [[0, 0.75, 0, 0, 2, 2.1]])


def test_correlation_averages_the_channels_of_each_displacement():
    first, second = normal(1, 3, 4, 5), normal(1, 3, 4, 5).flip(1)
    shifted = functional.unfold(second, 3, padding=1).reshape(1, 3, 9, 4, 5)
    attributes = {"pad_size": 1, "kernel_size": 1, "max_displacement": 1, "stride1": 1, "stride2": 1}
    check("paddle::correlation", [first, second], attributes, (first[:, :, None] * shifted).mean(1))


def test_bilateral_slice_applies_the_matrix_that_it_samples():
    x, grid, guide = normal(1, 2, 4, 5), normal(1, 6, 3, 2, 2), normal(1, 4, 5).sigmoid()
    plane = functional.affine_grid(torch.eye(2, 3)[None], x.shape, align_corners=False)
    points = torch.cat([plane, guide[..., None] * 2 - 1], -1)[:, None]
    matrices = functional.grid_sample(grid, points, padding_mode="border", align_corners=False)
    expected = (matrices.reshape(1, 2, 3, 4, 5) * torch.cat([x, torch.ones(1, 1, 4, 5)], 1)).sum(2)
    check("paddle.fluid::bilateral_slice", [x, grid, guide], {"has_offset": True}, expected)


def test_unzip_pads_each_run():
    inputs = torch.arange(1.0, 4), torch.tensor([0, 2, 2, 3])
    check("paddle.fluid::unzip", inputs, {"len": 2}, [[1, 2], [0, 0], [3, 0]])


def test_the_fused_yolo_head_finds_the_boxes_of_yolo_box():
    maps, anchors = [normal(1, 7, side, side).numpy() for side in (1, 2, 4)], [20, 28]
    shared = {"anchors": anchors, "class_num": 2}
    heads = [call("paddle::yolo_box_head", each, **shared) for each in maps]
    attributes = {f"anchors{i}": anchors for i in range(3)} | {
        f"downsample_ratio{i}": 32 >> i for i in range(3)
    }

    def post(**thresholds):
        sizes = np.float32([[32, 32]]), np.float32([[0.5, 0.25]])
        return call("paddle::yolo_box_post", *heads, *sizes, class_num=2, **attributes, **thresholds)

    plain = [
        opregistry.lookup("paddle::yolo_box")(
            x, np.int32([[64, 128]]), downsample_ratio=32 >> i, conf_thresh=0.4, **shared
        )
        for i, x in enumerate(maps)
    ]
    boxes, scores = (np.concatenate(each, 1)[0] for each in zip(*plain, strict=True))
    order = [i for i in np.lexsort((-scores.max(1), scores.argmax(1))) if scores[i].any()]
    rows, counts = post(conf_thresh=0.4, nms_threshold=1.0)
    assert counts.tolist() == [len(order)]
    np.testing.assert_array_equal(rows[:, 0], scores.argmax(1)[order])
    np.testing.assert_allclose(rows[:, 2:], boxes[order], atol=1e-4)

    suppressed = post(conf_thresh=0.4, nms_threshold=0.1)[0]
    assert 0 < np.count_nonzero(suppressed[:, 1]) < len(rows) == len(suppressed)
    assert post(conf_thresh=2.0, nms_threshold=0.5)[0].tolist() == [[0] * 6]
