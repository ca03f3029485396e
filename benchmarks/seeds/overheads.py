"""What the large-tensor table leaves out: tiny calls, temporary memory, and the convolution in a model."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from cases import FAMILIES
from throughput import training_step
from timing import seconds, wall_clock

import opregistry.torch


def tiny_calls(device: str) -> None:
    x, weight = torch.rand(1, 4, 4, 4, device=device), torch.rand(4, 1, 3, 3, device=device)
    labels, one = torch.zeros(1, 2, 4, 4, dtype=torch.int32, device=device), torch.ones(1, device=device)
    depthwise = {"kernel": (3, 3), "num_filter": 4, "num_group": 4, "no_bias": True}
    calls = {
        "paddle::p_norm": ([x], {}),
        "paddle::kldiv_loss": ([x, x], {}),
        "thnn::binary_cross_entropy": ([x, x], {}),
        "caffe2::SoftmaxFocalLoss": ([x, labels, one], {"num_classes": 2}),
        "mxnet::Convolution": ([x, weight], depthwise),
    }

    for name, (inputs, attributes) in calls.items():
        framework, bare = name.split("::")
        functions = [opregistry.lookup(name), getattr(getattr(torch.ops, framework), bare)]
        for requires_grad in (False, True):
            first = x.detach().requires_grad_(requires_grad)
            ours = (partial(each, first, *inputs[1:], **attributes) for each in functions)
            add, direct, dispatched = least_times(partial(torch.add, first, x), *ours)
            print(
                f"tiny {name} on {device}{', requires_grad' * requires_grad}: {direct * 1e6:.1f} us, "
                f"{direct / add:.1f}x torch.add; "
                f"through torch.ops {dispatched * 1e6:.1f} us, {dispatched / add:.1f}x"
            )
        if device == "cpu":
            [on_arrays] = least_times(partial(functions[0], *(each.numpy() for each in inputs), **attributes))
            print(f"tiny {name} on arrays: {on_arrays * 1e6:.1f} us")


def least_times(*rivals: Callable[[], object]) -> list[float]:
    """In turns, so that a busy spell meets them all."""
    rounds = [[wall_clock(each, 50) for each in rivals] for _ in range(200)]
    return list(map(min, zip(*rounds, strict=True)))


def temporary_memory() -> None:
    for family, cases in FAMILIES.items():
        shares = []
        for case in cases("cuda", torch.float32):
            step = training_step(case.ours, case)
            outputs = case.ours(*case.inputs)
            kept = sum(each.nbytes for each in (outputs if isinstance(outputs, tuple) else [outputs]))
            kept += sum(each.nbytes for each in case.inputs if each.requires_grad)
            del outputs
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step()
            shares.append((torch.cuda.max_memory_allocated() - before - kept) / case.inputs[0].nbytes)
        print(f"temporary memory, {family}: at most {max(shares):.1%} of the input")


def against_onnxruntime() -> None:
    """Both inside onnxruntime, with its threads: our custom node, and its own Conv."""

    def session(
        node: onnx.NodeProto, weight: torch.Tensor, shape: torch.Size
    ) -> onnxruntime.InferenceSession:
        x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        graph = onnx.helper.make_graph(
            [node], "g", [x], [y], [onnx.numpy_helper.from_array(weight.numpy(), "w")]
        )
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("opregistry.mxnet", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Or the idle session's threads would spin on the cores of the one that is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.register_custom_ops_library(opregistry.ort_library_path())
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    gains = {}
    for case in FAMILIES["depthwise"]("cpu", torch.float32):
        x, weight = (each.detach() for each in case.inputs)
        ours = case.ours.keywords  # type: ignore[attr-defined]
        theirs = {"strides": ours["stride"], "pads": ours["pad"] * 2, "group": ours["num_group"]}
        nodes = [
            onnx.helper.make_node("Convolution", ["x", "w"], ["y"], domain="opregistry.mxnet", **ours),
            onnx.helper.make_node("Conv", ["x", "w"], ["y"], **theirs),
        ]
        runs = [partial(session(node, weight, x.shape).run, None, {"x": x.numpy()}) for node in nodes]
        rounds = [[seconds(run, "cpu") for run in runs] for _ in range(3)]
        own, stock = map(min, zip(*rounds, strict=True))
        gains[case.name] = stock / own
    print(f"depthwise forward over onnxruntime's Conv: {geometric_mean(gains.values()):.2f}x")
    print(
        "  slower in:",
        ", ".join(f"{name} ({gain:.2f}x)" for name, gain in gains.items() if gain < 1) or "none",
    )


def ported_training_step(path: str, device: str, batch: int) -> None:
    x = torch.randn(batch, 3, 224, 224, device=device)
    labels, model = torch.zeros(len(x), dtype=torch.long, device=device), opregistry.load(path)

    def step_of(native: bool | None, own_convolution: bool) -> Callable[[], None]:
        module = model.to_torch({model.input_names[0]: x[:1]}, native=native).to(device).train()
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d) and not own_convolution:
                layer.__class__ = torch.nn.Conv2d
        optimizer = torch.optim.SGD(module.parameters(), lr=1e-3)

        def step() -> None:
            optimizer.zero_grad()
            F.cross_entropy(module(x), labels).backward()
            optimizer.step()

        return step

    steps = [step_of(None, True), step_of(None, False), step_of(False, False)]
    rounds = [[wall_clock(step, 4) * 1e3 for step in steps] for _ in range(5)]
    ours, swapped, plain = map(min, zip(*rounds, strict=True))
    print(
        f"{path}, batch {batch}: {ours:.1f} ms; the same module with F.conv2d {swapped:.1f} ms, "
        f"{swapped / ours:.2f}x; with native=False {plain:.1f} ms, {plain / ours:.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--model", nargs="*", default=[], help="legacy classifiers with depthwise layers")
    args = parser.parse_args()
    tiny_calls(args.device)
    if args.device == "cuda":
        temporary_memory()
    else:
        against_onnxruntime()
    for path in args.model:
        for batch in (32, 128, 256) if args.device == "cuda" else (16,):
            ported_training_step(path, args.device, batch)


if __name__ == "__main__":
    main()
