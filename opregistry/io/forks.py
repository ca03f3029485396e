"""Keeps a forked child from freeing native objects whose threads stayed in its parent, which would hang."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Owner = TypeVar("Owner")

_OWNERS: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()
_skips_cleanup = False


def abandon_in_children(owner: Owner, give_up: Callable[[Owner], object]) -> None:
    """After a fork, the child calls `give_up(owner)`, and never frees what that returns."""
    _OWNERS[owner] = give_up


def skip_native_cleanup_in_children() -> None:
    """For a library that stops its threads at exit, and aborts in a child, which has none of them."""
    global _skips_cleanup
    _skips_cleanup = True


def _after_fork() -> None:
    if _skips_cleanup and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        # The last handler runs first, once Python has shut down, and is given the status.
        libc.on_exit(libc._exit, None)
    for owner, give_up in list(_OWNERS.items()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(give_up(owner)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
