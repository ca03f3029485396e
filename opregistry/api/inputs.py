"""From array and image files to a model's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from opregistry.errors import Error
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.tensor_info import info_of
from opregistry.images.feeding import SIZE_INPUTS, ImageInput, size_input
from opregistry.images.options import ImageOptions
from opregistry.images.pictures import Picture
from opregistry.io.files import StrPath, refuse_overwrite
from opregistry.io.numpy_files import read_arrays, with_prefix


class Feeds(dict[str, np.ndarray]):
    """Arrays by input name, as `run` takes them.

    files: those that were read.
    notes: what was done to each image, in words.
    """

    def __init__(self) -> None:
        super().__init__()
        self.files: list[Path] = []
        self.notes: list[str] = []
        self.pictures: list[Picture] = []


class InputReader:
    """Reads a model's inputs from files. `Model.input_reader` makes one, which serves for any number."""

    def __init__(self, source: LegacyGraph, options: ImageOptions) -> None:
        self._source, self._options = source, options
        self._images: dict[str, ImageInput] = {}

    def read(self, *files: StrPath | tuple[str, StrPath]) -> Feeds:
        """Each is a .npy, a .npz or an image, alone or after the name of its input.

        Files with no name go, in order, to the inputs that are left. A named one overrides an entry of a
        .npz. Inputs that describe an image's size, such as `im_info`, are filled unless they are given.
        """
        feeds = Feeds()
        named = [
            (each[0], Path(each[1])) if isinstance(each, tuple) else (None, Path(each)) for each in files
        ]
        feeds.files = [file for _, file in named]
        given = _by_input(named, self._source.input_names())
        feeds.update({name: array for name, array in given.items() if not isinstance(array, Path)})
        images = {name: file for name, file in given.items() if isinstance(file, Path)}
        if not images and self._options != ImageOptions():
            raise Error("The size, channels, mean and scale apply to images, and no input is one.")
        for name, file in images.items():
            self._add_image(feeds, name, Picture(file))
        return feeds

    def _add_image(self, feeds: Feeds, name: str, picture: Picture) -> None:
        if name not in self._images:
            self._images[name] = ImageInput(self._source, name, self._options)
        feeds[name] = self._images[name].tensor(picture)
        feeds.pictures.append(picture)
        how = f"{picture.size[0]} by {picture.size[1]}, {self._images[name].method}"
        feeds.notes.append(f"Read {picture.file} as {name!r}: {how}.")
        for info in map(info_of, self._source.graph.inputs):
            if info.name in SIZE_INPUTS and info.name not in feeds:
                feeds[info.name] = row = size_input(info, picture.geometry)
                feeds.notes.append(f"Filled {info.name!r} with [{', '.join(f'{x:.6g}' for x in row[0])}].")


def draw_results(
    feeds: Feeds,
    file: Path,
    outputs: Sequence[np.ndarray] | None,
    run: Callable[[Mapping[str, np.ndarray]], list[np.ndarray]],
    names: Sequence[str],
    threshold: float,
) -> str:
    if not isinstance(feeds, Feeds) or not feeds.pictures:
        raise Error("No input was read from an image, so there is nothing to draw on.")
    from opregistry.images.drawing import draw

    refuse_overwrite(file, feeds.files)
    in_original = not feeds.keys().isdisjoint({"im_shape", "im_size", "scale_factor"})
    if not in_original and "im_info" in feeds and (feeds["im_info"][..., 2:] != 1).any():
        # Some models divide their boxes by this scale, and some do not. With 1, they agree.
        unscaled = feeds["im_info"].copy()
        unscaled[..., 2:] = 1
        outputs = run({**feeds, "im_info": unscaled})
    return draw(
        feeds.pictures[0], run(feeds) if outputs is None else outputs, in_original, file, names, threshold
    )


def _by_input(files: Sequence[tuple[str | None, Path]], names: Sequence[str]) -> dict[str, np.ndarray | Path]:
    """An image stays a path until its input is known."""
    given: dict[str, np.ndarray | Path] = {}
    unnamed: list[np.ndarray | Path] = []
    for name, file in files:
        if name is not None and name not in names:
            raise Error(f"The model has no input {name!r}. Its inputs are {list(names)}.")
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
        taken = {*given, *(SIZE_INPUTS if isinstance(each, Path) else ())}
        if not (left := [name for name in names if name not in taken]):
            raise Error(f"There are more files than inputs. The model's inputs are {names}.")
        given[left[0]] = each
    return given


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
