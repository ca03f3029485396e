"""MXNet's `out=`, and the `req` that says whether a result is written there, added or skipped."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from opregistry.errors import Error


def take(attributes: dict[str, Any], declared: Container[str]) -> list[Any]:
    """Removes `out` from the attributes, and returns it as a list, unless the operator declares one."""
    given = None if "out" in declared else attributes.pop("out", None)
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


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


def store(
    operator: str, results: Sequence[Any], buffers: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """Moves fresh results into the buffers. Nothing is written unless all of them fit."""
    if len(buffers) > len(results):
        raise Error(f"{operator}: `out` has {len(buffers)} entries for {len(results)} outputs")
    padded = [*buffers, *[None] * (len(results) - len(buffers))]
    words = requests(attributes, len(results))
    moves = [each for each in zip(words, padded, results, strict=False) if each[2] is not None]
    for word, buffer, result in moves:
        if buffer is None and word == "add":
            raise Error(f"{operator}: req is add, so `out` must hold the tensor to add to")
        if buffer is not None and _type(buffer) != _type(result):
            raise Error(f"{operator}: `out` holds {_type(buffer)} for a result of {_type(result)}")
    for word, buffer, result in moves:
        if buffer is not None:
            buffer[...] = buffer + result if word == "add" else result
    return [result if buffer is None else buffer for buffer, result in zip(padded, results, strict=True)]


def _type(tensor: Any) -> str:
    return f"{tensor.dtype}{list(tensor.shape)} on {getattr(tensor, 'device', 'cpu')}"
