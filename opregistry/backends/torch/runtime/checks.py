"""Stops where the legacy framework stopped."""

import torch
from torch import Tensor

from opregistry.errors import Error


def require(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """`x`, if all of `holds` is true. A traced graph gets an assertion instead."""
    if (
        torch.compiler.is_compiling()
        or type(holds) is not Tensor
        or holds.is_meta
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or (holds.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        torch._assert_async(holds.all(), message)
    elif not torch.func.debug_unwrap(
        holds
    ).all():  # under vmap, that is the whole batch
        raise Error(message)
    return x


def require_index(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """A GPU's server puts in its place a check that does not wait for the device."""
    return require(x, holds, message)
