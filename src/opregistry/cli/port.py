"""`port`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opregistry.cli.inputs import read_feeds
from opregistry.cli.loading import load_model
from opregistry.cli.options import Form, Source
from opregistry.cli.terminal import say
from opregistry.cli.weights import port_weights
from opregistry.errors import UnsupportedError
from opregistry.files import refuse_overwrite


def port_model(source: Source, out: Path, form: Form, inputs: Sequence[str], native: bool) -> None:
    if form is Form.WEIGHTS:
        port_weights(source, out)
        return
    if form is Form.TORCH:
        raise UnsupportedError("PyTorch source cannot be written yet.")
    model = load_model(source)
    feeds = read_feeds(model, inputs)
    refuse_overwrite(out, [*model.files, *feeds.files])
    model.save(out, feeds.arrays, native)
    say(f"Wrote {out}.")
