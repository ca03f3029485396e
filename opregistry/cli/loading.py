"""Reads the model and the inputs that a command names, and says what was noticed."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.api.inputs import Feeds
from opregistry.api.model import Model, load
from opregistry.cli.options import Image, Source, parse_inputs
from opregistry.cli.terminal import say, working
from opregistry.formats.mappings import parse_mapping


def load_quietly(source: Source, weights_optional: bool = False) -> Model:
    mappings = dict(map(parse_mapping, source.mappings or [])) or None
    with working(f"Reading {source.path}"):
        return load(
            source.path,
            source.weights,
            outputs=source.outputs,
            mappings=mappings,
            era=source.era,
            weights_optional=weights_optional,
        )


def load_model(source: Source) -> Model:
    model = load_quietly(source)
    say_notes(model.notes, model.repairs)
    return model


def say_notes(notes: Sequence[str], repairs: Sequence[str]) -> None:
    for note in notes:
        say(f"Note: {note}")
    for repair in repairs:
        say(f"Repaired: {repair}")


def read_inputs(model: Model, arguments: Sequence[str], image: Image) -> Feeds:
    feeds = model.input_reader(**image).read(*parse_inputs(arguments, model.input_names))
    for note in feeds.notes:
        say(note)
    return feeds
