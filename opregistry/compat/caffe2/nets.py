"""Runs a net on a workspace's blobs.

A run computes the net's results, and the inner blobs that the program has asked for before. Any other blob is
computed when it is first read, from the inputs that the run had, so that the engine stays free to fuse.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import opregistry
from opregistry.compat.caffe2 import blobs
from opregistry.compat.caffe2.blobs import Blob
from opregistry.compat.caffe2.messages import PB2, NetDef, arguments_of
from opregistry.compat.refusals import FrameworkError, refuse
from opregistry.compat.running import Network, Settings

# Computes a blob of an earlier run, by its name.
Pending = Callable[[str], Blob]
# Gives a blob of the workspace, or None if it holds no tensor.
Reader = Callable[[str], Blob | None]

# The inputs after the first are weights.
_LAYER = re.compile(r".*(Conv|FC|Norm|SpatialBN|Affine|PRelu).*")
# A model leaves these out, though they stop a run, or read or write files.
_WITH_EFFECTS = re.compile(
    r"Assert|EnforceFinite|Save|Load|Checkpoint|Snapshot|\w*Dequeue\w+|\w+(DB|Image|Video|Audio)Input|ImageInput"
)
# After so many inner blobs of one run, the program is taken to want them all.
_MOST_SINGLE_FETCHES = 2


def _with_inner(ops: Sequence[Any]) -> Iterator[Any]:
    for op in ops:
        yield op
        for argument in op.arg:
            yield from _with_inner(argument.n.op)


def _written(net: Any) -> set[str]:
    return {name for op in _with_inner(net.op) for name in op.output}


def _branches(op: Any) -> list[Any]:
    arguments = arguments_of(op)
    return [arguments.get(name, NetDef()) for name in ("then_net", "else_net")]


def _is_uneven(op: Any) -> bool:
    """A model cannot give a blob that only one branch writes, so such an If is decided in Python."""
    return bool(op.type == "If" and operator.ne(*map(_written, _branches(op))))


class Plan:
    """A net, as the models between its uneven Ifs."""

    def __init__(self, net: Any, results: Sequence[str] = (), settings: Settings | None = None) -> None:
        ops, results = list(net.op), [*results, *net.external_output]
        gpus = [
            each.device_option.device_id
            for each in (net, *ops)
            if each.device_option.device_type == PB2["CUDA"]
        ]
        settings = Settings(gpus[0]) if gpus else settings or Settings()
        self._steps: list[_Part | tuple[str, list[Plan]]] = []
        start = 0
        for index in (index for index, op in enumerate(ops) if _is_uneven(op)):
            needed = [*results, *(name for op in _with_inner(ops[index:]) for name in op.input)]
            branches = [Plan(each, results, settings) for each in _branches(ops[index])]
            self._steps += [_Part(ops[start:index], needed, settings), (ops[index].input[0], branches)]
            start = index + 1
        self._steps.append(_Part(ops[start:], results, settings))

    def run(self, read: Reader, write: Callable[[Mapping[str, Blob | Pending]], None]) -> None:
        for step in self._steps:
            if isinstance(step, _Part):
                write(step.run(read))
            elif (condition := read(step[0])) is None:
                raise _empty(step[0])
            else:
                step[1][not condition.array.item()].run(read, write)


class _Part:
    def __init__(self, ops: Sequence[Any], needed: Sequence[str], settings: Settings) -> None:
        self._settings = settings
        self._ops: list[Any] = []
        # Those that run before the other operators, and the blobs that they make, unless they are random.
        self._fills: list[tuple[Any, Blob | None]] = []
        self._reads: dict[str, None] = {}
        self._writers: dict[str, Any] = {}
        self._weight_like: set[str] = set()
        unread: dict[str, None] = {}
        for op in ops:
            if blobs.is_fill(op) and op.output[0] not in self._reads and op.output[0] not in self._writers:
                self._fills.append((op, None if op.type in blobs.RANDOM_FILLS else blobs.filled(op)))
                continue
            self._ops.append(op)
            for each in _with_inner([op]):
                self._note(each)
                unread = {name: None for name in unread if name not in each.input}
            unread |= dict.fromkeys(op.output[:1])
        # A blob that is read and then written is state, which the next run needs.
        results = [name for name in needed if name in self._writers] or unread
        self._wanted = dict.fromkeys([*results, *(name for name in self._reads if name in self._writers)])
        self._compiled: tuple[Any, Network] | None = None

    def _note(self, op: Any) -> None:
        if op.is_gradient_op or any(name.endswith("_autogen_grad") for name in op.output):
            refuse("Running a Caffe2 net with a backward pass")
        if _WITH_EFFECTS.fullmatch(op.type):
            refuse(
                f"The Caffe2 operator {op.type}", "Take it out of the net, and use FeedBlob and FetchBlob."
            )
        self._reads |= {name: None for name in op.input if name not in self._writers}
        self._writers |= dict.fromkeys(op.output, op)
        self._weight_like.update(op.input[1:] if _LAYER.fullmatch(op.type) else ())

    def run(self, read: Reader) -> dict[str, Blob | Pending]:
        """What the net writes."""
        made = {op.output[0]: blob or blobs.filled(op) for op, blob in self._fills}
        if not self._wanted:
            return dict(made)
        inputs = {name: blob for name in self._reads if (blob := made.get(name) or read(name))}
        key = list(self._wanted), [blob for blob in inputs.values() if blob.grid]
        if self._compiled is None or self._compiled[0] != key:
            self._compiled = key, self._network(key[0], inputs)
        results = self._results(self._compiled[1], key[0], inputs)
        later = dict.fromkeys(self._writers, partial(self._fetch, inputs, results, len(results)))
        return {**made, **later, **results}

    def _network(self, outputs: list[str], inputs: Mapping[str, Blob]) -> Network:
        fills = [blobs.int8_fill(name, blob) for name, blob in inputs.items() if blob.grid]
        names = [name for name, blob in inputs.items() if not blob.grid]
        net = NetDef(op=[*fills, *self._ops], external_input=names, external_output=outputs)
        fed = [
            name
            for name in names
            if name in self._writers or not (inputs[name].is_filled or name in self._weight_like)
        ]
        load = partial(opregistry.loads, net.SerializeToString(), format="caffe2")
        return Network(load, names, fed, self._settings)

    def _results(self, network: Network, outputs: list[str], inputs: Mapping[str, Blob]) -> dict[str, Blob]:
        return {
            name: Blob(array, blobs.grid_of(self._writers[name]) if array.dtype.kind in "iu" else None)
            for name, array in zip(outputs, network(_Present(inputs)), strict=True)
        }

    def _fetch(self, inputs: Mapping[str, Blob], results: dict[str, Blob], at_first: int, name: str) -> Blob:
        if name not in results and len(results) - at_first == _MOST_SINGLE_FETCHES:
            firsts = [op.output[0] for op in self._ops if op.output and op.output[0] not in results]
            outputs = list(dict.fromkeys([name, *firsts]))
            # If one of them cannot be had, the others are still tried one by one.
            with suppress(opregistry.Error):
                results |= self._results(self._network(outputs, inputs), outputs, inputs)
        if name not in results:
            results |= self._results(self._network([name], inputs), [name], inputs)
        self._wanted[name] = None
        return results[name]


class _Present(dict[str, Blob]):
    def __missing__(self, name: str) -> Blob:
        raise _empty(name)


def _empty(name: str) -> FrameworkError:
    return FrameworkError(f"The net reads the blob {name!r}, which holds nothing. Feed it first.")
