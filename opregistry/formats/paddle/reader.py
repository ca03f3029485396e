"""Finds a Paddle model's files, and joins its program with its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry.errors import FileError
from opregistry.formats.paddle import lod_interface, program_passes, written_by
from opregistry.formats.paddle.pir import read_pir
from opregistry.formats.paddle.program import Declared, Program
from opregistry.formats.paddle.program_desc import read_program_desc
from opregistry.formats.paddle.ssa import to_graph
from opregistry.formats.paddle.weights import read_records, read_state_dict
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph, weight
from opregistry.graph.value import DType, describe
from opregistry.io.files import files_in, in_any_case, inside, refuse_impostor

_FLUID_GRAPHS = ("__model__", "model")
_FLUID_WEIGHTS = ("__params__", "params", "__variables__")
_STATE_DICTS = (".pdparams", ".pdopt", ".pdema")
_EXPORT = "Export the model with paddle.jit.save or save_inference_model, and load"


def find(path: Path) -> Path | None:
    if path.is_dir():
        return _only_graph(path)
    if not path.exists():
        return _graph_of_prefix(path)
    suffix = path.suffix.lower()
    if suffix in _STATE_DICTS:
        raise FileError(
            f"{path} is a Paddle state dict: it holds weights and no graph. {_EXPORT} the .pdmodel or .json "
            "that this writes. opregistry.load_weights reads the arrays."
        )
    if suffix == ".nb":
        raise FileError(
            f"{path} is a Paddle Lite file, compiled for one device. {_EXPORT} that .pdmodel or .json: "
            "the file that Paddle Lite's opt tool was given."
        )
    if path.name.lower().endswith((".pdiparams", ".pdiparams.info")) or path.name in _FLUID_WEIGHTS:
        prefix = path.with_name(re.sub(r"(?i)\.pdiparams(\.info)?$", "", path.name))
        if graph := _graph_of_prefix(prefix) or _only_graph(path.parent):
            return graph
        raise FileError(
            f"{path} holds Paddle weights, and there is no .pdmodel, .json or __model__ beside it."
        )
    return path if _is_graph(path) else None


def read(graph_file: Path, request: Request) -> LegacyGraph:
    program = _read_program(graph_file)
    written_by.settle(program, request.era)
    lod_interface.add_inputs(program, graph_file)
    lod_interface.add_outputs(program, request.outputs)
    program_passes.free_image_sizes(program)
    program_passes.take_complex_as_pairs(program)
    program_passes.chain_assertions(program.block)
    program_passes.unfreeze_batch_norms(program.block)
    if not request.outputs:
        program_passes.mark_last_squeezes(program.block)
    read_names = program.block.reads() | {name for op in program.block.walk() for name in op.reads()}
    read_names.update(program.block.results, request.outputs or ())
    needed = [name for name in program.weights if name in read_names and name not in program.inputs]
    source = _weights_beside(graph_file) if request.weights is None else request.weights
    arrays, files = _stored(program, needed, source, graph_file)
    missing = [name for name in needed if name not in arrays]
    if missing and not request.weights_optional:
        raise FileError(_about_missing(graph_file, source, missing, found_any=bool(arrays)))
    weights = {name: _weight(name, program.weights[name], arrays.get(name), graph_file) for name in needed}
    name = graph_file.resolve().parent.name if graph_file.name in _FLUID_GRAPHS else graph_file.stem
    return LegacyGraph(
        to_graph(program, weights, graph_file, name),
        notes=program.notes,
        format=program.format,
        files=[graph_file, *files],
        missing_weights=missing,
    )


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    if file.suffix.lower() in _STATE_DICTS:
        return read_state_dict(file)
    if file.is_file() and (file.suffix.lower() == ".pdiparams" or file.name in _FLUID_WEIGHTS):
        refuse_impostor(file)
        graph_file = find(file)  # only the graph has the names
        return _combined(_read_program(graph_file), file) if graph_file else None
    return None


def _read_program(file: Path) -> Program:
    return read_pir(file) if file.suffix.lower() == ".json" else read_program_desc(file)


def _is_graph(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.suffix.lower() == ".pdmodel" or file.name == "__model__":
        return True
    try:
        with file.open("rb") as stream:
            head = stream.read(4096)
    except OSError:
        return False
    if file.suffix.lower() == ".json":
        keys = rb'"base_code"\s*:|"program"\s*:\s*\{\s*"regions"'
        return (
            re.search(keys, head.replace(b"\0", b"")) is not None
            or in_any_case(file.with_suffix(".pdiparams")).is_file()
        )
    # A ProgramDesc opens with its first block, whose index is 0 and whose parent's is -1.
    return re.match(rb"\n[\x80-\xff]{0,5}[\x00-\x7f]\x08\x00\x10\xff{9}\x01", head) is not None


def _graph_of_prefix(prefix: Path) -> Path | None:
    candidates = [in_any_case(prefix.with_name(prefix.name + suffix)) for suffix in (".json", ".pdmodel")]
    return next((file for file in candidates if _is_graph(file)), None)


def _only_graph(folder: Path) -> Path | None:
    graphs = [file for file in files_in(folder) if _is_graph(file)]
    # One model may be saved in two formats, which then share their weights.
    if len({file.stem for file in graphs}) > 1:
        raise FileError(
            f"{folder} holds several models: {', '.join(file.name for file in graphs)}. Name one."
        )
    return graphs[0] if graphs else None


def _weights_beside(graph_file: Path) -> Path:
    """The combined file, or else the folder, which may hold a file for each weight."""
    folder = graph_file.parent
    names = [graph_file.stem + ".pdiparams", graph_file.name.replace("model", "params"), *_FLUID_WEIGHTS]
    candidates = [in_any_case(folder / name) for name in names if name != graph_file.name]
    others = [file for file in files_in(folder) if file.suffix.lower() == ".pdiparams"]
    if len(others) == 1 and not _graph_of_prefix(others[0].with_suffix("")):
        candidates += others
    return next((file for file in candidates if file.is_file()), folder)


def _stored(
    program: Program, needed: list[str], source: Path | Mapping[str, np.ndarray], graph_file: Path
) -> tuple[Mapping[str, np.ndarray], list[Path]]:
    if not isinstance(source, Path) or not needed:
        return ({} if isinstance(source, Path) else source), []
    if source.suffix.lower() in _STATE_DICTS:
        return read_state_dict(source, graph_names=True), [source]
    if not source.is_dir():
        return _combined(program, source), [source]
    files = {name: file for name in needed if (file := _file_of(name, source, graph_file))}
    arrays = {}
    for name, file in files.items():
        if len(records := read_records(file)) != 1:
            raise FileError(f"{file} holds {len(records)} tensors, and should hold one weight.")
        arrays[name] = records[0]
    return arrays, list(files.values())


def _file_of(name: str, folder: Path, graph_file: Path) -> Path | None:
    if (file := inside(folder, name, graph_file)) is None:
        raise FileError(f"{graph_file} has the weight {name!r}, whose file would lie outside {folder}.")
    try:
        return file if file.is_file() else None
    except OSError:
        return None


def _combined(program: Program, file: Path) -> dict[str, np.ndarray]:
    records = read_records(file)
    if len(records) != len(program.weights):
        raise FileError(
            f"{file} holds {len(records)} tensors, and the graph has {len(program.weights)} weights. "
            "They are not of one model, or the file is cut short."
        )
    return dict(zip(sorted(program.weights), records, strict=True))


def _weight(name: str, declared: Declared, stored: np.ndarray | None, graph_file: Path) -> ir.Value:
    if stored is None:
        return ir.Value(name=name)
    array = np.asarray(stored)
    fits = len(declared.shape) == array.ndim and all(
        size in (None, actual) for size, actual in zip(declared.shape, array.shape, strict=True)
    )
    # Quantisation tools leave scales declared as [1] or [], and RNNs their scratch space.
    is_scratch = array.size <= 1 and not (
        array.size and array.dtype.kind == "f" and None not in declared.shape
    )
    # An initialiser that assigns an array may leave a vector where a column is declared.
    fits |= [size for size in declared.shape if size != 1] == [size for size in array.shape if size != 1]
    if not fits and not is_scratch and set(declared.shape) - {1}:
        expected = describe(declared.dtype or DType.FLOAT, declared.shape)
        raise FileError(
            f"{graph_file} declares the weight {name!r} as {expected}, but it is {list(array.shape)}."
        )
    return weight(name, np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array)


def _about_missing(
    graph_file: Path, source: Path | Mapping[str, np.ndarray], missing: list[str], found_any: bool
) -> str:
    if isinstance(source, Path) and source.is_dir() and not found_any:
        expected = "__params__" if graph_file.name in _FLUID_GRAPHS else graph_file.stem + ".pdiparams"
        return f"There is no {expected} in {source}, nor a file for {missing[0]!r}. Name the weights."
    return f"The weights lack {len(missing)} of those that {graph_file} needs, such as {missing[0]!r}."
