"""Layers and gradients that train as the legacy frameworks did."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def biased_batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """F.batch_norm, but the running variance follows the biased one."""
    if not training:
        return F.batch_norm(x, mean, variance, weight, bias, False, momentum, eps)
    count = x.numel() // x.shape[1]
    correction = count / max(count - 1, 1)
    unbiased = variance * correction
    y = F.batch_norm(x, mean, unbiased, weight, bias, True, momentum, eps)
    torch.div(unbiased, correction, out=variance)
    return y


class BiasedBatchNorm(nn.BatchNorm2d):
    """Keeps the biased variance, as MXNet and Paddle did. It takes any rank."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        assert mean is not None and variance is not None and momentum is not None
        return biased_batch_norm(
            x, mean, variance, self.weight, self.bias, self.training, momentum, self.eps
        )


class BatchStatisticsNorm(nn.BatchNorm2d):
    """Saved in its training form, so it normalises by the batch in eval mode too."""

    def __init__(self, *arguments: Any, biased: bool, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.biased = biased

    def forward(self, x: Tensor) -> Tensor:
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        assert mean is not None and variance is not None and momentum is not None
        if not self.training:
            mean, variance = mean.clone(), variance.clone()
        norm: Callable[..., Tensor] = biased_batch_norm if self.biased else F.batch_norm
        return norm(x, mean, variance, self.weight, self.bias, True, momentum, self.eps)


class FrozenBatchNorm(nn.BatchNorm2d):
    """Uses its stored statistics in training too. It takes any rank."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class KernelConv2d(nn.Conv2d):
    """A depthwise convolution on opregistry's kernel."""

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mxnet.Convolution(
            x,
            self.weight,
            self.bias,
            kernel=self.kernel_size,
            stride=self.stride,
            dilate=self.dilation,
            pad=self.padding,
            num_filter=self.out_channels,
            num_group=self.groups,
            no_bias=self.bias is None,
        )
        return y


def first_on_ties(first: Tensor, second: Tensor, largest: bool) -> Tensor:
    """The maximum or minimum. Where they are equal, `first` gets the whole gradient."""
    wins = first >= second if largest else first <= second
    return torch.where(wins | first.isnan(), first, second)


class CustomGradient(torch.autograd.Function):
    """`function(*inputs)`, whose gradient is `gradient(*inputs, *outputs, *grads)`.

    That gives one tensor for each of the inputs that `receivers` lists.
    """

    @staticmethod
    def forward(
        ctx: Any,
        function: Callable[..., Any],
        gradient: Callable[..., Any],
        receivers: Sequence[int],
        *inputs: Tensor,
    ) -> Any:
        result = function(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        ctx.save_for_backward(*inputs, *outputs)
        ctx.gradient, ctx.receivers, ctx.count = gradient, receivers, len(inputs)
        ctx.autocast = torch.is_autocast_enabled(inputs[0].device.type)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [*ctx.saved_tensors, *grads]
        if ctx.autocast:
            # Autocast is off by now, and the module's constants are float32.
            halves = torch.float16, torch.bfloat16
            tensors = [x.float() if x.dtype in halves else x for x in tensors]
        result = ctx.gradient(*tensors)
        given = result if isinstance(result, tuple) else (result,)
        gradients: list[Tensor | None] = [None] * ctx.count
        for position, index in enumerate(ctx.receivers):
            gradients[index] = given[position]
        return None, None, None, *gradients
