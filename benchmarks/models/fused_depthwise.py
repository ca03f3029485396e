"""Times whole models with their depthwise layers on the engine's convolution, on the core's kernel, and on
that kernel with their activations fused.

PYTHONPATH=tests python benchmarks/models/fused_depthwise.py [--device cuda] [--provider NAME] CASE ...

A CASE is LABEL=MODEL:SHAPE. With PyTorch on a GPU, inputs and results stay there.
"""

import argparse
import statistics
from functools import partial
from unittest import mock

from compare import check, load_case

from opregistry.execution.runner import ArrayRunner, Settings
from opregistry.execution.timing import milliseconds
from opregistry.passes import depthwise

VARIANTS = {
    "engine's own": {"wins_on": lambda device: False},
    "kernel": {"wins_on": lambda device: True, "_activation": lambda node: None},
    "fused": {"wins_on": lambda device: True},
}
_ROUNDS = 5


def on_gpu(run, feeds):
    import torch

    outputs = run(feeds)
    torch.cuda.synchronize()
    return outputs


def measure(text, precision, options):
    label, model, [feeds, *_] = load_case(text, None)
    expected, runs, timed = model.run(feeds), {}, feeds
    settings = {"device": options.device, "precision": precision, "providers": options.provider}
    settings["threads"] = options.threads
    for name, patches in VARIANTS.items():
        with mock.patch.multiple(depthwise, **patches):
            if options.compile:
                run = model.compile(feeds, **settings).run
            else:
                run = ArrayRunner(model._source, None, Settings(**settings))
            if check(f"{name} {precision}", [run(feeds) for _ in range(3)][-1], expected):
                runs[name] = run
    if options.device == "cuda" and not options.provider:
        import torch

        timed = {name: torch.from_numpy(array).cuda() for name, array in feeds.items()}
        runs = {name: partial(on_gpu, run) for name, run in runs.items()}
    seconds = options.seconds / _ROUNDS
    rounds = [
        [statistics.median(milliseconds(run, [timed], seconds)) for run in runs.values()]
        for _ in range(_ROUNDS)
    ]
    times = zip(runs, map(min, zip(*rounds, strict=True)), strict=True)
    print(f"{label}, {precision}:", ", ".join(f"{name} {each:.3f} ms" for name, each in times), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--provider", action="append", default=[], help="run in onnxruntime, on this one")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--precision", action="append", default=[])
    parser.add_argument("--compile", action="store_true", help="time Model.compile, and not Model.run")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each variant")
    options = parser.parse_args()
    for text in options.cases:
        for precision in options.precision or ["float32"]:
            measure(text, precision, options)


if __name__ == "__main__":
    main()
