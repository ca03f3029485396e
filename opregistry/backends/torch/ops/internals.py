"""The names of torch that are not public, which a usual call needs. The core reads them from here.

Where a release of torch lacks one, calls take a slower way that needs only public names, or are refused.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
import torch.utils._python_dispatch

from opregistry.errors import UnsupportedError


def _function(path: str, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    try:
        found: Callable[..., Any] = attrgetter(path)(torch)
    except AttributeError:
        return otherwise
    return found


def _state(path: str) -> Callable[[], Any]:
    """What cannot be asked is taken to be on."""
    return _function(path, lambda: True)


def required(owner: type, name: str) -> Any:
    if not hasattr(owner, name):
        raise UnsupportedError(
            f"PyTorch {torch.__version__} is not supported: it has no {owner.__name__}.{name}."
        )
    return getattr(owner, name)


# Each says whether something is at work that sees only what passes through the dispatcher.
WATCHERS = (
    _state("_C._len_torch_dispatch_stack"),
    # That stack leaves out the modes that trace before dispatch, and this flag is shared by all threads.
    partial(getattr, torch.utils._python_dispatch, "_is_in_torch_dispatch_mode", True),
    _state("_C._are_functorch_transforms_active"),
    _state("_C._is_tracing"),
)
has_function_mode = _state("_C._is_torch_function_mode_enabled")
has_profiler = _state("_C._autograd._profiler_enabled")
is_autocast_on = _state("_C._is_any_autocast_enabled")
# Negative outside forward mode.
dual_level = partial(getattr, torch.autograd.forward_ad, "_current_level", 0)

# Inductor's allocator passes the dispatcher by, and takes a third of torch.empty's time.
empty_on_cpu = _function(
    "_C._dynamo.guards._empty_strided_cpu",
    lambda sizes, strides, dtype: torch.empty_strided(sizes, strides, dtype=dtype, device="cpu"),
)
current_stream = _function(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
register_with_torchscript = _function("jit._builtins._register_builtin", lambda function, name: None)
