"""`inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from opregistry.api.inspection import Inspection
from opregistry.cli.loading import load_quietly, say_notes
from opregistry.cli.options import Source, parse_inputs, parse_shapes
from opregistry.cli.terminal import FAILED, counted, say, say_json, say_table, working


def inspect_model(source: Source, inputs: Sequence[str], shapes: Sequence[str], as_json: bool) -> int:
    model = load_quietly(source, weights_optional=True)
    with working(f"Inspecting {source.path}"):
        feeds = model.input_reader().read(*parse_inputs(inputs, model.input_names))
        report = model.inspect(feeds, shapes=parse_shapes(shapes, model.input_names))
    if as_json:
        say_json(asdict(report))
    else:
        _show(report)
    return FAILED if report.blockers else 0


def _show(report: Inspection) -> None:
    say(f"{report.files[0]}: {report.format}", bold=True)
    say_notes(report.notes, report.repairs)
    parameters = "not known" if report.parameters is None else f"{report.parameters:,}"
    missing = f" ({counted(len(report.missing_weights), 'weight')} not found)" * bool(report.missing_weights)
    say(f"Parameters: {parameters}{missing}")
    for title, tensors in ("Inputs:", report.inputs), ("Outputs:", report.outputs):
        say(title, bold=True)
        say_table((each.name, each) for each in tensors)
    say(f"Operators, in {counted(sum(each.count for each in report.operators), 'node')}:", bold=True)
    say_table((f"{each.count:>4}", each.name, each.support) for each in report.operators)
    for title, lines in ("Only with --native:", report.needs_native), ("Blockers:", report.blockers):
        if lines:
            say(title, bold=True)
            say_table([line] for line in lines)
    if not report.blockers:
        why = "the weights are missing" if missing else "the files leave the inputs open; give -i or --shape"
        say(
            "No blockers." + f" Shapes were not checked, since {why}." * (not report.shapes_checked),
            bold=True,
        )
