"""A direct call on tensors, run as a cached one-node graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.generator.program import generate
from opregistry.backends.torch.module import instantiate
from opregistry.backends.torch.on_arrays import FAILURES, cause_of
from opregistry.catalog import Entry
from opregistry.core import DTYPE_CODES
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import Lowered
from opregistry.graph.tape import Target
from opregistry.graph.value import DType
from opregistry.graph.variants import FrozenAttributes, Variants

_DTYPES = {getattr(torch, name): DType(number) for name, number in DTYPE_CODES.items()}

# A module's forward method, and for each legacy output whether it gives it.
Compiled = tuple[Callable[..., Any], list[bool]]


def call_lowering(
    entry: Entry, inputs: Sequence[Tensor | None], attributes: dict[str, Any], native: bool | None = None
) -> list[Tensor | None]:
    given = [tensor for tensor in inputs if tensor is not None]
    device = given[0].device
    examples = {}
    for index, tensor in enumerate(inputs):
        if tensor is not None:
            if tensor.dtype not in _DTYPES:
                raise UnsupportedError(f"{entry.qualified_name}: input {index} is of {tensor.dtype}")
            examples[f"input{index}"] = _DTYPES[tensor.dtype], tensor.shape
    present = tuple(tensor is not None for tensor in inputs)
    variants = _variants(entry.framework, entry.name, present, FrozenAttributes(attributes), native, device)
    forward, produced = variants.for_inputs(examples)
    try:
        outputs = forward(*given)
    except torch.OutOfMemoryError:
        raise
    except FAILURES as error:
        raise Error(f"{entry.qualified_name}: {cause_of(error)}") from None
    results = iter(outputs if isinstance(outputs, tuple) else [outputs])
    return [next(results) if each else None for each in produced]


@lru_cache(maxsize=512)
def _variants(
    framework: str,
    name: str,
    present: tuple[bool, ...],
    attributes: FrozenAttributes,
    native: bool | None,
    device: torch.device,
) -> Variants[Compiled]:
    graph = one_node_graph(framework, name, present, attributes)
    return Variants(graph, Target("torch", native), partial(_compile, device))


def _compile(device: torch.device, lowered: Lowered) -> Compiled:
    with torch.inference_mode(False):
        return instantiate(generate(lowered, check_inputs=False)).to(device).forward, lowered.produced
