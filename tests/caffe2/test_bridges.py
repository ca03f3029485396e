"""The operators that handed their work to cuDNN or to PyTorch."""

import numpy as np
import pytest
import torch

import opregistry
from opregistry.errors import UnsupportedError
from support.netdefs import fills, floats, load, net, op

LAYERS = {"hidden_size": 2, "num_layers": 2, "bidirectional": 1, "input_mode": "linear", "dropout": 1.0}


def packed(layer):
    """cuDNN's order: each cell's two matrices, and then each cell's two biases."""
    parts = [each for span in (slice(2), slice(2, 4)) for cell in layer.all_weights for each in cell[span]]
    return np.concatenate([each.detach().numpy().ravel() for each in parts])


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_recurrent_is_pytorchs_layer(tmp_path, mode):
    layer = getattr(torch.nn, mode.upper())(3, 2, 2, bidirectional=True)
    recurrent = op("Recurrent", "x h c w", "y hy cy scratch states", rnn_mode=mode, seed=1, **LAYERS)
    model = load(tmp_path, net(recurrent, outputs="y hy cy scratch states"), fills(w=packed(layer)))
    feeds = {"x": floats(5, 2, 3), "h": floats(4, 2, 2), "c": floats(4, 2, 2, seed=1)}
    x, hidden, cell = map(torch.tensor, feeds.values())
    y, last = layer(x, (hidden, cell) if mode == "lstm" else hidden)
    for got, want in zip(model.run(feeds), [y, *(last if mode == "lstm" else [last])], strict=False):
        np.testing.assert_allclose(got, want.detach(), atol=1e-6)


@pytest.mark.parametrize("cell", [1, 3])
@pytest.mark.parametrize(
    ("input_type", "param_type", "tensor", "gate"),
    [("input", "cell_w", 0, 2), ("recurrent", "forget_gate_w", 1, 1), ("recurrent", "output_gate_b", 3, 3)],
)
def test_one_gates_parameters(cell, input_type, param_type, tensor, gate):
    layer, x = torch.nn.LSTM(3, 2, 2, bidirectional=True), floats(1, 1, 3)
    part = LAYERS | {"rnn_mode": "lstm", "layer": cell, "input_type": input_type, "param_type": param_type}
    before, rows = packed(layer), layer.all_weights[cell][tensor].detach().chunk(4)[gate]
    got = opregistry.lookup("caffe2::RecurrentParamGet")(x, before, **part)
    np.testing.assert_array_equal(got, rows.reshape(1, 2, -1))
    rows += 1
    np.testing.assert_array_equal(
        opregistry.lookup("caffe2::RecurrentParamSet")(x, before, got + 1, **part), packed(layer)
    )


def test_aten_in_a_net(tmp_path):
    x = floats(2, 3)
    [y] = load(tmp_path, net(op("ATen", "x", "y", operator="cumsum", dim=1), outputs="y")).run({"x": x})
    np.testing.assert_allclose(y, x.cumsum(1), atol=1e-6)
    for arguments, cause in [
        ({"operator": "lu_solve"}, "operator=lu_solve"),
        ({"operator": "cumsum", "dim": 0, "keepdim": 1}, "keepdim"),
    ]:
        with pytest.raises(UnsupportedError, match=cause):
            load(tmp_path, net(op("ATen", "x", "y", **arguments), outputs="y")).run({"x": x})
