"""A direct call on tensors, run as a cached one-node graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from opregistry.backends.torch.failures import FAILURES, cause_of
from opregistry.backends.torch.module import instantiate
from opregistry.backends.torch.program import generate
from opregistry.catalog import Entry, additions
from opregistry.core import DTYPE_CODES
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import Lowered
from opregistry.graph.target import Target
from opregistry.graph.value import DType
from opregistry.graph.variants import FrozenAttributes, Variants

_DTYPES = {getattr(torch, name): DType(number) for name, number in DTYPE_CODES.items()}

# A module, and for each legacy output whether it gives it.
Compiled = tuple[nn.Module, tuple[bool, ...]]
# The dtype and the sizes of each input.
Kinds = Sequence[tuple[torch.dtype, Sequence[Any]] | None]


def call_lowering(
    entry: Entry, inputs: Sequence[Tensor | None], attributes: dict[str, Any], native: bool | None = None
) -> list[Tensor | None]:
    given = [tensor for tensor in inputs if tensor is not None]
    if torch.compiler.is_dynamo_compiling():
        module, produced = _traced(entry, inputs, attributes, native, given[0].device)
        outputs = module.forward(*given)
    else:
        kinds = [None if tensor is None else (tensor.dtype, tensor.shape) for tensor in inputs]
        module, produced = _compiled(entry.framework, entry.name, attributes, native, given[0].device, kinds)
        try:
            outputs = module.forward(*given)
        except torch.OutOfMemoryError:
            raise
        except FAILURES as error:
            raise Error(f"{entry.qualified_name}: {cause_of(error)}") from None
    results = iter(outputs if isinstance(outputs, tuple) else [outputs])
    return [next(results) if each else None for each in produced]


def _compiled(
    framework: str,
    name: str,
    attributes: dict[str, Any],
    native: bool | None,
    device: torch.device,
    kinds: Kinds,
) -> Compiled:
    examples = {}
    for index, kind in enumerate(kinds):
        if kind is not None:
            if kind[0] not in _DTYPES:
                raise UnsupportedError(f"{framework}::{name}: input {index} is of {kind[0]}")
            examples[f"input{index}"] = _DTYPES[kind[0]], kind[1]
    present = tuple(kind is not None for kind in kinds)
    return _variants(framework, name, present, FrozenAttributes(attributes), native, device).for_inputs(
        examples
    )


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


additions.ON_CHANGE.append(_variants.cache_clear)


def _compile(device: torch.device, lowered: Lowered) -> Compiled:
    module = instantiate(generate(lowered, check_inputs=False), device)
    return module, tuple(lowered.produced)


# Dynamo cannot trace the lowering pass, and takes only plain values from a function that it runs for real.
# So that function leaves its result here, and hands back the name.
_FOR_DYNAMO = ModuleType(f"{__name__}.traced")


def _traced(
    entry: Entry,
    inputs: Sequence[Tensor | None],
    attributes: dict[str, Any],
    native: bool | None,
    device: torch.device,
) -> Compiled:
    """Specialises on the attributes and on the sizes that the lowering reads. Other sizes stay symbolic."""
    fixed = {name: _specialised(value) for name, value in attributes.items()}
    kinds: list[Any] = [None if each is None else (each.dtype, [None] * each.dim()) for each in inputs]
    while True:
        found, index, axis = _prepare(entry.framework, entry.name, fixed, native, device, kinds)
        if found:
            compiled: Compiled = getattr(_FOR_DYNAMO, found)
            return compiled
        kinds[index][1][axis] = _specialised(inputs[index].shape[axis])  # type: ignore[union-attr]


def _specialised(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_specialised(item) for item in value]
    if isinstance(value, int | float):
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return value


@dataclass(eq=False)
class _Unread(Exception):
    """Stands for a size, and raises itself when its value matters."""

    index: int
    axis: int

    def __int__(self) -> int:
        raise self

    def __eq__(self, other: object) -> bool:
        raise self


def _prepare(
    framework: str,
    name: str,
    attributes: dict[str, Any],
    native: bool | None,
    device: torch.device,
    kinds: Kinds,
) -> tuple[str, int, int]:
    """The name of the result, or else the input and the axis of a size that is needed first."""
    marked = [
        kind
        and (kind[0], [_Unread(index, axis) if size is None else size for axis, size in enumerate(kind[1])])
        for index, kind in enumerate(kinds)
    ]
    try:
        compiled = _compiled(framework, name, attributes, native, device, marked)
    except _Unread as wanted:
        return "", wanted.index, wanted.axis
    setattr(_FOR_DYNAMO, found := f"variant{id(compiled)}", compiled)
    return found, 0, 0


# What torch.compiler.assume_constant_result sets. Calling that would import dynamo, which takes seconds.
_prepare._dynamo_marked_constant = True  # type: ignore[attr-defined]
