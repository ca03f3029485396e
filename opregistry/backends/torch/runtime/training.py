"""Layers and gradients that train as the legacy frameworks did."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from opregistry.backends.torch.runtime.tooling import fusable_conv, traced_call
from opregistry.errors import Error


@fusable_conv
class KernelConv2d(nn.Conv2d):
    """A depthwise convolution on opregistry's kernel."""

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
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


@fusable_conv
class LargeMapConv2d(KernelConv2d):
    """Leaves small GPU work to torch, whose call from Python is cheaper."""

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return traced_call(self, x)
        if x.is_cuda and not torch.compiler.is_compiling():
            rows, columns = self.kernel_size
            if x.numel() * rows * columns < 100_000_000:
                return nn.Conv2d.forward(self, x)
        return super().forward(x)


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


class WithoutDerivative(torch.autograd.Function):
    """The same tensor, which refuses any gradient but zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        if grads[0].any():
            raise Error(
                "This legacy operator has no second derivative: "
                "its gradient reads an output that has no gradient."
            )


def first_derivative(
    gradient: Callable[..., Any], guarded: Sequence[int], *tensors: Tensor
) -> Any:
    """`gradient(*tensors)`, with no derivative by those that are `guarded`."""
    if not torch.is_grad_enabled():
        return gradient(*tensors)
    guard: Callable[..., Tensor] = WithoutDerivative.apply
    return gradient(*[guard(x) if i in guarded else x for i, x in enumerate(tensors)])
