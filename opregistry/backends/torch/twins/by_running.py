"""Matches a twin's layers with a model's by running both."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import combinations, islice, permutations

import numpy as np
import torch
from torch import Tensor, nn

from opregistry.backends.torch.convert import to_tensor
from opregistry.backends.torch.failures import FAILURES, cause_of
from opregistry.backends.torch.module import instantiate, legacy_names
from opregistry.backends.torch.program import generate
from opregistry.backends.torch.twins.attempt import Attempt
from opregistry.backends.torch.twins.diagnosis import explanation
from opregistry.backends.torch.twins.reference import Layer, Reference
from opregistry.backends.torch.twins.tensors import is_uniform, tensors_in
from opregistry.backends.torch.twins.trial import check_arity, commit, trial_copy
from opregistry.errors import Error
from opregistry.graph.lower import Lowered

# How many other choices are tried for one step forwards.
_MOST_RETRIES = 64
_LARGEST_PERMUTED_GROUP = 4


def copy_by_running(lowered: Lowered, twin: nn.Module, arrays: Sequence[np.ndarray]) -> dict[str, str]:
    program = generate(lowered)
    is_double = any(
        stored.array.dtype == np.float64 for stored in program.tensors.values() if stored.legacy_name
    )
    dtype = torch.float64 if is_double else torch.float32
    trial, port = trial_copy(twin, dtype), instantiate(program).to(dtype)
    inputs = _telling([x.to(dtype) if x.is_floating_point() else x for x in map(to_tensor, arrays)])
    check_arity(trial, len(inputs))
    # A device context slows every call, so it is entered only where it changes something.
    on_cpu = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    with torch.no_grad(), torch.autocast("cpu", enabled=False), on_cpu:
        try:
            reference = Reference(port, inputs, legacy_names(program))
        except FAILURES as error:
            raise Error(f"The model fails on the example: {cause_of(error)}") from None
        attempt = _best_attempt(trial, reference, inputs)
        if _has_succeeded(attempt):
            # Once more with no hooks: a later layer may have overwritten a weight that it shares.
            attempt.outputs = list(tensors_in(trial(*(each.clone() for each in inputs))))
        if not _has_succeeded(attempt):
            cause = (
                explanation(attempt, inputs)
                if attempt.failure or attempt.outputs
                else "The twin returns no tensor."
            )
            raise Error(f"{cause} The twin is unchanged.")
    _refuse_unfilled(attempt)
    commit(
        twin,
        {
            path: tensor
            for path, tensor in (*trial.named_parameters(), *trial.named_buffers())
            if tensor in attempt.filled
        },
    )
    return {name: reference.name_of(layer) for name, layer in attempt.matched.items()}


def _telling(inputs: list[Tensor]) -> list[Tensor]:
    """A blank example hides differences, so it gets noise."""
    largest = max(inputs, key=Tensor.numel, default=None)
    if largest is not None and largest.is_floating_point() and is_uniform(largest):
        largest += torch.rand(largest.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return inputs


def _has_succeeded(attempt: Attempt) -> bool:
    return bool(attempt.outputs) and attempt.differing_output() is None


def _best_attempt(twin: nn.Module, reference: Reference, inputs: Sequence[Tensor]) -> Attempt:
    """Layers of one shape that read one tensor, as a query and a key do, differ only in what follows."""
    best = Attempt(twin, reference, reference.layers).run(inputs)
    while not _has_succeeded(best):
        progress, orders = best.progress(), islice(_other_orders(best), _MOST_RETRIES)
        attempts = (Attempt(twin, reference, order).run(inputs) for order in orders)
        better = next((each for each in attempts if _has_succeeded(each) or each.progress() > progress), None)
        if better is None:
            # The twin holds the weights of the last try.
            return Attempt(twin, reference, best.layers).run(inputs)
        best = better
    return best


def _other_orders(attempt: Attempt) -> Iterator[list[Layer]]:
    """The latest choice is the likeliest to be wrong."""
    for group in reversed(attempt.rivals):
        if any(set(group) < set(other) for other in attempt.rivals):
            continue
        if len(group) <= _LARGEST_PERMUTED_GROUP:
            moves = [dict(zip(group, order, strict=True)) for order in permutations(group)][1:]
        else:
            moves = [{a: b, b: a} for a, b in combinations(group, 2)]
        yield from ([move.get(layer, layer) for layer in attempt.layers] for move in moves)


def _refuse_unfilled(attempt: Attempt) -> None:
    unfilled = [path for path, each in attempt.twin.named_parameters() if each not in attempt.filled]
    in_layers = {path for each in attempt.matched.values() if each.kind != "loose" for path in each.origins}
    # A parameter that nothing reads may have taken a weight which a layer then proved to be its own.
    unfilled += [
        name
        for name, each in attempt.matched.items()
        if each.kind == "loose" and each.origins[0] in in_layers
    ]
    if unfilled:
        others = f" and {len(unfilled) - 1} more" if len(unfilled) > 1 else ""
        raise Error(
            f"The outputs agree, but the model has no weight for the twin's {unfilled[0]!r}{others}. "
            "Remove the layers that do not run in eval mode while you copy. The twin is unchanged."
        )
