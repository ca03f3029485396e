"""Lets torch.fx and fuse_modules treat a port as they treat torch's own layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def traced_call(layer: nn.Module, *inputs: Any) -> Any:
    """One node for the whole layer, so that a traced copy follows train()."""
    tracer: Any = next(x.tracer for x in inputs if isinstance(x, torch.fx.Proxy))
    return tracer.create_proxy("call_module", tracer.path_of_module(layer), inputs, {})


def bind(function: Callable[..., Any], *first: Any, **fixed: Any) -> Callable[..., Any]:
    """Like partial. torch.fx records one call, as its graphs cannot hold functions."""

    def bound(*inputs: Any, **options: Any) -> Any:
        for x in inputs:
            if isinstance(x, torch.fx.Proxy):
                return x.tracer.create_proxy("call_function", bound, inputs, options)
        return function(*first, *inputs, **fixed, **options)

    return bound


def fusable(ours: type[nn.Module]) -> Any:
    """Tells fuse_modules of a batch norm class, as it goes by exact types."""
    known = getattr(getattr(torch.ao, "quantization", None), "fuser_method_mappings", 0)
    table = getattr(known, "_DEFAULT_OP_LIST_TO_FUSER_METHOD", {})
    for (layer, norm, *rest), fuse in list(table.items()):
        if norm in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            table[layer, ours, *rest] = fuse
    return ours


def fusable_conv(ours: type[nn.Conv2d]) -> Any:
    """The same for a convolution, which becomes torch's own when it is fused."""
    known = getattr(getattr(torch.ao, "quantization", None), "fuser_method_mappings", 0)
    table = getattr(known, "_DEFAULT_OP_LIST_TO_FUSER_METHOD", {})

    def fuse(is_qat: bool, conv: nn.Module, *others: nn.Module) -> Any:
        conv.__class__ = nn.Conv2d
        return table[nn.Conv2d, *map(type, others)](is_qat, conv, *others)

    table.update({(ours, *rest): fuse for layer, *rest in table if layer is nn.Conv2d})
    return ours
