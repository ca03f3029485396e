"""Runs a symbol: as one model, or as several with the program's own Python operators between them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import opregistry
from opregistry.compat.mxnet import nodes
from opregistry.compat.mxnet.context import Context, settings_of
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.nodes import Entry, Node
from opregistry.compat.refusals import refuse
from opregistry.compat.running import Network


class Stages:
    def __init__(self, heads: Sequence[Entry], fed: Collection[str], ctx: Context) -> None:
        self._heads, self._ctx = heads, ctx
        order = nodes.ordered(heads)
        self._trains_differently = next(filter(_trains_differently, order), None)
        # A node's stage is the most Python operators on any path to it.
        stage: dict[Node, int] = {}
        for node in order:
            stage[node] = max((stage[source] + source.runs_in_python for source, _ in node.inputs), default=0)
        crossing = [
            entry
            for node in order
            for entry in node.inputs
            if node.runs_in_python or stage[entry.node] < stage[node]
        ]
        kept = [entry for entry in dict.fromkeys([*heads, *crossing]) if not entry.node.is_variable]
        self._names = {entry: f"{entry.name}#{index}" for index, entry in enumerate(kept)}
        self._steps: list[tuple[Any, list[Entry] | Node]] = []
        for number in range(max(stage.values()) + 1):
            results = [
                entry for entry in kept if stage[entry.node] == number and not entry.node.runs_in_python
            ]
            if results:
                earlier = {entry: self._names[entry] for entry in kept if stage[entry.node] < number}
                self._steps.append((_network(results, earlier, fed, ctx), results))
            self._steps += [
                (node.user_operator(), node)
                for node in order
                if node.runs_in_python and stage[node] == number
            ]

    def __call__(self, arrays: Mapping[str, NDArray], is_train: bool) -> list[NDArray]:
        if is_train and (node := self._trains_differently):
            refuse(
                f"Running {node.name!r} ({node.op}) with is_train=True",
                "For inference, pass is_train=False to forward, or for_training=False to bind.",
            )
        made: dict[str, NDArray] = {}
        known: Any = ChainMap(made, arrays) if len(self._steps) > 1 else arrays  # type: ignore[arg-type]

        def read(entry: Entry) -> NDArray:
            return arrays[entry.node.name].copy() if entry.node.is_variable else made[self._names[entry]]

        for run, what in self._steps:
            if isinstance(what, Node):
                inputs = [arrays[x.node.name] if x.node.is_variable else read(x) for x in what.inputs]
                results = {Entry(what, index): each for index, each in enumerate(run(inputs, is_train))}
            else:
                results = {
                    entry: NDArray(each, self._ctx) for entry, each in zip(what, run(known), strict=True)
                }
            made |= {self._names[entry]: each for entry, each in results.items() if entry in self._names}
        return list(map(read, self._heads))


def _network(
    results: list[Entry], earlier: Mapping[Entry, str], fed: Collection[str], ctx: Context
) -> Network:
    heads = nodes.substituted(results, {entry: nodes.variable(name) for entry, name in earlier.items()})
    names = [node.name for node in nodes.ordered(heads) if node.is_variable]
    load = partial(opregistry.loads, nodes.to_json(heads), format="mxnet")
    return Network(load, names, [*fed, *earlier.values()], settings_of(ctx))


def _trains_differently(node: Node) -> bool:
    if "BatchNorm" in node.op:
        return not node.value("use_global_stats")
    if node.op in ("Dropout", "RNN"):
        return bool(node.value("p", node.op == "Dropout"))
    return node.attrs.get("act_type") == "rrelu"
