"""`caffe2.python.workspace`."""

from __future__ import annotations

from collections import defaultdict, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from opregistry.compat.caffe2.blobs import Blob
from opregistry.compat.caffe2.core import BlobReference
from opregistry.compat.caffe2.messages import NetDef, OperatorDef, serialized
from opregistry.compat.caffe2.nets import Pending, Plan
from opregistry.compat.refusals import FrameworkError

Int8Tensor = namedtuple("Int8Tensor", ["data", "scale", "zero_point"])

# A larger net holds weights, and is run once.
_MOST_REMEMBERED_BYTES = 1 << 20


class Workspace:
    def __init__(self, parent: Workspace | None = None) -> None:
        self._parent = parent
        # None for a blob that was created and never written. Bytes are not a tensor.
        self.blobs: dict[str, Blob | Pending | bytes | None] = {}
        self.nets: dict[str, Plan] = {}

    def read(self, name: str) -> Blob | None:
        if isinstance(blob := self.blobs.get(name), Blob):
            return blob
        if name not in self.blobs and self._parent:
            return self._parent.read(name)
        if callable(blob):
            self.blobs[name] = computed = blob(name)
            return computed
        return None

    def feed(self, name: Any, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.blobs[_name(name)] = Blob(value.copy())
        elif isinstance(value, str | bytes | Message):
            self.blobs[_name(name)] = serialized(value)
        else:
            raise FrameworkError(f"A blob is fed a NumPy array or a string, got {type(value).__name__}.")

    def fetch(self, name: str) -> Any:
        if name not in self.blobs:
            raise FrameworkError(f"Can't find blob: {name}")
        if (blob := self.read(name)) is None:
            return self.blobs[name] or f"{name}, a C++ native class of type nullptr (uninitialized).".encode()
        if blob.grid:
            raise TypeError(f"Use FetchInt8Blob to fetch Int8 Blob {name}")
        return (
            np.vectorize(serialized, [object])(blob.array)
            if blob.array.dtype.kind in "OU"
            else blob.array.copy()
        )

    def run(self, plan: Plan) -> None:
        plan.run(self.read, self.blobs.update)


_WORKSPACES = defaultdict[str, Workspace](Workspace, default=Workspace())
_CURRENT = ["default"]


def _current() -> Workspace:
    return _WORKSPACES[_CURRENT[0]]


def _name(blob: Any) -> str:
    return str(BlobReference(blob))


def _parsed(net: Any) -> Any:
    try:
        return NetDef.FromString(serialized(net))
    except DecodeError:
        raise FrameworkError(
            "The bytes hold no valid NetDef. The file may be cut short, or a Git LFS pointer."
        ) from None


@lru_cache(maxsize=64)
def _remembered(contents: bytes) -> Plan:
    return Plan(_parsed(contents))


def _plan_for_once(net: Any) -> Plan:
    """Programs call RunNetOnce for each image, so the compiled net is kept."""
    contents = serialized(net)
    return _remembered(contents) if len(contents) <= _MOST_REMEMBERED_BYTES else Plan(_parsed(contents))


def FeedBlob(name: Any, arr: Any, device_option: Any = None) -> bool:
    _current().feed(name, arr)
    return True


def FetchBlob(name: Any) -> Any:
    return _current().fetch(_name(name))


def FetchBlobs(names: Sequence[Any]) -> list[Any]:
    return list(map(FetchBlob, names))


def FetchInt8Blob(name: Any) -> Int8Tensor:
    blob = _current().read(_name(name))
    if blob is None or blob.grid is None:
        raise AssertionError(f"{name} is no Int8 blob. Use FetchBlob.")
    return Int8Tensor(blob.array.copy(), *blob.grid)


def FetchInt8BlobRealVal(name: Any) -> np.ndarray:
    data, scale, zero_point = FetchInt8Blob(name)
    return np.asarray((data.astype(np.int32) - zero_point).astype(np.float32) * scale)


def CreateBlob(name: Any) -> bool:
    _current().blobs.setdefault(_name(name), None)
    return True


def HasBlob(name: Any) -> bool:
    return _name(name) in _current().blobs


def Blobs() -> list[str]:
    return sorted(_current().blobs)


def Nets() -> list[str]:
    return sorted(_current().nets)


def CreateNet(net: Any, overwrite: bool = False, input_blobs: Sequence[Any] | None = None) -> bool:
    parsed = _parsed(net)
    if parsed.name in _current().nets and not overwrite:
        raise FrameworkError(f"There is already a net {parsed.name!r}. Pass overwrite=True.")
    _current().nets[parsed.name] = Plan(parsed)
    for name in (*(input_blobs or ()), *(name for op in parsed.op for name in op.output)):
        CreateBlob(name)
    return True


def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    key = name.name if isinstance(name, NetDef) else _name(name)
    if key not in _current().nets:
        raise FrameworkError(f"Can't find net {key}. Call CreateNet first.")
    try:
        for _ in range(num_iter):
            _current().run(_current().nets[key])
    except FrameworkError:
        if not allow_fail:
            raise
        return False
    return True


def RunNetOnce(net: Any) -> bool:
    _current().run(_plan_for_once(net))
    return True


def RunOperatorOnce(operator: Any) -> bool:
    op = OperatorDef.FromString(serialized(operator))
    return RunNetOnce(NetDef(op=[op]))


def RunOperatorsOnce(operators: Sequence[Any]) -> bool:
    return all(map(RunOperatorOnce, operators))


def ResetWorkspace(root_folder: str | None = None) -> bool:
    _WORKSPACES[_CURRENT[0]] = Workspace()
    _remembered.cache_clear()
    return True


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    if name not in _WORKSPACES and not create_if_missing:
        raise FrameworkError(f"There is no workspace {name!r}. Pass create_if_missing=True.")
    _CURRENT[0] = name
    _current()


def CurrentWorkspace() -> str:
    return _CURRENT[0]


def Workspaces() -> list[str]:
    return sorted(_WORKSPACES)


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    before = CurrentWorkspace()
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(before)


class Predictor:
    """It has a workspace of its own, which sees the blobs of the current one."""

    def __init__(self, init_net: Any, predict_net: Any) -> None:
        self._workspace, self._net = Workspace(_current()), _parsed(predict_net)
        self._workspace.run(Plan(_parsed(init_net)))
        self._plan = Plan(self._net)

    def run(self, inputs: Any) -> list[Any]:
        """A list feeds the net's first external inputs. An array counts as the list of its rows."""
        named = (
            inputs
            if isinstance(inputs, Mapping)
            else dict(zip(self._net.external_input, inputs, strict=False))
        )
        for name, value in named.items():
            self._workspace.feed(name, value)
        self._workspace.run(self._plan)
        return [self._workspace.fetch(name) for name in self._net.external_output]


class _BlobsByName:
    def __getitem__(self, name: Any) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        FeedBlob(name, value)

    def __contains__(self, name: Any) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _BlobsByName()

__all__ = [
    "Blobs",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "FetchInt8Blob",
    "FetchInt8BlobRealVal",
    "HasBlob",
    "Nets",
    "Predictor",
    "ResetWorkspace",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "SwitchWorkspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
]
