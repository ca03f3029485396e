"""From `-i [NAME=]FILE` arguments to a model's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opregistry.cli.arrays import with_prefix
from opregistry.cli.images import SIZE_INPUTS, image_feed, size_input
from opregistry.cli.options import ImageOptions
from opregistry.cli.terminal import say
from opregistry.errors import Error
from opregistry.graph.legacy import LegacyGraph
from opregistry.io.numpy_files import read_arrays


@dataclass
class Feeds:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    # The names of the classes, where the model's folder has them.
    labels: list[str] = field(default_factory=list)


def read_feeds(legacy: LegacyGraph, arguments: Sequence[str], options: ImageOptions) -> Feeds:
    """Files without a name go, in order, to the inputs that are left. A named one overrides an archive."""
    names = legacy.input_names()
    feeds = Feeds()
    # An image stays a path until its input is known.
    given: dict[str, np.ndarray | Path] = {}
    unnamed: list[np.ndarray | Path] = []
    for argument in arguments:
        name, file = _name_and_file(argument, names)
        feeds.files.append(file)
        contents = read_arrays(file)
        if isinstance(contents, dict):
            contents = _from_archive(contents, name, names, file)
        if isinstance(contents, dict):
            given = {**contents, **given}
        elif name is None:
            unnamed.append(file if contents is None else contents)
        else:
            given[name] = file if contents is None else contents
    for each in unnamed:
        left = [
            name
            for name in names
            if name not in given and not (isinstance(each, Path) and name in SIZE_INPUTS)
        ]
        if not left:
            raise Error(f"There are more files than inputs. The model's inputs are {names}.")
        given[left[0]] = each

    feeds.arrays = {name: array for name, array in given.items() if not isinstance(array, Path)}
    images = {name: file for name, file in given.items() if isinstance(file, Path)}
    if not images and options != ImageOptions():
        raise Error("--size, --channels, --mean and --scale apply to images, and no input is one.")
    for name, file in images.items():
        feeds.arrays[name], geometry, feeds.labels = image_feed(legacy, name, file, options)
        for value in legacy.graph.inputs:
            if value.name in SIZE_INPUTS and value.name not in feeds.arrays:
                feeds.arrays[value.name] = row = size_input(value, geometry)
                say(f"Filled {value.name!r} with [{', '.join(f'{number:.6g}' for number in row[0])}].")
    return feeds


def _name_and_file(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """A name or a path may itself hold an equals sign."""
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(name + "="):
            return name, Path(argument[len(name) + 1 :]).expanduser()
    name, equals, _ = argument.partition("=")
    if equals and not Path(argument).exists():
        raise Error(f"The model has no input {name!r}. Its inputs are {list(names)}.")
    return None, Path(argument)


def _from_archive(
    arrays: dict[str, np.ndarray], name: str | None, names: Sequence[str], file: Path
) -> np.ndarray | dict[str, np.ndarray]:
    """A recording's inputs have the keys `in:<name>`. What the model does not take is passed over."""
    arrays = with_prefix(arrays, "in:") or arrays
    if name is None and (named := {key: arrays[key] for key in names if key in arrays}):
        return named
    if name is not None and name in arrays:
        return arrays[name]
    if len(arrays) == 1 and (name is not None or "arr_0" in arrays):
        return next(iter(arrays.values()))
    if not names:
        return {}
    raise Error(f"{file} holds {list(arrays)[:10]}, but the model's inputs are {list(names)}.")
