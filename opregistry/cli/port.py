"""`port`."""

from __future__ import annotations

import gc
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opregistry.api.porting import Ported, lower_for_shapes, port
from opregistry.backends.onnx_file.writer import write_onnx
from opregistry.cli import self_check
from opregistry.cli.inputs import read_feeds
from opregistry.cli.loading import TensorType, read_source
from opregistry.cli.options import Form, ImageOptions, Source, parse_shapes
from opregistry.cli.terminal import FAILED, counted, explain, report, running, say, say_table, working
from opregistry.cli.weights import port_weights
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import Error
from opregistry.execution.feeds import checked_examples
from opregistry.execution.runner import require_torch
from opregistry.graph.target import Target
from opregistry.io.files import refuse_overwrite
from opregistry.passes.naming import name_sizes

_SUFFIXES = {Form.ONNX: ".onnx", Form.TORCH: "", Form.WEIGHTS: ".npz"}
_TORCH_FILES = ("model.py", "weights.safetensors")
# File names that say less than their folder's does.
_USUAL_STEMS = ("model", "inference", "predict_net", "__model__")


@dataclass(frozen=True)
class Job:
    form: Form
    inputs: Sequence[str]
    image: ImageOptions
    shapes: Sequence[str]
    opset: int | None
    native: bool
    losses: bool
    check: bool


@dataclass(frozen=True)
class Outcome:
    status: int
    summary: str


def port_models(sources: Sequence[Source], out: Path, job: Job) -> int:
    if job.opset is not None and job.form is not Form.ONNX:
        raise Error(f"--opset does not apply to --to {job.form}.")
    if job.losses and job.form is not Form.TORCH:
        raise Error("--losses applies only to --to torch.")
    if len(sources) == 1:
        into_folder = out.is_dir() and job.form is not Form.TORCH
        return _port_one(sources[0], _targets(sources, out, job.form)[0] if into_folder else out, job).status
    if sources[0].weights is not None:
        raise Error("--weights belongs to one model, and several are named.")
    if not out.is_dir() and (out.exists() or out.suffix.lower() in (".onnx", ".npz", ".safetensors", ".py")):
        raise Error(f"With several models, -o names a folder, not {out}.")

    outcomes: list[tuple[Path, str, Outcome]] = []
    for source, target in zip(sources, _targets(sources, out, job.form), strict=True):
        say(f"{source.path} ({len(outcomes) + 1} of {len(sources)})", bold=True)
        try:
            refuse_overwrite(target, [each.path for each in sources])
            outcome = _port_one(source, target, job)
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
        stem = path.name if path.is_dir() else re.sub(r"-symbol$", "", path.stem)
        stem = first = path.parent.name if stem in _USUAL_STEMS and not path.is_dir() else stem
        count = 1
        while stem in stems:
            count += 1
            stem = f"{first}_{count}"
        stems.append(stem)
    return [folder / (stem + _SUFFIXES[form]) for stem in stems]


def _port_one(source: Source, out: Path, job: Job) -> Outcome:
    if job.form is Form.WEIGHTS:
        return Outcome(0, port_weights(source, out))
    if job.form is Form.TORCH:
        return Outcome(0, _write_torch(source, out, job))
    try:
        summary, reference = _write_onnx(source, out, job)
        if reference is None:
            return Outcome(0, summary)
        # A graph is full of cycles, which hold its weights while the check loads them again.
        gc.collect()
        with running(f"Checking {out}"):
            verdict = self_check.check_file(out, reference, with_library=job.native)
    except self_check.NotChecked as reason:
        say(f"Not checked: {reason}.")
        return Outcome(0, "not checked")
    runtime = "onnxruntime with the library" if job.native else "stock onnxruntime"
    say(f"Check {'passed' if verdict.passed else 'FAILED'}: {verdict.text}.", bold=True)
    say(f"  It ran the file in {runtime} against the native path, on {reference.described}.")
    say("  That compares two of opregistry's own paths. `opregistry verify` compares with the old framework.")
    return Outcome(0 if verdict.passed else FAILED, f"{summary}, {verdict.text}")


def _write_torch(source: Source, folder: Path, job: Job) -> str:
    if folder.suffix == ".py":
        raise Error(f"With --to torch, -o names a folder for {' and '.join(_TORCH_FILES)}, not {folder}.")
    require_torch("--to torch")
    legacy = read_source(source)
    feeds = read_feeds(legacy, job.inputs, job.image)
    for name in _TORCH_FILES:
        refuse_overwrite(folder / name, [*legacy.files, *feeds.files])
    shapes = parse_shapes(job.shapes, legacy.input_names())
    with working(f"Porting {source.path}"):
        from opregistry.backends.torch.source import write_source

        target = Target("torch", job.native, job.losses)
        lowered = lower_for_shapes(legacy, target, checked_examples(legacy, feeds.arrays), shapes)
        written = write_source(lowered, folder)
    say(f"Wrote {' and '.join(map(str, written))}. `load()` in the first gives the module.")
    name_sizes(lowered.model.graph, {})
    say_table(("input", value.name, TensorType.of(value)) for value in lowered.model.graph.inputs)
    return "needs opregistry" if lowered.core_nodes else "plain PyTorch"


def _write_onnx(source: Source, out: Path, job: Job) -> tuple[str, self_check.Reference | None]:
    """Nothing that it returns holds the model's weights."""
    legacy = read_source(source)
    feeds = read_feeds(legacy, job.inputs, job.image)
    inputs = [*legacy.files, *feeds.files]
    refuse_overwrite(out, inputs)
    examples = checked_examples(legacy, feeds.arrays)
    with working(f"Porting {source.path}"):
        ported = port(legacy, examples, job.native, job.opset, parse_shapes(job.shapes, legacy.input_names()))
        written = write_onnx(ported.model, out, inputs)
    graph = ported.model.graph
    summary = f"{counted(sum(1 for _ in graph.all_nodes()), 'node')}, opset {graph.opset_imports['']}"
    megabytes = sum(file.stat().st_size for file in written) / 1e6
    say(
        f"Wrote {' and '.join(map(str, written))}: {summary}, {megabytes:,.{0 if megabytes > 10 else 2}f} MB."
    )
    _describe(ported)
    if not job.check:
        return summary, None
    with running(f"Running {source.path}"):
        return summary, self_check.native_reference(legacy, graph, feeds.arrays)


def _describe(ported: Ported) -> None:
    graph = ported.model.graph
    rows = [("input", value) for value in graph.inputs if value.const_value is None]
    rows += [("output", value) for value in graph.outputs]
    say_table((role, value.name, TensorType.of(value)) for role, value in rows)
    if custom := sum(node.domain.startswith(DOMAIN_PREFIX) for node in graph.all_nodes()):
        say(f"It has {counted(custom, 'core node')}, so onnxruntime needs opregistry.ort_library_path().")
    if not ported.data_dependent:
        return
    listed = ", ".join(f"{count} {name}" for name, count in ported.data_dependent.most_common())
    say(f"Data-dependent nodes, which TensorRT or an NPU may refuse: {listed}.")
    if ported.cut:
        say(f"  To cut before them: --outputs {shlex.join(ported.cut)}")
