"""Normalisations, softmax, and the losses built on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opregistry.backends.torch.emitters.layers import layer, slot_of, vector_slot
from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits, one_of
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    code,
    torch_dtype,
    unless,
)
from opregistry.graph import Ints
from opregistry.graph.training import DOMAIN
from opregistry.graph.value import DType


def _positive(epsilon: float) -> float:
    """torch 2.11 refuses an epsilon of 0, which converted models have."""
    return epsilon or 1e-300


def _norm_layer(s: Scope, kind: str, operands: Sequence[Operand], **options: Any) -> str | None:
    roles = "weight", "bias", "running_mean", "running_var"
    slots = dict(zip(roles, map(vector_slot, operands), strict=True))
    return layer(s, call(kind, operands[2].length, **options), **slots)


def _statistics(operands: Sequence[Operand]) -> list[str]:
    """torch refuses statistics that ask for a gradient, as those of a direct call may."""
    return [f"{each}" if each.value.const_value is not None else f"{each}.detach()" for each in operands[2:]]


@emits("BatchNormalization")
def fixed_batch_norm(
    s: Scope,
    x: Operand,
    *operands: Operand,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> str:
    one_of("training_mode", training_mode, 0)
    is_vector, eps = x.dims is not None and x.rank < 2, unless(1e-5, _positive(epsilon))
    data = f"{x}.reshape(-1, 1)" if is_vector else x
    found = _norm_layer(s, "FrozenBatchNorm", operands, eps=eps)
    result = (
        call(found, data)
        if found
        else call("F.batch_norm", data, *_statistics(operands), *operands[:2], eps=eps)
    )
    return f"{result}.view_as({x})" if is_vector else result


@emits("BatchNorm", "BatchStatisticsNorm", domain=DOMAIN)
def batch_norm(
    s: Scope, x: Operand, *operands: Operand, epsilon: float, momentum: float, unbiased: int
) -> str:
    if x.rank < 2:
        return fixed_batch_norm(s, x, *operands, epsilon=epsilon)
    share, always = round(1 - momentum, 12), s.node.op_type == "BatchStatisticsNorm"
    options = {"eps": unless(1e-5, _positive(epsilon)), "momentum": unless(0.1, share)}
    if always:
        found = _norm_layer(s, "BatchStatisticsNorm", operands, **options, biased=not unbiased)
    elif unbiased:
        found = (
            _norm_layer(s, f"nn.BatchNorm{max(x.rank - 2, 1)}d", operands, **options) if x.rank <= 5 else None
        )
    else:
        kind = "LargeMapBatchNorm" if s.state.native is not False and x.rank == 4 else "BiasedBatchNorm"
        found = _norm_layer(s, kind, operands, **options)
    if found:
        return call(found, x)
    statistics = _statistics(operands)
    if always:
        statistics = [f"{each} if self.training else {each}.clone()" for each in statistics]
    function = "F.batch_norm" if unbiased else "biased_batch_norm"
    return call(function, x, *statistics, *operands[:2], always or "self.training", share, _positive(epsilon))


@emits("InstanceNormalization")
def instance_norm(s: Scope, x: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-5) -> str:
    """As a group norm, which unlike torch's instance norm takes any rank."""
    channels, eps = scale.size(0), unless(1e-5, epsilon)
    if isinstance(channels, int):
        constructor = call("InstanceNorm", channels, channels, eps=eps)
        if found := layer(s, constructor, weight=vector_slot(scale), bias=vector_slot(bias)):
            return call(found, x)
    return call("torch.group_norm", x, channels, scale, bias, eps=eps)


@emits("GroupNormalization")
def group_norm(
    s: Scope,
    x: Operand,
    scale: Operand,
    bias: Operand,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> str:
    eps, channels = unless(1e-5, epsilon), scale.length
    if channels in (None, num_groups):
        # Before opset 21 there was one scale and one bias for each group.
        spread = [f"{each}.repeat_interleave({x.size(1)} // {each.size(0)})" for each in (scale, bias)]
        return call("torch.group_norm", x, num_groups, *spread, eps=eps)
    constructor = call("nn.GroupNorm", num_groups, channels, eps=eps)
    found = layer(s, constructor, weight=vector_slot(scale), bias=vector_slot(bias))
    return call(found, x) if found else call("torch.group_norm", x, num_groups, scale, bias, eps=eps)


@emits("LayerNormalization")
def layer_norm(
    s: Scope,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[str]:
    axes, eps = tuple(range(axis % x.rank, x.rank)), unless(1e-5, epsilon)
    given = {"weight": scale} | ({} if bias is None else {"bias": bias})
    sizes = tuple(x.size(each) for each in axes)
    fitting = all(
        each.rank == len(axes)
        and all(a == b or (a != 1 and isinstance(b, str)) for a, b in zip(each.shape, sizes, strict=True))
        for each in given.values()
    )
    if not fitting:
        result = f"{call('F.layer_norm', x, sizes, eps=eps)} * {scale}" + (
            "" if bias is None else f" + {bias}"
        )
    else:
        shape = scale.shape[0] if scale.rank == 1 else scale.shape
        constructor = call("nn.LayerNorm", shape, eps=eps, bias=False if bias is None else None)
        slots = {role: slot_of(each) for role, each in given.items()}
        found = layer(s, constructor, **slots)
        result = call(found, x) if found else call("F.layer_norm", x, sizes, *given.values(), eps=eps)
    if not s.uses(1) and not s.uses(2):
        return [result]
    wide = f"{x}.to({torch_dtype(DType(stash_type))})"
    variance, mean = s.unpack(call("torch.var_mean", wide, axes, correction=0, keepdim=True), 2)
    return [result, mean, f"torch.rsqrt({variance} + {code(epsilon)})"]


@emits("LRN")
def local_response_norm(
    s: Scope, x: Operand, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> str:
    return call("local_response_norm", x, size, alpha, beta, bias)


@emits("LpNormalization")
def lp_normalization(s: Scope, x: Operand, *, axis: int = -1, p: int = 2) -> str:
    return call("F.normalize", x, p, axis, eps=call("smallest_normal", x))


@emits("MeanVarianceNormalization")
def mean_variance_normalization(s: Scope, x: Operand, *, axes: Ints = (0, 2, 3)) -> str:
    deviation, mean = s.unpack(call("torch.std_mean", x, axes, correction=0, keepdim=True), 2)
    return f"({x} - {mean}) / ({deviation} + 1e-9)"


@emits("Softmax", "LogSoftmax")
def softmax(s: Scope, x: Operand, *, axis: int = -1) -> str:
    return call("F.softmax" if s.node.op_type == "Softmax" else "F.log_softmax", x, dim=axis)


@emits("Hardmax")
def hardmax(s: Scope, x: Operand, *, axis: int = -1) -> str:
    return f"torch.zeros_like({x}).scatter({axis}, {x}.argmax({axis}, keepdim=True), 1)"


@emits("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def likelihood_loss(
    s: Scope,
    x: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = Quoted("mean"),
) -> list[str]:
    logs = s.let(f"F.log_softmax({x}, dim=1)" if s.node.op_type.startswith("Softmax") else f"{x}")
    options = {"weight": weight, "ignore_index": ignore_index, "reduction": unless("mean", reduction)}
    return [call("F.nll_loss", logs, f"{target}.long()", **options), logs]
