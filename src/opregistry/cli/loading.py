"""Reads the model that a command names."""

from __future__ import annotations

from opregistry.cli.options import Source
from opregistry.cli.terminal import say, working
from opregistry.model import Model, load


def load_model(source: Source) -> Model:
    with working(f"Reading {source.path}"):
        model = load(source.path, source.weights, outputs=source.outputs)
    for note in model.notes:
        say(f"Note: {note}")
    return model
