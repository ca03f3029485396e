"""`run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from opregistry.api.arrays import named_arrays, save_arrays
from opregistry.api.model import Model
from opregistry.cli.loading import load_model, read_inputs
from opregistry.cli.options import Image, InputFile, Source, parse_inputs
from opregistry.cli.terminal import counted, in_turn, report, running, say, say_table
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.tensor_info import type_text
from opregistry.images.classes import are_probabilities, class_scores
from opregistry.images.decoding import images_in
from opregistry.io.files import refuse_overwrite

_TOP_CLASSES = 5
_ROWS_SHOWN = 4


@dataclass(frozen=True)
class Job:
    inputs: Sequence[str]
    image: Image
    out: Path | None
    draw: Path | None
    threshold: float
    labels: Path | None
    native: bool | None
    device: str


def run_model(source: Source, job: Job) -> int:
    model = load_model(source)
    files = parse_inputs(job.inputs, model.input_names)
    names = _class_names(model, job.labels)
    read = [*model.files, *map(_path_of, files), job.labels or model.files[0].with_name("synset.txt")]
    folders = [each for each in files if _path_of(each).is_dir()]
    if len(folders) > 1:
        raise Error("Only one input can be a folder.")
    if job.out and job.out == job.draw and job.out.suffix:
        raise Error(f"-o and --draw both name {job.out}.")
    if folders:
        return _run_folder(model, folders[0], files, job, names, read)

    feeds = read_inputs(model, job.inputs, job.image)
    drawing = job.draw
    if drawing and feeds.pictures and (drawing.is_dir() or not drawing.suffix):
        drawing /= f"{feeds.pictures[0].file.stem}.png"
    for target in filter(None, [job.out, drawing]):
        refuse_overwrite(target, read)
    with running(f"Running {source.path}"):
        results = model.run(feeds, native=job.native, device=job.device)
    kernels = Counter(model.core_nodes(feeds, native=job.native, device=job.device))
    listed = ", ".join(f"{count} {name}" for name, count in kernels.most_common())
    say(f"{counted(kernels.total(), 'node')} ran on core kernels{listed and ': '}{listed}.")
    named = named_arrays(zip(model.output_names, results, strict=True))
    say_table((name, type_text(array), _range_text(array)) for name, array in named.items())
    for name, array in named.items():
        if (rows := class_scores(array, only_output=len(named) == 1)) is not None:
            _say_top_classes(name, rows, names)
    if job.out:
        save_arrays(job.out, named)
        say(f"Wrote {job.out}.")
    if drawing:
        say(f"Drew {_drawer(model, job, names)(feeds, drawing, results)} in {drawing}.")
    return 0


def _run_folder(
    model: Model,
    folder: InputFile,
    files: Sequence[InputFile],
    job: Job,
    names: Sequence[str],
    read: list[Path],
) -> int:
    """The other inputs are the same for every image."""
    if not (images := images_in(place := _path_of(folder))):
        raise Error(f"There is no image in the folder {place}.")
    for target in filter(None, [job.out, job.draw]):
        if not target.is_dir() and (
            target.exists() or target.suffix.lower() in (".npz", ".npy", ".png", ".jpg")
        ):
            raise Error(f"With a folder of images, -o and --draw name folders, not {target}.")
    if job.draw:
        refuse_overwrite(job.draw, [place])
    reader, draw, statuses = model.input_reader(**job.image), _drawer(model, job, names), []
    # a.jpg and a.png must not share their results' names.
    stems = Counter(name.lower() for image in images for name in {image.stem, image.name})
    for image in in_turn(images, f"Running {place}"):
        chosen = (folder[0], image) if isinstance(folder, tuple) else image
        try:
            feeds = reader.read(*(chosen if each is folder else each for each in files))
            results = model.run(feeds, native=job.native, device=job.device)
        except UnsupportedError:
            raise
        except Error as error:
            statuses.append(report(error if image.name in str(error) else Error(f"{image}: {error}")))
            continue
        stem = image.stem if stems[image.stem.lower()] == 1 else image.name
        named = named_arrays(zip(model.output_names, results, strict=True))
        summary = _in_a_line(named, names)
        if job.out:
            refuse_overwrite(job.out / f"{stem}.npz", read)
            save_arrays(job.out / f"{stem}.npz", named)
        if job.draw:
            summary += f"; drew {draw(feeds, job.draw / f'{stem}.png', results)}"
        say(f"{image.name}: {summary}")
    say(f"Ran {len(images) - len(statuses):,} of {counted(len(images), 'image')}.", bold=True)
    return max(statuses, default=0)


def _drawer(model: Model, job: Job, names: Sequence[str]) -> Callable[..., str]:
    return partial(
        model.draw, class_names=names, threshold=job.threshold, native=job.native, device=job.device
    )


def _path_of(file: InputFile) -> Path:
    return file[1] if isinstance(file, tuple) else file


def _class_names(model: Model, labels: Path | None) -> list[str]:
    """A file that nobody asked for does not stop the run."""
    try:
        return model.class_names(labels)
    except Error as error:
        if labels is not None:
            raise
        say(f"Note: the classes are shown with no names. {error}")
        return []


def _in_a_line(outputs: dict[str, np.ndarray], names: Sequence[str]) -> str:
    for array in outputs.values():
        if (rows := class_scores(array, only_output=len(outputs) == 1)) is not None and len(rows) == 1:
            best = int(rows.argmax())
            return f"{names[best] if len(names) == rows.size else f'class {best}'} {rows[0, best]:.4f}"
    return ", ".join(map(type_text, outputs.values()))


def _say_top_classes(name: str, rows: np.ndarray, class_names: Sequence[str]) -> None:
    named = len(class_names) == rows.shape[1]
    if class_names and not named:
        say(f"Note: {counted(len(class_names), 'label')} do not fit the {rows.shape[1]} columns of {name}.")
    for index, row in enumerate(rows[:_ROWS_SHOWN]):
        where = f"{name}[{index}]" if len(rows) > 1 else name
        say(f"Top classes of {where}{'' if named or are_probabilities(rows) else ', if it holds scores'}:")
        best = np.argsort(-row, kind="stable")[:_TOP_CLASSES]
        say_table((column, f"{row[column]:.4f}", class_names[column] if named else "") for column in best)


def _range_text(array: np.ndarray) -> str:
    if not array.size:
        return "empty"
    if array.dtype.kind in "UOc":
        return str(array.flat[0])[:60]
    numbers = array[~np.isnan(array)]
    parts = [f"from {float(numbers.min()):.6g} to {float(numbers.max()):.6g}"] if numbers.size else []
    return ", ".join(parts + [f"{array.size - numbers.size} NaN"] * (numbers.size < array.size))
