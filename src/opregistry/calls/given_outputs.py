"""MXNet's `out=`, and the `req` that says whether a result is written there, added or skipped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opregistry.catalog import Entry
from opregistry.errors import Error


def take(entry: Entry, attributes: dict[str, Any]) -> list[Any]:
    """Removes `out` from the attributes, and returns it as a list."""
    given = None if "out" in entry.attributes else attributes.pop("out", None)
    buffers = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for index, request in enumerate(requests(attributes, max(len(entry.outputs), 1))):
        if request == "add" and (index >= len(buffers) or buffers[index] is None):
            if len(set(requests(attributes, len(entry.outputs)))) == 1 and index >= len(buffers) > 0:
                continue  # one word stands for all outputs, of which the last may not exist
            raise Error(f"{entry.qualified_name}: req is add for output {index}, so `out` must hold it")
    return buffers


def requests(attributes: Mapping[str, Any], count: int) -> list[str]:
    req = attributes.get("req") or "write"
    words = [word.strip() for word in req.split(",")] if isinstance(req, str) else [str(word) for word in req]
    return words * count if len(words) == 1 else words


def as_writes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes for a run that gives fresh results, which `store` then adds."""
    if attributes.get("req") is None:
        return dict(attributes)
    words = requests(attributes, 1)
    return {**attributes, "req": ",".join("write" if word == "add" else word for word in words)}


def check(entry: Entry, index: int, buffer: Any, dtype: Any, shape: Sequence[int]) -> None:
    if (getattr(buffer, "dtype", None), tuple(getattr(buffer, "shape", ()))) != (dtype, tuple(shape)):
        raise Error(f"{entry.qualified_name}: out[{index}] must be {dtype}{list(shape)}, like the result")


def store(
    entry: Entry, results: Sequence[Any], buffers: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """Moves fresh results into the buffers. Nothing is written unless all of them fit."""
    if len(buffers) > len(results):
        raise Error(f"{entry.qualified_name}: `out` has {len(buffers)} entries for {len(results)} outputs")
    words = requests(attributes, len(results))
    written = [i for i, buffer in enumerate(buffers) if buffer is not None and results[i] is not None]
    for index in written:
        check(entry, index, buffers[index], results[index].dtype, results[index].shape)
    for index in written:
        if words[index] == "add":
            buffers[index][...] += results[index]
        else:
            buffers[index][...] = results[index]
    padded = [*buffers, *[None] * (len(results) - len(buffers))]
    return [result if buffer is None else buffer for buffer, result in zip(padded, results, strict=True)]
