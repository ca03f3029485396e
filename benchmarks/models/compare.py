"""Times whole models beside their peers, arrays in and out, and checks each result first.

PYTHONPATH=tests python benchmarks/models/compare.py [--device cuda] [--chart FILE.svg] CASE ...

A CASE is `faster_rcnn`, or LABEL=MODEL:INPUT, where INPUT is a shape such as 1x3x960x960 or a recording.
The frameworks are peers on the CPU where OPREGISTRY_ORACLES names their environments.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import faster_rcnn
import numpy as np

import opregistry
from opregistry.api.benchmark import relative_error
from opregistry.backends.openvino.session import import_openvino
from opregistry.execution.timing import milliseconds
from opregistry.io.onnxruntime_package import onnxruntime

# The feeds take turns, so that a detector's sizes change from call to call.
_SAMPLES = 16
_ROUNDS = 3
_INTERPRETERS = {"paddle": "paddle/v2", "mxnet": "mxnet", "caffe2": "caffe2"}
_FIRST_RESULT = (
    "import sys, numpy, opregistry; opregistry.load(*sys.argv[1:3]).run(dict(numpy.load(sys.argv[3])))"
)


def load_case(text, folder):
    if text == "faster_rcnn":
        samples = [faster_rcnn.feeds(seed) for seed in range(_SAMPLES)]
        return "Faster R-CNN R50-FPN", opregistry.load(*faster_rcnn.write(folder)), samples
    label, _, rest = text.partition("=")
    path, _, given = rest.rpartition(":")
    model = opregistry.load(path)
    if given.endswith(".npz"):
        return label, model, [{key[3:]: x for key, x in np.load(given).items() if key.startswith("in:")}]
    shape, random = [int(size) for size in given.split("x")], np.random.default_rng(0)
    return label, model, [{model.input_names[0]: random.standard_normal(shape, np.float32)} for _ in range(4)]


def in_onnxruntime(message, provider, threads):
    options = onnxruntime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    return partial(onnxruntime().InferenceSession(message, options, [provider]).run, None)


def in_openvino(message, feeds, threads):
    core = import_openvino().Core()
    model = core.read_model(message)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda given: list(request.infer(given, share_inputs=True).values())


def contenders(model, feeds, options):
    """For each name, what makes its function from feeds to outputs."""
    message, device = model.to_onnx(feeds).SerializeToString(), options.device

    def compiled(precision):
        return model.compile(feeds, device=device, precision=precision, threads=options.threads).run

    found = {"run": lambda: partial(model.run, device=device)}
    found |= {f"compile {each}": partial(compiled, each) for each in options.precisions}
    if device == "cpu":
        found["onnxruntime"] = partial(in_onnxruntime, message, "CPUExecutionProvider", options.threads)
        if importlib.util.find_spec("openvino"):
            found["OpenVINO"] = partial(in_openvino, message, feeds, options.threads)
    elif "CUDAExecutionProvider" in onnxruntime().get_available_providers():
        for tf32, name in enumerate(["onnxruntime float32", "onnxruntime tf32"]):
            found[name] = partial(in_onnxruntime, message, ("CUDAExecutionProvider", {"use_tf32": tf32}), 0)
    return found


def check(name, outputs, expected):
    """Rounding may swap two detections, so each output is compared in sorted order."""
    error = max(
        relative_error(np.sort(a, None), np.sort(b, None)) for a, b in zip(outputs, expected, strict=True)
    )
    if error > (1e-1 if name.endswith(("tf32", "float16")) else 2e-3):
        print(f"  {name} differs by {error:.2g}, and is left out")
        return False
    return True


def in_own_framework(model, feeds, expected, options, folder):
    framework = next((each for each in _INTERPRETERS if each in model.inspect(feeds).format.lower()), None)
    if framework is None or "OPREGISTRY_ORACLES" not in os.environ or model.files[1].suffix == ".pkl":
        return {}
    python = Path(os.environ["OPREGISTRY_ORACLES"], _INTERPRETERS[framework], "bin/python")
    np.savez(given := folder / "feeds.npz", **feeds)
    script, out = Path(__file__).with_name("own_framework.py"), folder / "out.npz"
    theirs = [python, script, framework, *model.files[:2], given, out, str(options.threads)]

    def launch(*command, check=True):
        start, environment = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": str(options.threads)}
        subprocess.run(command, check=check, capture_output=True, env=environment)
        return 1e3 * (time.perf_counter() - start)

    # A setting may crash the framework, after it has saved the best of those before.
    out.unlink(missing_ok=True)
    launch(*theirs, str(options.seconds), check=False)
    if not out.exists():
        print("  the framework does not run it here")
        return {}
    results = dict(np.load(out))
    times = {"framework": float(results.pop("milliseconds"))}
    ours = [sys.executable, "-c", _FIRST_RESULT, *model.files[:2], given]
    for name, command in (("first result", ours), ("framework's first result", [*theirs, "0"])):
        times[name] = min(launch(*command) for _ in range(_ROUNDS))
    return times if check("framework", results.values(), expected) else {}


def measure(text, options, folder):
    label, model, samples = load_case(text, folder)
    print(label, flush=True)
    expected, runs = model.run(samples[0]), {}
    for name, make in contenders(model, samples[0], options).items():
        try:
            run = make()
        except RuntimeError as error:
            print(f"  {name} refuses it: {str(error).strip().splitlines()[-1][:100]}")
            continue
        if check(name, [run(samples[0]) for _ in range(3)][-1], expected):
            runs[name] = run
    if text == "faster_rcnn" and importlib.util.find_spec("torchvision"):
        runs["torchvision tf32"] = faster_rcnn.in_torchvision(options.device)
    medians = {name: [] for name in runs}
    for _ in range(_ROUNDS):
        for name, run in runs.items():
            medians[name].append(statistics.median(milliseconds(run, samples, options.seconds / _ROUNDS)))
    times = {name: min(each) for name, each in medians.items()}
    if options.device == "cpu":
        times |= in_own_framework(model, samples[0], expected, options, folder)
    for name, each in times.items():
        print(f"  {name:26}{each:9.2f} ms", flush=True)
    return label, times


def draw(results, title, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.5 + 1.7 * -(-len(results) // 2)), layout="constrained")
    for place, (label, times) in enumerate(results.items(), 1):
        shown = {name: each for name, each in times.items() if "first result" not in name}
        axes = figure.add_subplot(-(-len(results) // 2), 2, place)
        colours = ["#0b6bcb" if name.startswith(("run", "compile")) else "#9aa4ae" for name in shown]
        axes.bar_label(
            axes.barh(list(shown), list(shown.values()), color=colours), fmt="%.1f", padding=2, fontsize=8
        )
        axes.set(xticks=[], xlim=(0, 1.15 * max(shown.values())))
        axes.set_title(label, fontsize=9, loc="left")
        axes.invert_yaxis()
        axes.tick_params(labelsize=8, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title, fontsize=10)
    # Text stays text, and equal figures give equal files.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "opregistry"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", metavar="CASE")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="*", help="for compile; by default, all that the device has")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender")
    parser.add_argument("--chart", type=Path, help="it needs matplotlib")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if options.precisions is None:
        options.precisions = ["float32"] if options.device == "cpu" else ["float32", "tf32", "float16"]
    machine = f"{options.threads} CPU threads"
    if options.device != "cpu":
        import torch  # first, since it loads the CUDA libraries that onnxruntime needs too

        machine = torch.cuda.get_device_name(options.device)
    with tempfile.TemporaryDirectory() as folder:
        results = dict(measure(text, options, Path(folder)) for text in options.cases)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.chart:
        draw(
            results,
            f"Milliseconds a call on {machine}, arrays in and out. Blue is opregistry.",
            options.chart,
        )


if __name__ == "__main__":
    main()
