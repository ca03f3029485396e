"""Runs a call in each way that opregistry can, and compares it with an oracle's answer."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import opregistry
from differential.draw import flat
from differential.protocol import upstream
from opregistry import catalog
from opregistry.backends.onnxruntime.failures import MissingKernel
from opregistry.backends.onnxruntime.session import Session
from opregistry.catalog import lists
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target

_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}


def on_arrays(call, answer, device="cpu"):
    """A direct call, in which every size is free."""
    if "files" in call.options:
        model, feeds = _model_and_feeds(call)
        outputs = model.run(feeds)
    else:
        outputs = opregistry.lookup(call.op)(*call.inputs, **call.attributes)
    _compare_outputs(call, outputs, answer)


def in_plain_onnx(call, answer, device="cpu"):
    """Standard ONNX in which every size is known, as channels are in a model."""
    if "files" in call.options:
        model, feeds = _model_and_feeds(call)
        if all(each.dtype != np.float64 for each in call.inputs):
            session = onnxruntime.InferenceSession(model.to_onnx(feeds).SerializeToString())
            _compare_outputs(call, session.run(None, feeds), answer)
        return
    entry = catalog.resolve(call.op)
    if not entry.lowering_module:
        return
    arrays, attributes = flat(call.inputs), dict(call.attributes)
    if any(isinstance(each, list) for each in call.inputs):
        attributes[lists.LENGTHS] = lists.lengths_of(call.inputs)
    graph = one_node_graph(entry.framework, entry.name, [each is not None for each in arrays], attributes)
    feeds = {f"input{index}": each for index, each in enumerate(arrays) if each is not None}
    sizes = {(name, axis): size for name, each in feeds.items() for axis, size in enumerate(each.shape)}
    lowered = lower(graph, Target("onnx", native=False), examples_of(feeds), sizes)
    try:
        results = iter(Session(lowered)(feeds))
    except MissingKernel:
        # onnxruntime lacks many kernels for other types, and `run` then takes PyTorch.
        if all(each is None or each.dtype == np.float32 for each in [*arrays, *flat(answer["outputs"])]):
            raise
        return
    _compare_outputs(call, [next(results) if made else None for made in lowered.produced], answer)


def on_tensors(call, answer, device="cpu"):
    """A direct call on torch tensors, with gradients."""
    arrays = flat([*call.inputs, *answer["outputs"]])
    if not call.inputs or any(each is not None and each.dtype.hasobject for each in arrays):
        return
    leaves = []

    def tensor(array):
        if isinstance(array, list):
            return [tensor(each) for each in array]
        wanted = len(leaves) in call.wanted
        leaves.append(None if array is None else torch.tensor(array, device=device, requires_grad=wanted))
        return leaves[-1]

    tensors = list(map(tensor, call.inputs))
    if "files" in call.options:
        model, feeds = _model_and_feeds(call)
        by_name = dict(zip(feeds, tensors, strict=True))
        outputs = _listed(model.to_torch(feeds).to(device)(*map(by_name.get, model.input_names)))
    else:
        outputs = _listed(opregistry.lookup(call.op)(*tensors, **call.attributes))
    _compare_outputs(call, outputs, answer)
    if not any(each is not None for each in answer["gradients"] or ()):
        return
    pairs = [
        (got, torch.tensor(upstream(index, want.shape, want.dtype), device=device))
        for index, (got, want) in enumerate(zip(outputs, flat(answer["outputs"]), strict=False))
        if want is not None and getattr(got, "requires_grad", False)
    ]
    if pairs:
        torch.autograd.backward(*zip(*pairs, strict=True))
    for index, want in zip(call.wanted, answer["gradients"], strict=True):
        if want is not None:
            got = torch.zeros_like(leaves[index]) if leaves[index].grad is None else leaves[index].grad
            _compare(call, f"gradient {index}", got, want, where=np.isfinite(want))


ROUTES = {"numpy": on_arrays, "onnx": in_plain_onnx, "torch": on_tensors}


def _model_and_feeds(call):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in call.options["files"].items():
            Path(folder, name).write_text(text)
        return opregistry.load(folder), {f"data{index}": each for index, each in enumerate(call.inputs)}


def _listed(result):
    return flat(result if isinstance(result, list | tuple) else [result])


def _compare_outputs(call, got, answer):
    """An answer of None is an output that the oracle does not vouch for."""
    got, wanted = _listed(got), flat(answer["outputs"])
    for index, want in enumerate(wanted):
        if want is not None:
            assert index < len(got) and got[index] is not None, f"output {index} is missing"
            _compare(call, f"output {index}", got[index], want)


def _compare(call, what, got, want, where=True):
    got = got.detach().cpu().numpy() if isinstance(got, torch.Tensor) else np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"{what} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    )
    close = got == want
    if want.dtype.kind == "f":
        tolerance = call.tolerance or _TOLERANCES[want.dtype.name]
        sizes = np.abs(want.astype(np.float64))
        scale = sizes[sizes < 1e30].max(initial=1)
        close = np.isclose(got, want, tolerance, tolerance * scale / 10, equal_nan=True)
    elif want.dtype == np.uint8 and call.tolerance:
        close = np.abs(got.astype(int) - want) <= call.tolerance
    wrong = np.asarray(~close & where)
    assert not wrong.any(), (
        f"{what} differs in {wrong.sum()} of {wrong.size}: "
        f"at {np.argwhere(wrong)[0].tolist()} it is {got[wrong][0]}, not {want[wrong][0]}"
    )
