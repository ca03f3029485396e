"""Training nets load as their forward part."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opregistry
from opregistry.formats.caffe2.netdef import read_net
from support.netdefs import floats, load, net, op

UNSCORED = Path(__file__).parents[3] / "shared/corpus/caffe2/unscored"

WEIGHTS = {
    "bn_s": floats(3),
    "bn_b": floats(3, seed=1),
    "bn_rm": floats(3, seed=2),
    "bn_riv": np.ones(3, "f"),
}
WEIGHTS |= {"fc_w": floats(5, 12), "fc_b": floats(5)}
FEEDS = {"data": floats(4, 3, 2, 2), "label": np.int32([0, 4, 2, 2])}
TRAINING = net(
    op("DequeueBlobs", "queue", "data label"),
    op("SpatialBN", "data bn_s bn_b bn_rm bn_riv", "bn bn_rm bn_riv mean inv_std", is_test=0, momentum=0.8),
    op("FC", "bn fc_w fc_b", "scores"),
    op("SoftmaxWithLoss", "scores label", "softmax loss", scale=0.5),
    op("ConstantFill", "loss", "loss_autogen_grad", value=1.0),
    op("Accuracy", "softmax label", "accuracy"),
    op("SoftmaxWithLossGradient", "scores label softmax loss_autogen_grad", "scores", is_gradient_op=True),
    op("FCGradient", "bn fc_w scores", "fc_w_grad fc_b_grad bn_grad"),
    op("Iter", "step", "step"),
    op("LearningRate", "step", "lr"),
    op("WeightedSum", "fc_w one fc_w_grad lr", "fc_w"),
)


def test_a_step_gives_the_loss_the_gradients_and_the_statistics(tmp_path, device):
    # A checkpoint of the whole workspace holds the last batch too.
    model = load(tmp_path, TRAINING, weights=WEIGHTS | {"label": np.int32([1, 1, 1, 1])})
    assert (model.input_names, model.output_names) == (["data", "label"], ["loss"])
    module = model.to_torch(FEEDS, losses=True).train().to(device)
    loss = module(*(torch.tensor(each, device=device) for each in FEEDS.values()))
    loss.backward()

    own = {
        name: torch.tensor(each, requires_grad=not name.startswith("bn_r")) for name, each in WEIGHTS.items()
    }
    x = F.batch_norm(
        torch.tensor(FEEDS["data"]), own["bn_rm"], own["bn_riv"], own["bn_s"], own["bn_b"], True, 0.2
    )
    expected = (
        F.cross_entropy(F.linear(x.flatten(1), own["fc_w"], own["fc_b"]), torch.tensor(FEEDS["label"]).long())
        / 2
    )
    expected.backward()
    torch.testing.assert_close(loss.cpu(), expected)
    torch.testing.assert_close(torch.tensor(model.run(FEEDS)[0]), expected)
    for name in ("bn_s", "fc_w"):
        torch.testing.assert_close(module.get_parameter(name).grad.cpu(), own[name].grad)
    torch.testing.assert_close(module.bn.running_var.cpu(), own["bn_riv"])


def test_a_prediction_needs_no_labels_and_no_gradient_overwrites_it(tmp_path):
    model = load(tmp_path, TRAINING, weights=WEIGHTS, outputs=["scores", "softmax"])
    scores, softmax = model.run({"data": FEEDS["data"]})
    np.testing.assert_allclose(softmax, torch.tensor(scores).softmax(1), atol=1e-6)


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_devices_share_the_parameters_that_the_first_one_saved(tmp_path, kind):
    """The memory optimiser has renamed the gradients. The fill of zeros starts no backward pass."""
    scopes, ops = [f"{kind}_{device}/" for device in (0, 1)], []
    for at in scopes:
        ops += [op("FC", f"{at}x {at}fc_w {at}fc_b", f"{at}y"), op("SumElements", f"{at}y", f"{at}loss")]
    for at in scopes:
        ops += [
            op("ConstantFill", f"{at}loss", f"{at}__m0_shared", value=1.0),
            op("ConstantFill", f"{at}x", f"{at}x_grad", value=0.0),
            op("SumElementsGradient", f"{at}y {at}__m0_shared", f"{at}__m1_shared"),
        ]
    model = load(tmp_path, net(*ops), weights={scopes[0] + name: WEIGHTS[name] for name in ("fc_w", "fc_b")})
    assert model.output_names == [f"{at}loss" for at in scopes]
    module = model.to_torch({f"{at}x": floats(2, 12) for at in scopes}, losses=True)
    sum(module(torch.ones(2, 12), torch.ones(3, 12))).backward()
    assert [each.grad.unique().tolist() for each in module.parameters()] == [[5], [5]]


def narrow_weights(file):
    """Random weights that make every layer of a RetinaNet 4 wide, with one anchor."""
    weights = {}
    for layer in read_net(file).ops:
        if layer.type == "Conv":
            filters = 81 if "cls_pred" in layer.inputs[1] else 4
            depth = 3 if layer.inputs[0].endswith("data") else 4
            weights[layer.inputs[1]] = floats(filters, depth, *[layer.arguments["kernel"]] * 2) / 5
            weights |= {name: floats(filters) for name in layer.inputs[2:]}
        elif layer.type == "AffineChannel":
            weights |= {name: floats(4) / 2 for name in layer.inputs[1:]}
    return weights


@pytest.mark.skipif(not UNSCORED.exists(), reason="needs the corpus")
def test_detectrons_retinanet_backpropagates_its_focal_losses(device):
    file = UNSCORED / "retinanet_softmax_focal_train/predict_net.pbtxt"
    model = opregistry.load(file, narrow_weights(file))
    feeds = {"gpu_0/data": floats(1, 3, 128, 128), "gpu_0/retnet_fg_num": np.float32([5])}
    for level in range(3, 8):
        labels = np.random.default_rng(level).integers(-1, 81, (1, 1, 128 >> level, 128 >> level), np.int32)
        feeds[f"gpu_0/retnet_cls_labels_fpn{level}"] = labels
        feeds[f"gpu_0/retnet_roi_bbox_targets_fpn{level}"] = floats(1, 4)
        feeds[f"gpu_0/retnet_roi_fg_bbox_locs_fpn{level}"] = np.zeros((1, 4), "f")
    module = model.to_torch(losses=True).train().to(device)
    losses = module(*(torch.tensor(feeds[name], device=device) for name in model.input_names))
    np.testing.assert_allclose([each.item() for each in losses], np.ravel(model.run(feeds)), rtol=1e-3)
    sum(loss for name, loss in zip(model.output_names, losses, strict=True) if "/fl_" in name).backward()
    assert module.get_parameter("gpu_0/retnet_cls_pred_fpn3_w").grad.abs().sum() > 0
    assert module.get_parameter("gpu_0/res3_0_branch2a_w").grad.abs().sum() > 0
    assert module.get_parameter("gpu_0/conv1_w").grad is None
