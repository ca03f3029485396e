"""Compares a core operator with a statement of it in float64, and with its own lowering."""

import ml_dtypes
import numpy as np
import torch

import opregistry
from opregistry import catalog
from opregistry.backends.torch.ops.lowered import call_lowering
from opregistry.execution.runner import ArrayRunner
from opregistry.graph.legacy import one_node_graph

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]

# Half types are rounded once, at the end. The others may lose a few digits in long sums.
TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-11, torch.float16: 1.5e-3, torch.bfloat16: 1.2e-2}


def as_list(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def exact(tensor):
    if tensor is None:
        return None
    return tensor.detach().cpu().double() if tensor.is_floating_point() else tensor.cpu()


def assert_matches(got, want, dtype):
    """Within the type's tolerance of the largest finite value."""
    assert got.dtype == dtype
    want = exact(want)
    finite = want[want.isfinite()].abs()
    scale = max(float(finite.max()) if finite.numel() else 0, torch.finfo(dtype).tiny)
    torch.testing.assert_close(exact(got), want, rtol=0, atol=TOLERANCE[dtype] * scale, equal_nan=True)


def _gradients(function, inputs, differentiable, upstream):
    leaves = [x.detach().requires_grad_() if i in differentiable else x for i, x in enumerate(inputs)]
    outputs = as_list(function(*leaves))
    if not differentiable:
        return outputs
    seed = upstream(outputs[0]).to(outputs[0])
    return outputs + list(torch.autograd.grad(outputs[0], [leaves[i] for i in differentiable], seed))


def _upstream(dtype):
    return lambda like: torch.rand(like.shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def check_against(reference, name, inputs, attributes, differentiable=()):
    """Outputs, and the gradients of the first one."""
    op, dtype = opregistry.lookup(name), inputs[0].dtype
    got = _gradients(lambda *xs: op(*xs, **attributes), inputs, differentiable, _upstream(dtype))
    want = _gradients(
        lambda *xs: reference(*xs, **attributes), list(map(exact, inputs)), differentiable, _upstream(dtype)
    )
    for one, other in zip(got, want, strict=True):
        assert_matches(one, other, dtype)
    return got


def check_lowering(name, inputs, attributes, differentiable=()):
    """In PyTorch with gradients, and as standard ONNX. The inputs are on the CPU."""
    op, entry, dtype = opregistry.lookup(name), catalog.resolve(name), inputs[0].dtype
    kernel = _gradients(lambda *xs: op(*xs, **attributes), inputs, differentiable, _upstream(dtype))
    lowered = _gradients(
        lambda *xs: call_lowering(entry, xs, attributes, native=False),
        inputs,
        differentiable,
        _upstream(dtype),
    )
    feeds = {f"input{i}": as_array(x) for i, x in enumerate(inputs) if x is not None}
    graph = one_node_graph(entry.framework, entry.name, [x is not None for x in inputs], attributes)
    standard = [None if x is None else as_tensor(x) for x in ArrayRunner(graph, native=False)(feeds)]
    for results in (lowered, standard):
        present = [each for each in results if each is not None]
        wanted = [each for each in kernel if each is not None]
        assert len(present) == len(wanted) - (len(differentiable) if results is standard else 0)
        for got, want in zip(present, wanted, strict=False):
            assert_matches(got, want, dtype)


def as_array(tensor):
    return (
        tensor.float().numpy().astype(ml_dtypes.bfloat16)
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
    )


def as_tensor(array):
    return (
        torch.tensor(array.astype(np.float32)).bfloat16()
        if array.dtype.name == "bfloat16"
        else torch.tensor(array)
    )


def unaligned(tensor):
    """The same values, one element past an aligned address."""
    storage = torch.empty(tensor.numel() + 1, dtype=tensor.dtype, device=tensor.device)
    return storage[1:].as_strided(tensor.shape, tensor.stride()).copy_(tensor)
