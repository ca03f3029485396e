"""The part of a net that computes its results: without data loading, gradients, updates or scopes."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opregistry.formats.caffe2.netdef import Net, Op

_LOADER = re.compile(
    r"\w*DequeueBlobs|DequeueRebatchingQueue|TensorProtosDBInput|(Image|Video|Audio)Input|Read\w+Batch"
    r"|TextFileReaderRead"
)
# Their only effects are on logs, memory and files.
_WITHOUT_RESULT = ("Print", "Free", "ZeroGradient", "CreateScope", "Save", "Checkpoint", "Snapshot")
_FORWARD_DESPITE_NAME = ("StopGradient", "NegateGradient", "ZeroGradient")


@dataclass
class Forward:
    net: Net
    # Whether the net had a backward pass.
    trains: bool
    # What its data loaders wrote. These are inputs, even if a checkpoint holds the last batch.
    loaded: frozenset[str]
    notes: list[str]


def forward_part(net: Net) -> Forward:
    """A training net's outputs become its losses, and what a data loader writes becomes an input."""
    ops = list(_inlined(net.ops, itertools.count()))
    loaded = [name for op in ops if _LOADER.fullmatch(op.type) for name in op.outputs]
    ops = [op for op in ops if not _LOADER.fullmatch(op.type)]
    inputs, outputs, notes = list(dict.fromkeys(loaded + net.inputs)), net.outputs, []
    losses = [op.inputs[0] for op in ops if _seeds_gradient(op)]
    trains = any(map(_is_gradient, ops)) and bool(losses or not outputs)
    if trains:
        kept = list(_before_gradients(ops))
        notes.append(
            f"This is a training net. Its {len(ops) - len(kept)} gradient and update operators were dropped."
        )
        ops, outputs = kept, list(dict.fromkeys(losses))
    return Forward(Net(ops, inputs, outputs), trains, frozenset(loaded), notes)


def _is_gradient(op: Op) -> bool:
    by_name = re.search(r"Gradient|Grad$", op.type) is not None and op.type not in _FORWARD_DESPITE_NAME
    return op.is_gradient or by_name


def _seeds_gradient(op: Op) -> bool:
    """The backward pass starts from a fill in the shape of each loss. The memory optimiser renames it."""
    value = op.arguments.get("value")
    if op.type != "ConstantFill" or len(op.inputs) != 1 or not value:
        return False
    return any(
        name.endswith("_grad") or (value == 1 and re.search(r"__m\d+_shared$", name)) for name in op.outputs
    )


def _before_gradients(ops: list[Op]) -> Iterator[Op]:
    backward: set[str] = set()
    for op in ops:
        is_schedule = op.type in ("Iter", "AtomicIter", "LearningRate")
        if is_schedule or _is_gradient(op) or _seeds_gradient(op) or not backward.isdisjoint(op.inputs):
            backward.update(op.outputs)
        else:
            backward.difference_update(op.outputs)
            yield op


def _inlined(ops: list[Op], numbers: Iterator[int]) -> Iterator[Op]:
    """With each Do replaced by its net, whose own blobs get names that no other has."""
    for op in ops:
        if op.type == "Do" and not op.is_gradient:
            yield from _inlined(_scoped_net(op, next(numbers)).ops, numbers)
        elif op.type not in _WITHOUT_RESULT:
            yield _with_nets(op, lambda net: dataclasses.replace(net, ops=list(_inlined(net.ops, numbers))))


def _scoped_net(op: Op, number: int) -> Net:
    # The last input and the last output are the scope itself.
    outer = op.inputs[:-1] + op.outputs[:-1]
    inner, places = op.several("inner_blobs", str), op.several("outer_blobs_idx", int)
    if len(inner) != len(places) or not all(0 <= place < len(outer) for place in places):
        raise op.misfit("does not match its blobs to those of its net")
    net, bound = op.one("net", Net), {name: outer[place] for name, place in zip(inner, places, strict=True)}
    return _renamed(net, lambda name: bound.get(name, f"scope{number}/{name}"))


def _renamed(net: Net, rename: Callable[[str], str]) -> Net:
    def renamed(op: Op) -> Op:
        op = dataclasses.replace(
            op, inputs=list(map(rename, op.inputs)), outputs=list(map(rename, op.outputs))
        )
        return op if op.type == "Do" else _with_nets(op, lambda inner: _renamed(inner, rename))

    return Net(list(map(renamed, net.ops)), list(map(rename, net.inputs)), list(map(rename, net.outputs)))


def _with_nets(op: Op, change: Callable[[Net], Net]) -> Op:
    changed = {name: change(value) for name, value in op.arguments.items() if isinstance(value, Net)}
    return dataclasses.replace(op, arguments=op.arguments | changed) if changed else op
