"""Admits a plugin's operators to the catalog, unless their names are taken."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opregistry.catalog import search, sources
from opregistry.errors import Error

# Whoever keeps something by an operator's name hears of each change here.
ON_CHANGE: list[Callable[[], None]] = []

_REPLACING = ContextVar("replacing", default=False)


@contextmanager
def replacing(allowed: bool) -> Iterator[None]:
    token = _REPLACING.set(allowed)
    try:
        yield
    finally:
        _REPLACING.reset(token)


def check_free(framework: str, name: str, is_kernel: bool) -> None:
    """A plugin's kernel and a plugin's lowering may share a name."""
    entry = search.find(framework, name)
    has_kernel, has_lowering = sources.added(framework, name)
    completes = (has_kernel, has_lowering) == (not is_kernel, is_kernel)
    if entry is not None and entry.supported and not completes and not _REPLACING.get():
        raise Error(
            f"There is already an operator {entry.qualified_name}. To replace it, use "
            "load_plugin(..., replace=True) or --replace."
        )


def add_lowering(framework: str, name: str, record: sources.Record) -> None:
    check_free(framework, name, is_kernel=False)
    sources.add(framework, name, record)
    announce()


def announce() -> None:
    sources.forget()
    for listener in ON_CHANGE:
        listener()
