import math

import pytest
import torch

import opregistry
from support.kernel_checks import FLOATS, assert_matches, check_against, check_lowering, exact, unaligned

ORDERS = [0, 1, 2, 3, 0.5, -1, math.inf, -math.inf]


def norm(x, *, porder, axis=-1, keepdim=False, asvector=False):
    return torch.linalg.vector_norm(x, porder, None if asvector else axis, keepdim)


def slope(x, out, out_grad, *, porder, axis):
    out, out_grad = out.unsqueeze(axis), out_grad.unsqueeze(axis)
    if math.isinf(porder):
        tied = x.abs() == out
        return tied * x.sign() * out_grad / tied.sum(axis, keepdim=True)
    size = (x.abs() / out) ** (porder - 1) * out_grad
    return torch.where((x == 0) | (out == 0) | (porder == 0), 0, x.sign() * size)


def values(shape, dtype, device="cpu"):
    """Away from zero, so that negative orders stay in the half types' range."""
    return ((torch.rand(shape) + 0.25) * torch.randn(shape).sign()).to(device, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("porder", ORDERS)
def test_rows_and_columns(porder, dtype, device):
    cases = [((37, 3), 1), ((5, 131), 1), ((3, 5, 40), 1), ((2, 19, 7), 1), ((9, 1031), 0)]
    if porder not in (0.5, -1):
        cases += [((2, 40003), 1), ((2, 5001, 3), 1), ((700, 24), 0)]
    for index, (shape, axis) in enumerate(cases):
        x = values(shape, dtype, device)
        x, attributes = unaligned(x) if index % 2 else x, {"porder": porder, "axis": axis}
        [out] = check_against(norm, "paddle::p_norm", [x], attributes)
        check_against(slope, "paddle::p_norm_grad", [x, out, torch.randn_like(out)], attributes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("porder", [1.5, 1.7, 2.5, 4, 0.3, 9.25])
@pytest.mark.parametrize("shape", [(70, 19, 1), (3, 300, 1), (2, 45, 7), (1, 6, 1100)])
def test_whole_half_and_fractional_orders(shape, porder, dtype, device):
    x = values(shape, dtype, device)
    x.view(-1)[::5] = 0
    attributes = {"porder": float(torch.tensor(porder)), "axis": 1}
    [out] = check_against(norm, "paddle::p_norm", [x], attributes)
    check_against(slope, "paddle::p_norm_grad", [x, out, torch.randn_like(out)], attributes)


@pytest.mark.parametrize("porder", [0.75, 1.75, -0.75])
def test_a_fractional_order_at_the_ends_of_the_range(porder):
    x = torch.tensor([1e-40, 1e-20, 1e20, 1e37, math.inf, math.nan, 0, 3])[:, None].repeat(1, 2)
    got = opregistry.lookup("paddle::p_norm")(x, porder=porder)
    want = (x.double() ** porder).float().sum(1).double() ** (1 / porder)
    torch.testing.assert_close(got, want.float(), rtol=1e-4, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("porder", [1, 2, 3.5, math.inf])
@pytest.mark.parametrize("attributes", [{"axis": 1, "keepdim": True}, {"asvector": True}, {"axis": -3}])
def test_autograd_on_a_strided_tensor(porder, attributes, device):
    x = values((6, 5, 8), torch.float64, device).transpose(0, 2)[::2]
    check_against(norm, "paddle::p_norm", [x], {"porder": porder, **attributes}, [0])


@pytest.mark.parametrize("porder", ORDERS)
def test_empty_and_zero_dimensional(porder, device):
    op = opregistry.lookup("paddle::p_norm")
    assert op(torch.ones(3, 0, device=device), porder=porder).tolist() == [0, 0, 0]
    assert op(torch.ones(2, 0, 3, device=device), porder=porder, axis=1).tolist() == [[0, 0, 0]] * 2
    assert op(torch.ones(0, 3, device=device), porder=porder).shape == (0,)
    assert op(torch.tensor(-4.0, device=device), porder=porder).item() == pytest.approx(4 if porder else 1)


@pytest.mark.parametrize("porder", [1, 2, 3, math.inf, -math.inf])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_reaches_only_its_own_norm(porder, axis, device):
    x = values((40, 40), torch.float32, device)
    x[17, 17] = math.nan
    out = opregistry.lookup("paddle::p_norm")(x, porder=porder, axis=axis)
    assert out.isnan().nonzero().tolist() == [[17]]


def test_ties_share_the_gradient(device):
    x = torch.tensor([[2.0, -2, 1, 2], [0, 0, 0, 0]], device=device, requires_grad=True)
    opregistry.lookup("paddle::p_norm")(x, porder=math.inf).backward(torch.tensor([3.0, 1], device=device))
    assert x.grad.tolist() == [[1, -1, 0, 1], [0, 0, 0, 0]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("porder", [math.inf, -math.inf])
@pytest.mark.parametrize("shape", [(1, 300, 1027), (9, 6, 200), (2, 7, 40), (600, 5, 3), (1, 44000, 3)])
def test_ties_in_some_of_many_columns(shape, porder, dtype, device):
    x = (torch.randn(shape) * 3).round().to(device, dtype)
    x[0, :, 0], x[0, :, 1], x[0, 2, 2] = 0, -1, math.nan
    attributes = {"porder": porder, "axis": 1}
    out = opregistry.lookup("paddle::p_norm")(x, **attributes)
    upstream = torch.randn_like(out)
    got = opregistry.lookup("paddle::p_norm_grad")(x, out, upstream, **attributes)
    want = slope(exact(x), exact(out), exact(upstream), **attributes)
    assert torch.equal(got.isnan().cpu(), want.isnan().cpu())
    assert_matches(got.nan_to_num(), want.nan_to_num(), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [2, 7, 100, 1001, 4096, 8100])
def test_ties_along_rows(length, dtype, device):
    x = (torch.randn(37, length) * 2).round().clamp(-4, 4).to(device, dtype)
    attributes = {"porder": math.inf, "axis": 1}
    for each in (x, unaligned(x)):
        [out] = check_against(norm, "paddle::p_norm", [each], attributes)
        check_against(slope, "paddle::p_norm_grad", [each, out, torch.randn_like(out)], attributes)


def test_a_long_sum_keeps_its_digits(device):
    x = torch.rand(3_000_000, 2, device=device)
    for axis, view in [(0, x), (1, x.view(2, -1))]:
        got = opregistry.lookup("paddle::p_norm")(view, porder=1, axis=axis)
        assert_matches(got, exact(view).sum(axis), torch.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("porder", ORDERS)
def test_lowerings(porder, dtype):
    x = values((3, 5, 4), dtype)
    x[0, :, 0], x[1, 2, 1], x[2, :2, 3] = 0, 0, 1.5
    attributes = {"porder": porder, "axis": 1, "keepdim": porder > 1}
    check_lowering("paddle::p_norm", [x], attributes, [0])
    out = opregistry.lookup("paddle::p_norm")(x, **attributes)
    check_lowering("paddle::p_norm_grad", [x, out, torch.randn_like(out)], attributes)


@pytest.mark.parametrize("porder", [2, -1, math.inf])
def test_lowering_at_the_edges(porder):
    check_lowering("paddle::p_norm", [torch.ones(3, 0)], {"porder": porder})
    check_lowering("paddle::p_norm", [torch.tensor([[1, math.nan, 2], [1, 2, 3]])], {"porder": porder})
    check_lowering("paddle::p_norm", [torch.tensor(-2.0)], {"porder": porder, "asvector": True}, [0])


def test_bad_calls():
    x = torch.ones(2, 3)
    with pytest.raises(opregistry.Error, match="axis 2 is out of range"):
        opregistry.lookup("paddle::p_norm")(x, axis=2)
    with pytest.raises(opregistry.Error, match="out is"):
        opregistry.lookup("p_norm_grad")(x, torch.ones(3), torch.ones(3))
    with pytest.raises(opregistry.Error, match="float64"):
        opregistry.lookup("p_norm_grad")(x, torch.ones(2).double(), torch.ones(2))
