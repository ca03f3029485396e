"""From `-i [NAME=]FILE` arguments to a model's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opregistry.cli.arrays import read_arrays, with_prefix
from opregistry.errors import Error, FileError
from opregistry.model import Model


@dataclass
class Feeds:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def read_feeds(model: Model, arguments: Sequence[str]) -> Feeds:
    """Files without a name go, in order, to the inputs that are left."""
    feeds = Feeds()
    unnamed = []
    for argument in arguments:
        name, file = _name_and_file(argument, model.input_names)
        feeds.files.append(file)
        contents = read_arrays(file)
        if contents is None:
            raise FileError(f"{file} is not a .npy or .npz file.")
        if isinstance(contents, dict):
            contents = _from_archive(contents, name, model.input_names, file)
        if isinstance(contents, dict):
            feeds.arrays = contents | feeds.arrays
        elif name is None:
            unnamed.append(contents)
        else:
            feeds.arrays[name] = contents
    left = [name for name in model.input_names if name not in feeds.arrays]
    if len(unnamed) > len(left):
        raise Error(f"There are more files than inputs. The model's inputs are {model.input_names}.")
    feeds.arrays |= dict(zip(left, unnamed, strict=False))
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
