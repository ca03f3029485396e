"""ATen nodes with complex values between them, and decompositions whose signs are free."""

import numpy as np
import pytest
import torch

import opregistry
from onnx_files.test_aten import as_file
from support.onnx_files import assert_same, check_both_ports, check_every_route, normal, parse

T = torch.tensor
X, W = normal(2, 4, 6), normal(4, 4, 2)
PAIRS = torch.view_as_real
SPECTRUM, FILTER, WINDOW = torch.fft.rfft2(T(X)), torch.view_as_complex(T(W)), torch.hann_window(8)


def spectral(nodes):
    """`z` is the spectrum of the input, and `f` a complex weight."""
    text = f"""spectral (float[2, 4, 6] x) => (float[] y) {{
        z = aten.fft_rfft2(x)
        f = aten.view_as_complex(w)
        {nodes}
    }}"""
    model = parse(text, 13, {"w": W, "window": WINDOW.numpy()}, "pytorch", aten=1)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("p = aten.mul(z, f)  y = aten.fft_irfft2(p)", torch.fft.irfft2(SPECTRUM * FILTER)),
        ("c = aten._conj(f)  p = MatMul(z, c)  y = aten.view_as_real(p)", PAIRS(SPECTRUM @ FILTER.conj())),
        (
            "p = aten.div(z, f)  t = Transpose <perm = [2, 0, 1]> (p)  y = aten.imag(t)",
            (SPECTRUM / FILTER).permute(2, 0, 1).imag,
        ),
        (
            "r = aten.real(f)  s = Sub(r, z)  p = Mul(s, r)  y = aten.abs(p)",
            ((FILTER.real - SPECTRUM) * FILTER.real).abs(),
        ),
        (
            "a = aten.angle(f)  p = aten.polar(a, a)  e = aten.exp(p)  y = aten.real(e)",
            torch.polar(FILTER.angle(), FILTER.angle()).exp().real,
        ),
        (
            "c = aten.complex(x, x)  j = Concat <axis = 2> (c, z)  i = aten.fft_ifft(j)  y = aten.imag(i)",
            torch.fft.ifft(torch.cat([T(X) * (1 + 1j), SPECTRUM], 2)).imag,
        ),
    ],
)
def test_complex_values_between_nodes(nodes, expected, tmp_path):
    check_every_route(spectral(nodes), {"x": X}, expected, tmp_path, 1e-4)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("s = aten.sqrt(z)  y = aten.real(s)", "sqrt cannot take"),
        ("y = aten.neg(z)", "an output must be real"),
    ],
)
def test_what_cannot_take_complex_numbers_is_refused(nodes, reason):
    with pytest.raises(opregistry.UnsupportedError, match=reason):
        opregistry.InferenceSession(spectral(nodes).SerializeToString())


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("fft", [W, 2, True], PAIRS(torch.fft.fft2(FILTER, norm="ortho"))),
        ("ifft", [W, 1, False], PAIRS(torch.fft.ifft(FILTER))),
        ("rfft", [X, 2, False, False], PAIRS(torch.fft.fft2(T(X)))),
        ("irfft", [W, 2, False, True, (4, 7)], torch.fft.irfft2(FILTER, (4, 7))),
    ],
)
def test_the_transforms_of_early_releases(name, arguments, expected, tmp_path):
    check_both_ports(*as_file(name, arguments, version="1.4"), expected, tmp_path)


@pytest.mark.parametrize(("center", "length"), [(True, None), (True, 11), (False, 20)])
def test_istft(center, length, tmp_path):
    pairs, window = normal(2, 5, 6, 2), np.float32([1, 2, 3, 2, 1, 1, 2, 1])
    expected = torch.istft(torch.view_as_complex(T(pairs)), 8, 3, None, T(window), center, True, None, length)
    arguments = [pairs, 8, 3, None, window, center, True, None, length, False]
    check_both_ports(*as_file("istft", arguments), expected, tmp_path)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("linalg_svd", [X, False], torch.linalg.svd(T(X), full_matrices=False)),
        ("svd", [X, True, True], torch.svd(T(X))),
        ("linalg_eigh", [X[..., :4].copy(), "U"], torch.linalg.eigh(T(X[..., :4]), "U")),
    ],
)
def test_a_decomposition_is_pytorchs_but_for_signs(name, arguments, expected):
    model, feeds = as_file(name, arguments, len(expected))
    found = opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(list(map(np.abs, found)), [each.abs() for each in expected], 1e-4)
    if name != "linalg_eigh":
        u, values, v = found
        assert_same(u * values[:, None] @ (v.swapaxes(1, 2) if name == "svd" else v), X, 1e-4)


@pytest.mark.parametrize(
    "flag",
    ["flag = Constant <value_int = 1> ()", "yes = Constant <value = bool {1}> ()  flag = Identity(yes)"],
)
def test_return_complex_is_seen_however_it_is_stored(flag, tmp_path):
    nodes = f"""row = Flatten(x)  {flag}
        s = aten.stft <n_fft = 8, hop_length = 2, win_length = 8, normalized = 0, onesided = 1>
            (row, window, flag)
        y = aten.abs(s)"""
    expected = torch.stft(T(X).flatten(1), 8, 2, 8, WINDOW, center=False, return_complex=True).abs()
    check_every_route(spectral(nodes), {"x": X}, expected, tmp_path, 1e-4)


def test_a_fed_size_of_minus_one_is_that_of_the_input(tmp_path):
    model, feeds = as_file("fft_irfftn", [X, np.array([-1, -1]), (1, 2), None])
    check_every_route(model, feeds, torch.fft.irfftn(T(X), dim=(1, 2)), tmp_path, 1e-4)


def test_an_inverse_transform_of_float64_keeps_its_digits():
    model, feeds = as_file("fft_irfft", [x := X.astype("f8"), 9, -1, None])
    [found] = opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(found, np.fft.irfft(x, 9), atol=1e-12)
