"""Coverage of MXNet's registry, refusals, and the operators that MXNet 1.9.1 cannot run on a CPU."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import opregistry

X = np.linspace(-2, 3, 24, dtype=np.float32).reshape(2, 3, 4)
IMAGE = X[None]


def mxnet(name):
    return opregistry.lookup(f"mxnet::{name}")


def test_every_operator_is_supported_or_says_why_not():
    assert [op.name for op in opregistry.list_operators("mxnet") if op.support == "not supported"] == []


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "cause"),
    [
        ("_arange", [], {"start": 1, "infer_range": True}, "needs a symbol"),
        ("_image_random_crop", [X], {"width": 2, "height": 2}, "random numbers"),
        ("_npi_repeats", [X], {"repeats": (2, 0, 1), "axis": 1}, "axis is 0"),
        ("_npx_foreach", [X], {}, "without the attributes"),
        ("Custom", [X, X, X], {"op_type": "mine"}, "op_type"),
        ("Pooling", [IMAGE], {"kernel": (0, 1)}, "positive"),
        ("Pooling", [IMAGE], {"kernel": (2, 2), "pool_type": "lp"}, "p_value"),
        ("Reshape", [X], {"shape": (-1, -1)}, "twice"),
        ("Reshape", [X], {"shape": (0, 0, -3)}, "more axes"),
        ("transpose", [X], {"axes": (0, 0, 1)}, "order"),
        ("_zeros", [], {"shape": (1 << 20, 1 << 20)}, "too large"),
        ("slice_like", [X, np.zeros((3, 3, 4), np.float32)], {}, "slice_like"),
        (
            "Deconvolution",
            [IMAGE, np.ones((2, 1, 2, 2), np.float32)],
            {"kernel": (2, 2), "num_filter": 1, "stride": (2, 2), "dilate": (2, 2)},
            "CPU and GPU",
        ),
    ],
)
def test_refusals(name, inputs, attributes, cause):
    with pytest.raises(opregistry.Error, match=cause):
        mxnet(name)(*inputs, **attributes)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_dropout_that_is_always_on(convert):
    result = np.asarray(
        mxnet("Dropout")(convert(np.ones((4000, 2), np.float32)), p=0.75, mode="always", axes=(1,))
    )
    assert set(result.flat) == {0, 4} and (result[:, 0] == result[:, 1]).all()
    assert 0.2 < np.mean(result > 0) < 0.3


def test_fourier_transforms():
    spectrum = mxnet("_contrib_fft")(X[0])
    np.testing.assert_allclose(spectrum.view(np.complex64), np.fft.fft(X[0]), atol=1e-5)
    np.testing.assert_allclose(mxnet("_contrib_ifft")(spectrum), X[0] * 4, atol=1e-5)


def test_count_sketch():
    sketch = mxnet("_contrib_count_sketch")(
        *map(np.float32, ([[1, 2, 4]], [[1, 0, 1]], [[1, 1, -1]])), out_dim=2
    )
    assert sketch.tolist() == [[2, -3]]


@pytest.mark.parametrize("bounds", [{}, {"lstm_state_clip_min": -99.0, "lstm_state_clip_max": 99.0}])
def test_an_lstm_with_lengths_equals_a_packed_one(bounds):
    lstm, lengths = torch.nn.LSTM(4, 2, bidirectional=True), [2, 1, 2]
    stored = sorted(lstm.named_parameters(), key=lambda pair: pair[0].startswith("bias"))
    flat = np.concatenate([each.detach().numpy().ravel() for _, each in stored])
    packed, states = lstm(
        torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(X), lengths, enforce_sorted=False)
    )
    zeros, options = np.zeros((2, 3, 2), np.float32), {"bidirectional": True, "state_outputs": True, **bounds}
    results = mxnet("RNN")(
        X,
        flat,
        zeros,
        zeros,
        np.int32(lengths),
        mode="lstm",
        state_size=2,
        num_layers=1,
        use_sequence_length=True,
        **options,
    )
    for got, want in zip(results, (torch.nn.utils.rnn.pad_packed_sequence(packed)[0], *states), strict=True):
        np.testing.assert_allclose(got, want.detach(), atol=1e-6)


MASK, Y = X > -1.9, X[::-1] * 0.7 + 0.1

OF_VERSION_2 = [
    ("Activation", [X], {"act_type": "mish"}, functional.mish),
    ("Activation", [X], {"act_type": "log_sigmoid"}, functional.logsigmoid),
    ("LeakyReLU", [X], {"act_type": "gelu_tanh"}, lambda x: functional.gelu(x, approximate="tanh")),
    ("GroupNorm", [X, X[0, :, 0], X[1, :, 0]], {}, lambda x, w, b: functional.group_norm(x, 1, w, b)),
    ("masked_softmax", [X, MASK], {}, lambda x, mask: x.masked_fill(~mask, -np.inf).softmax(-1)),
    ("masked_log_softmax", [X, MASK], {}, lambda x, mask: x.masked_fill(~mask, -np.inf).log_softmax(-1)),
    ("_npi_floor_divide", [X, Y], {}, torch.floor_divide),
    ("_npi_fmod", [X, Y], {}, torch.fmod),
    ("_npi_fmax", [X, np.where(MASK, Y, np.nan)], {}, torch.fmax),
    ("_npi_gcd", [np.int32([12, -9, 0]), np.int32([18, 6, 5])], {}, torch.gcd),
    ("_npi_logical_xor", [X, MASK], {}, torch.logical_xor),
    ("_npi_triu", [X], {"k": 1}, lambda x: x.triu(1)),
    ("_npi_repeats", [X], {"repeats": (2, 0), "axis": 0}, lambda x: x[[0, 0]]),
    ("_npi_concatenate", [X, Y], {"dim": None}, lambda x, y: torch.cat([x.ravel(), y.ravel()])),
]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "reference"), OF_VERSION_2, ids=[case[0] for case in OF_VERSION_2]
)
def test_forms_of_version_2(name, inputs, attributes, reference):
    expected = reference(*(torch.tensor(each.copy()) for each in inputs))
    np.testing.assert_allclose(mxnet(name)(*inputs, **attributes), expected, rtol=1e-5, atol=1e-5)


def test_assignment_through_a_mask():
    expected, mask = X.copy(), np.array([True, False, True])
    expected[:, mask] = Y[:, :2]
    np.testing.assert_array_equal(
        mxnet("_npi_boolean_mask_assign_tensor")(X, mask, Y[:, :2], start_axis=1), expected
    )
    expected[:, mask] = 7
    np.testing.assert_array_equal(
        mxnet("_npi_boolean_mask_assign_scalar")(X, mask, value=7, start_axis=1), expected
    )


def test_log2_of_a_power_of_two_is_whole():
    assert mxnet("log2")(np.float32(2.0 ** np.arange(-30, 30))).tolist() == list(range(-30, 30))


@pytest.mark.parametrize(("begin", "end"), [(-5, None), (-99, -99), (3, 2**31 - 1), (-4, None), (9, -9)])
def test_a_backward_slice_is_pythons(begin, end):
    assert np.array_equal(
        mxnet("slice")(X[0, 0], begin=(begin,), end=(end,), step=(-1,)), X[0, 0, begin:end:-1]
    )
