"""Contexts. An array always lies in host memory, and a network runs where it is bound."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, ClassVar

from opregistry.compat.running import Settings, gpu_count, require_gpu

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]

_ENTERED = ContextVar[tuple["Context", ...]]("entered", default=())


class Context:
    devstr2type: ClassVar = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        self.device_type: str = device_type
        self.device_id: int = device_id
        self.device_typeid = self.devstr2type[device_type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *details: object) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])

    def empty_cache(self) -> None:
        """Nothing is cached."""


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return gpu_count()


_DEFAULT = cpu()


def current_context() -> Context:
    return (_DEFAULT, *_ENTERED.get())[-1]


def usable(ctx: Any) -> Context:
    """The first of a list, or the current one for None. Programs probe for a GPU by catching the error."""
    chosen: Context = (ctx[0] if isinstance(ctx, list | tuple) else ctx) or current_context()
    if chosen.device_type == "gpu":
        require_gpu(chosen.device_id)
    return chosen


def settings_of(ctx: Context) -> Settings:
    return Settings(ctx.device_id if ctx.device_type == "gpu" else None)
