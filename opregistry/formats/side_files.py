"""The text files that lie beside a graph, and tell how to feed it and what its classes are called."""

from __future__ import annotations

from pathlib import Path

from opregistry.graph.legacy import LegacyGraph
from opregistry.io.files import decoded, in_any_case, read_text

NAMES = ("inference.yml", "infer_cfg.yml", "model.yml", "deploy.yaml", "synset.txt")


def side_text(source: LegacyGraph, name: str) -> str | None:
    """None if the model has no such file."""
    if source.side_files is not None:
        return decoded(source.side_files[name], name) if name in source.side_files else None
    return read_text(file) if (file := in_any_case(source.files[0].with_name(name))).is_file() else None


def side_files_of(graph_file: Path) -> list[Path]:
    names = [*NAMES, f"{graph_file.stem}.pdiparams.info"]
    return [file for name in names if (file := in_any_case(graph_file.with_name(name))).is_file()]
