"""Batch norms that keep their statistics as the legacy frameworks did."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from opregistry.backends.torch.runtime.tooling import fusable, traced_call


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


@fusable
class BiasedBatchNorm(nn.BatchNorm2d):
    """Keeps the biased variance, as MXNet and Paddle did. It takes any rank."""

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        assert mean is not None and variance is not None and momentum is not None
        return biased_batch_norm(
            x, mean, variance, self.weight, self.bias, self.training, momentum, self.eps
        )


class NormaliseByPlanes(torch.autograd.Function):
    """Gives y, the mean and the biased variance. Each plane is summed by itself."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
        variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
        scale = torch.rsqrt(variance + eps)
        ctx.save_for_backward(x, weight, bias, mean, scale)
        ctx.mark_non_differentiable(mean, variance)
        ctx.set_materialize_grads(False)
        ctx.eps = eps
        return torch.batch_norm_elemt(x, weight, bias, mean, scale, eps), mean, variance

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, weight, bias, mean, scale = ctx.saved_tensors
        if grads[0] is None:
            return None, None, None, None
        if torch.is_grad_enabled():  # for a second derivative
            y = F.batch_norm(x, None, None, weight, bias, True, 0.0, ctx.eps)
            wanted = [each for each in (x, weight, bias) if each.requires_grad]
            found = iter(torch.autograd.grad(y, wanted, grads[0], create_graph=True))
            return tuple(next(found) if each else None for each in ctx.needs_input_grad)
        dy, images, planes = grads[0].contiguous(), len(x), (1, -1, *x.shape[2:])
        means = mean.expand(images, -1).flatten()
        sums = torch.batch_norm_backward_reduce(
            dy.view(planes), x.view(planes), means, means, None, True, False, False
        )
        total, product = torch.stack(sums[:2]).view(2, images, -1).sum(1)
        count = torch.full(
            (1,), x.numel() // x.shape[1], dtype=torch.int32, device=x.device
        )
        dx = torch.batch_norm_backward_elemt(
            dy, x, mean, scale, weight, total, product, count
        )
        return dx, product * scale, total, None


@fusable
class LargeMapBatchNorm(BiasedBatchNorm):
    """Trains faster on few, large channels, of which cuDNN gives each one block."""

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
        if not (self.training and x.is_cuda and self._gains(x)):
            return super().forward(x)
        normalise: Callable[..., tuple[Tensor, ...]] = NormaliseByPlanes.apply
        y, mean, variance = normalise(x, self.weight, self.bias, self.eps)
        assert self.running_mean is not None and self.running_var is not None
        assert self.momentum is not None
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance, self.momentum)
        return y

    def _gains(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch._C._is_tracing() or x.dim() != 4:
            return False
        images, channels, height, width = x.shape
        count = images * height * width
        if height * width < 256 or not 1 << 19 <= count < 1 << 31:
            return False
        if torch._C._are_functorch_transforms_active() or not x.is_contiguous():
            return False
        # The work that cuDNN leaves processors idle for must pay for more launches.
        processors = torch.cuda.get_device_properties(x.device).multi_processor_count
        is_float32 = x.dtype == self.weight.dtype == torch.float32
        return is_float32 and count * (processors - channels) >= 50_000_000


class BatchStatisticsNorm(nn.modules.batchnorm._NormBase):
    """Saved in its training form, so it normalises by the batch in eval mode too.

    It is no nn.BatchNorm2d, which convert_sync_batchnorm would replace.
    """

    def __init__(self, *arguments: Any, biased: bool, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.biased = biased

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        assert mean is not None and variance is not None and momentum is not None
        if not self.training:
            mean, variance = mean.clone(), variance.clone()
        norm: Callable[..., Tensor] = biased_batch_norm if self.biased else F.batch_norm
        return norm(x, mean, variance, self.weight, self.bias, True, momentum, self.eps)


@fusable
class FrozenBatchNorm(nn.modules.batchnorm._NormBase):
    """Uses its stored statistics in training too. It takes any rank.

    It is no nn.BatchNorm2d, which convert_sync_batchnorm would replace.
    """

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class InstanceNorm(nn.GroupNorm):
    """A group for each channel. Unlike torch's, it takes any rank, and one pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
