"""Lowers a recorded call of every operator with each integer attribute made absurd in turn.

Usage: PYTHONPATH=tests python -m fuzz.attributes FRAMEWORK [OPERATOR ...]
"""

import sys
from contextlib import suppress
from functools import partial

import opregistry
from differential import recordings
from differential.draw import flat
from fuzz.watch import Watch
from opregistry import catalog
from opregistry.catalog import lists
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import lower
from opregistry.graph.lowering import lowering_of
from opregistry.graph.signature import type_name
from opregistry.graph.target import Target

ABSURD = (10**12, 2**31 - 1, 0, -(10**12))


def lower_call(entry, inputs, attributes):
    arrays = flat(inputs)
    if any(isinstance(each, list) for each in inputs):
        attributes = attributes | {lists.LENGTHS: lists.lengths_of(inputs)}
    graph = one_node_graph(entry.framework, entry.name, [each is not None for each in arrays], attributes)
    feeds = {f"input{index}": each for index, each in enumerate(arrays) if each is not None}
    lower(graph, Target("onnx", native=False), examples_of(feeds))


def changes(lowering, attributes):
    given = lowering.relevant(attributes)
    for name, parameter in lowering.signature.attributes.items():
        if type_name(parameter.annotation) in ("int", "int[]"):
            value = given.get(name, parameter.default)
            for number in ABSURD:
                yield {name: [number] * max(len(value), 1) if isinstance(value, list | tuple) else number}


def main(framework, *operators):
    calls = {call.op: call for call, _ in recordings.read(recordings.path_of(framework, recordings.SAMPLE))}
    watch, seen = Watch(cpu_seconds=1), set()
    for name, call in calls.items():
        entry = catalog.resolve(name)
        lowering = lowering_of(entry)
        if lowering is None or lowering.function in seen or (operators and entry.name not in operators):
            continue
        seen.add(lowering.function)
        for index, change in enumerate(changes(lowering, call.attributes)):
            if index == 0:  # so that imports do not count as a hang
                with suppress(opregistry.Error):
                    lower_call(entry, call.inputs, call.attributes)
            watch.finds_a_fault(
                partial(lower_call, entry, call.inputs, call.attributes | change), f"{name} {change}"
            )
    print(f"{watch.trials} trials of {len(seen)} lowerings, {len(watch.findings)} faults")
    return bool(watch.findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
