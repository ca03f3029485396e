"""Reads pickles of NumPy arrays and plain containers. Nothing that a pickle names is imported or called.

Even NumPy's own reconstructors are replaced, because their `__setstate__` trusts what it is given.
"""

from __future__ import annotations

import math
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from opregistry.errors import FileError
from opregistry.io import limits
from opregistry.io.files import read_bytes

_SHORTEST_ADOPTED = 1 << 16


class _Refused(Exception):
    pass


class _DType:
    def __init__(self, code: Any, *flags: Any) -> None:
        if not isinstance(code, str) or not re.fullmatch(r"[biufcSU]\d{1,6}", code):
            raise _Refused(f"an array of dtype {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1] if state[1] in ("<", ">") else "=")


class _Array:
    """Stands for an array until its state arrives."""

    array: np.ndarray

    def __init__(self, *placeholders: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, contents = state[-4:]
        self.array = _from_buffer(contents, dtype, shape, "F" if fortran else "C").array


def _from_buffer(contents: Any, dtype: _DType, shape: Any, order: Any, axis_order: Any = None) -> _Array:
    # Python 2 wrote bytes as str, and they were decoded as Latin-1.
    flat = np.frombuffer(contents.encode("latin1") if isinstance(contents, str) else contents, dtype.dtype)
    if flat.size != math.prod(shape):
        raise ValueError("an array's contents do not fill its shape")
    array = (
        flat.reshape(shape, order=order) if axis_order is None else flat.reshape(shape).transpose(axis_order)
    )
    result = _Array()
    result.array = array.astype(dtype.dtype.newbyteorder("="), order="C", copy=not flat.flags.writeable)
    return result


def _encode(text: str, encoding: str) -> bytes | bytearray:
    """The unpickler keeps the text and the result until it ends, so an array takes a long result over."""
    if encoding != "latin1":
        raise _Refused(f"text in the encoding {encoding!r}")
    return text.encode("latin1") if len(text) < _SHORTEST_ADOPTED else bytearray(text, "latin1")


def _named_array(expression: Any, scope: Any = None) -> _Array:
    """Paddle pickles a static graph's tensor as `eval("data", {"data": array})`. Nothing is evaluated."""
    if expression != "data" or not isinstance(scope, dict) or not isinstance(scope.get("data"), _Array):
        raise _Refused("builtins.eval")
    return cast(_Array, scope["data"])


_NUMPY: dict[str, Callable[..., Any]] = {
    "_reconstruct": lambda *placeholders: _Array(),
    "_frombuffer": lambda *arguments: _from_buffer(*arguments),
    "scalar": lambda dtype, contents: _from_buffer(contents, dtype, (), "C").array[()],
    "ndarray": lambda: None,
    "dtype": lambda *arguments: _DType(*arguments),
}
_PLAIN: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): lambda items=(): OrderedDict(items),
    ("_codecs", "encode"): lambda *arguments: _encode(*arguments),
    ("builtins", "eval"): lambda *arguments: _named_array(*arguments),
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "set"): lambda items=(): set(items),
    ("builtins", "frozenset"): lambda items=(): frozenset(items),
    ("builtins", "tuple"): lambda items=(): tuple(items),
    ("builtins", "list"): lambda items=(): list(items),
    ("builtins", "dict"): lambda items=(): dict(items),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if re.fullmatch(r"numpy(\._?core\.(multiarray|numeric))?", module) and name in _NUMPY:
            maker = _NUMPY[name]
        elif (key := (module.replace("__builtin__", "builtins"), name)) in _PLAIN:
            maker = _PLAIN[key]
        else:
            raise _Refused(f"{module}.{name}")
        # A new function each time, since a pickle can set attributes on what it is handed.
        return lambda *arguments: maker(*arguments)


@dataclass
class _Extent:
    """Of an object with all that it holds, where what is shared counts each time."""

    objects: int = 1
    depth: int = 0


def _check_sizes(contents: bytes) -> None:
    """A dry run. The C unpickler allocates whatever a length or a memo index asks for, and hashes any key."""
    stacks: list[list[_Extent]] = [[]]
    memo: dict[Any, _Extent] = {}
    for opcode, argument, _ in pickletools.genops(contents):
        name, before = opcode.name, opcode.stack_before
        if (name.endswith("PUT") or name == "FRAME") and (argument or 0) > len(contents):
            raise ValueError("a size exceeds the file's")
        if name == "MARK":
            stacks.append([])
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stacks[-1][-1]
        elif name.endswith("GET") or name == "DUP":
            stacks[-1].append(stacks[-1][-1] if name == "DUP" else memo[argument])
        else:
            is_marked = pickletools.markobject in before
            parts = stacks.pop() if is_marked else []
            parts += [
                stacks[-1].pop()
                for _ in range(before.index(pickletools.markobject) if is_marked else len(before))
            ]
            whole = parts.pop() if name.startswith(("APPEND", "SETITEM", "ADDITEMS", "BUILD")) else _Extent()
            whole.objects += sum(part.objects for part in parts)
            whole.depth = max([whole.depth, *(part.depth + 1 for part in parts)])
            limits.check_count(whole.objects, limits.MOST_PICKLED_OBJECTS, "objects")
            limits.check_nesting(whole.depth, limits.MOST_PICKLE_NESTING, "objects")
            stacks[-1] += [whole] * len(opcode.stack_after)


def _resolved(item: Any, done: dict[int, Any]) -> Any:
    """With arrays in place of their stand-ins. What was shared is visited once, and stays shared."""
    if id(item) not in done:
        if isinstance(item, _Array):
            done[id(item)] = item.array
        elif isinstance(item, dict):
            done[id(item)] = {key: _resolved(value, done) for key, value in item.items()}
        elif isinstance(item, list | tuple):
            done[id(item)] = type(item)(_resolved(each, done) for each in item)
        else:
            return item.dtype if isinstance(item, _DType) else item
    return done[id(item)]


def read_pickle(file: Path) -> Any:
    """Dicts, lists, tuples, sets, numbers, text and arrays. Python 2's `str` comes back as Latin-1 text."""
    contents = read_bytes(file)
    try:
        _check_sizes(contents)
        del contents
        with file.open("rb") as stream:
            loaded = _Unpickler(stream, encoding="latin1").load()
        return _resolved(loaded, {})
    except limits.LimitError as error:
        raise FileError(f"{file} is refused: {error}.") from None
    except _Refused as refused:
        raise FileError(
            f"{file} holds {refused}. Only NumPy arrays and plain containers are read from a pickle."
        ) from None
    except Exception:  # a damaged pickle can raise nearly anything
        raise FileError(f"{file} is not a pickle, or is damaged or cut short.") from None
