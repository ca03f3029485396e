"""All work is done on a copy of the twin, which itself changes only at the end."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from opregistry.errors import Error


def check_twin(twin: object) -> None:
    if not isinstance(twin, nn.Module):
        raise Error(f"The twin must be a torch.nn.Module, not {type(twin).__name__}.")
    for path, parameter in twin.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise Error(f"The twin's {path!r} is lazy, and has no shape yet. Run the twin once.")
        if parameter.is_meta:
            raise Error(f"The twin's {path!r} is on the meta device. Call to_empty(device=...) first.")


def trial_copy(twin: nn.Module, dtype: torch.dtype) -> nn.Module:
    """On the CPU, where no TF32 blurs a comparison."""
    try:
        with torch.inference_mode(False):
            trial = copy.deepcopy(twin).to("cpu", dtype)
    except (RuntimeError, TypeError) as error:
        raise Error(f"The twin cannot be copied for a trial: {error}") from None
    trial.eval()
    return trial


def check_arity(twin: nn.Module, count: int) -> None:
    try:
        inspect.signature(twin.forward).bind(*range(count))
    except TypeError as error:
        raise Error(
            f"The twin's forward cannot take the {count} example input(s) in order: {error}."
        ) from None


def commit(twin: nn.Module, values: Mapping[str, Tensor]) -> None:
    """Each tensor keeps its identity, device and dtype."""
    tensors = dict(twin.named_parameters(remove_duplicate=False)) | dict(
        twin.named_buffers(remove_duplicate=False)
    )
    for path, value in values.items():
        if value.isfinite().all() and not value.to(tensors[path].dtype).isfinite().all():
            raise Error(f"The weight for {path!r} overflows {tensors[path].dtype}. The twin is unchanged.")
    with torch.no_grad():
        for path, value in values.items():
            tensors[path].copy_(value)
