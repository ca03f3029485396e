"""`port`."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opregistry.api.arrays import save_arrays
from opregistry.api.inputs import Feeds
from opregistry.api.model import Model
from opregistry.api.saving import Port
from opregistry.cli.loading import load_model, read_inputs
from opregistry.cli.options import Form, Image, Precision, Source, parse_inputs, parse_shapes
from opregistry.cli.terminal import FAILED, counted, explain, report, running, say, say_table, working
from opregistry.core import IS_BUILT
from opregistry.errors import Error
from opregistry.formats.reading import graph_file, weights_in
from opregistry.images.decoding import images_in
from opregistry.io.files import files_in, refuse_overwrite

_SUFFIXES = {Form.ONNX: ".onnx", Form.TORCH: "", Form.WEIGHTS: ".npz"}
# File names that say less than their folder's does.
_USUAL_STEMS = ("model", "inference", "predict_net", "__model__")
_NAMED_LAYERS = 5


@dataclass(frozen=True)
class Job:
    form: Form
    inputs: Sequence[str]
    image: Image
    shapes: Sequence[str]
    opset: int | None
    native: bool
    losses: bool
    check: bool
    overwrite: bool
    nested: bool
    precision: Precision
    calibration: Sequence[str]
    static: bool


@dataclass(frozen=True)
class Outcome:
    status: int
    summary: str


def port_models(sources: Sequence[Source], out: Path, job: Job) -> int:
    for_onnx = {
        "opset": job.opset is not None,
        "precision": job.precision is not Precision.FLOAT32,
        "calibration": job.calibration,
        "static": job.static,
    }
    if job.form is not Form.ONNX and (given := [name for name, is_given in for_onnx.items() if is_given]):
        raise Error(f"--{given[0]} does not apply to --to {job.form}.")
    if (job.precision is Precision.INT8) != bool(job.calibration):
        raise Error("--precision int8 and --calibration, with inputs like the real ones, need each other.")
    if (job.losses or job.nested) and job.form is not Form.TORCH:
        raise Error(f"--{'losses' if job.losses else 'nested'} applies only to --to torch.")
    if len(sources) == 1:
        into_folder = out.is_dir() and job.form is not Form.TORCH
        return _port_one(sources[0], _targets(sources, out, job.form)[0] if into_folder else out, job).status
    if sources[0].weights is not None:
        raise Error("--weights belongs to one model, and several are named.")
    if not out.is_dir() and (out.exists() or out.suffix.lower() in (".onnx", ".npz", ".safetensors", ".py")):
        raise Error(f"With several models, -o names a folder, not {out}.")

    # Found before anything is written, since a port may land in a later model's folder.
    inputs = [each.path for each in sources]
    for index, source in enumerate(sources):
        with suppress(Error):
            inputs[index] = graph_file(source.path)
    outcomes: list[tuple[Path, str, Outcome]] = []
    for source, file, target in zip(sources, inputs, _targets(sources, out, job.form), strict=True):
        say(f"{source.path} ({len(outcomes) + 1} of {len(sources)})", bold=True)
        try:
            refuse_overwrite(target, inputs)
            outcome = _port_one(replace(source, path=file), target, job)
            result = f"{'ported' if outcome.status == 0 else 'FAILED its check'}: {target}"
        except Exception as error:
            outcome, result = Outcome(report(error), explain(error).split("\n")[0][:100]), "FAILED"
        outcomes.append((source.path, result, outcome))
        say()
    say_table(
        [(path, result, each.summary) for path, result, each in outcomes], ("model", "result", "detail"), ""
    )
    return max(outcome.status for *_, outcome in outcomes)


def _targets(sources: Sequence[Source], folder: Path, form: Form) -> list[Path]:
    stems: list[str] = []
    for source in sources:
        path = source.path.resolve()
        stem = path.name if path.is_dir() else re.sub(r"(?i)(-symbol|\.tar)$", "", path.stem)
        stem = first = path.parent.name if stem in _USUAL_STEMS and not path.is_dir() else stem
        count = 1
        while stem in stems:
            count += 1
            stem = f"{first}_{count}"
        stems.append(stem)
    return [folder / (stem + _SUFFIXES[form]) for stem in stems]


def _port_one(source: Source, out: Path, job: Job) -> Outcome:
    if job.form is Form.WEIGHTS:
        return Outcome(0, _write_weights(source, out))
    port = _write(source, out, job)
    summary = _describe(port, job.form)
    if not job.check:
        return Outcome(0, summary)
    with running(f"Checking {out}"):
        found = port.check()
    if found.passed and not found.compared_on:
        say(f"Not checked: {found.text}. The port does load.")
        return Outcome(0, f"{summary}, not checked")
    say(f"Check {'passed' if found.passed else 'FAILED'}: {found.text}.", bold=True)
    if found.compared_on:
        runtime = "onnxruntime with the library" if port.core_nodes else "stock onnxruntime"
        ran = "the module in PyTorch" if job.form is Form.TORCH else f"the file in {runtime}"
        path = "the native path" if IS_BUILT else "the lowerings that it was made from"
        say(f"  It ran {ran} against {path}, on {found.compared_on}.")
        say(
            "  That compares two of opregistry's own paths. "
            "`opregistry verify` compares with the old framework."
        )
    return Outcome(0 if found.passed else FAILED, f"{summary}, {found.text}")


def _write(source: Source, out: Path, job: Job) -> Port:
    """The model ends with this call, so that the check need not hold its weights twice."""
    model = load_model(source)
    # The options for images may be meant for the calibration alone.
    feeds = read_inputs(model, job.inputs, job.image if job.inputs or not job.calibration else {})
    samples = _read_calibration(model, job)
    refuse_overwrite(out, [file for each in (feeds, *samples) for file in each.files])
    shapes = parse_shapes(job.shapes, model.input_names)
    with working(f"Porting {source.path}"):
        if job.form is Form.TORCH:
            return model.save_torch(
                out, feeds, job.native, job.losses, shapes=shapes, overwrite=job.overwrite, nested=job.nested
            )
        return model.save(
            out,
            feeds,
            job.native,
            opset=job.opset,
            shapes=shapes,
            precision=job.precision.value,
            calibration=[{**feeds, **each} for each in samples] or None,
            static=job.static,
        )


def _read_calibration(model: Model, job: Job) -> list[Feeds]:
    """Each file is one sample. The inputs that it does not hold come from -i."""
    reader, samples = model.input_reader(**job.image), []
    for each in parse_inputs(job.calibration, model.input_names):
        name, path = each if isinstance(each, tuple) else (None, each)
        files = [path]
        if path.is_dir():
            files = [file for file in files_in(path) if file.suffix.lower() in (".npy", ".npz")] or images_in(
                path
            )
            if not files:
                raise Error(f"There is no image, .npy or .npz in the folder {path}.")
        samples += [reader.read(file if name is None else (name, file)) for file in files]
    if samples:
        say(f"Read {counted(len(samples), 'sample')} for the calibration.")
    return samples


def _describe(port: Port, form: Form) -> str:
    """Returns a summary for the table of several models."""
    written = " and ".join(map(str, port.files))
    rows = [("input", each.name, each) for each in port.inputs]
    if form is Form.TORCH:
        say(f"Wrote {written}. `load()` in the first gives the module.")
        say_table(rows)
        return "needs opregistry" if port.core_nodes else "plain PyTorch"
    summary = f"{counted(port.nodes, 'node')}, opset {port.opset}"
    megabytes = sum(file.stat().st_size for file in port.files) / 1e6
    say(f"Wrote {written}: {summary}, {megabytes:,.{0 if megabytes > 10 else 2}f} MB.")
    say_table(rows + [("output", each.name, each) for each in port.outputs])
    _describe_deployment(port)
    if port.core_nodes:
        say(f"For its {counted(port.core_nodes, 'core node')}, onnxruntime needs ort_library_path().")
    if listed := ", ".join(f"{count} {name}" for name, count in port.data_dependent.most_common()):
        say(f"Data-dependent nodes, which TensorRT or an NPU may refuse: {listed}.")
        say("  --static gives them fixed sizes.")
    if port.cut:
        say(f"  To cut before them: --outputs {shlex.join(port.cut)}")
    return summary


def _describe_deployment(port: Port) -> None:
    padded: dict[str, list[str]] = defaultdict(list)
    for output, counts in zip(port.outputs, port.counts, strict=False):
        for axis, count in counts.items():
            padded[count].append(f"axis {axis} of {output.name}" if axis else output.name)
    for count, outputs in padded.items():
        say(f"{count} tells how many entries are real in {', '.join(outputs)}. Zeros follow them.")
    if kept := port.kept_in_float:
        more = f" and {len(kept) - _NAMED_LAYERS} more" if kept[_NAMED_LAYERS:] else ""
        say(f"Kept in float32, for accuracy: {', '.join(kept[:_NAMED_LAYERS])}{more}.")
    if costliest := list(port.layer_errors.items())[:_NAMED_LAYERS]:
        say("The int8 layers that cause the most error, each measured by itself:")
        say_table([(name, f"{error:.2%}") for name, error in costliest])


def _write_weights(source: Source, out: Path) -> str:
    """A weights file needs no graph."""
    if out.suffix.lower() not in (".npz", ".safetensors"):
        raise Error(f"Weights are written as .npz or .safetensors, not as {out.name}.")
    files = [source.path]
    if source.weights or not source.path.is_file() or not (arrays := weights_in(source.path)):
        model = load_model(source)
        arrays, files = model.weights, model.files
    refuse_overwrite(out, files)
    save_arrays(out, arrays)
    summary = f"{counted(len(arrays), 'array')}, {counted(sum(a.size for a in arrays.values()), 'number')}"
    say(f"Wrote {out}: {summary}.")
    return summary
