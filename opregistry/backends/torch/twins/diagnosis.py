"""Says where a twin first differs from the model, and what the cause is likely to be."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import product
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from opregistry.backends.torch.failures import FAILURES, cause_of
from opregistry.backends.torch.twins import fitting
from opregistry.backends.torch.twins.attempt import Attempt, Mismatch
from opregistry.backends.torch.twins.recorder import Call, Recorder
from opregistry.backends.torch.twins.tensors import agree, own_tensors, tensors_in

_LAYER_FUNCTIONS = re.compile(r"input|conv.*\dd|linear|.*_norm|prelu|embedding|lstm|gru|rnn.*")
_LONGEST_HISTORY = 8

# The default of each setting of a pool, and the values to try.
_POOL_SETTINGS: dict[str, tuple[Any, Sequence[Any]]] = {
    "ceil_mode": (False, (False, True)),
    "count_include_pad": (True, (False, True)),
    "padding": (0, (0, 1, 2)),
    "stride": (None, (1, 2)),
    "kernel_size": (None, (2, 3)),
}


def explanation(attempt: Attempt, inputs: Sequence[Tensor]) -> str:
    failure, reference = attempt.failure, attempt.reference
    recorder, last = _replay(attempt, inputs)
    if cause := _wrong_pool(recorder.calls, reference.calls) or _lost_bias(attempt):
        return cause
    own = recorder.makers.get(last) if last is not None else None
    if isinstance(failure, Mismatch):
        cause = _at_layer(attempt, failure, own)
        return f"{_layer(failure.name, failure.module)} differs from the model: {cause}."
    if failure is not None:
        after = f" after its layer {list(attempt.matched)[-1]!r}" if attempt.matched else ""
        return f"The twin fails on the example{after}: {cause_of(failure)}"
    index = attempt.differing_output() or 0
    wanted = attempt.wanted_outputs()[index]
    if wanted is None:
        shapes = ", ".join(str(list(each.shape)) for each in reference.outputs)
        shape = list(attempt.outputs[index].shape)
        return f"The twin's output {index} is {shape}, and the model gives {shapes}."
    cause = _histories(own, reference.maker(wanted))
    if unused := [layer for layer in attempt.free if layer.kind != "loose"]:
        cause += f". The twin has no layer for the model's {reference.name_of(unused[0])!r}"
    return f"The twin's layers agree with the model, but its output {index} does not: {cause}."


def _layer(name: str, module: nn.Module) -> str:
    return f"The twin's layer {name!r} ({type(module).__name__})" if name else "The twin"


def _replay(attempt: Attempt, inputs: Sequence[Tensor]) -> tuple[Recorder, Tensor | None]:
    """The twin's calls up to the place where it differs, and the tensor that it has there."""
    inputs = [each.clone() for each in inputs]
    recorder, failure = Recorder(attempt.twin, inputs, keep_results=False), attempt.failure
    names = {module: name for name, module in attempt.twin.named_modules()}

    def enter(module: nn.Module, args: Any) -> None:
        if isinstance(failure, Mismatch) and module is failure.module:
            raise Mismatch(failure.name, module, next(tensors_in(args), None))
        recorder.places.append(names[module])

    def leave(*_: Any) -> None:
        recorder.places.pop()

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        try:
            with recorder:
                outputs = list(tensors_in(attempt.twin(*inputs)))
        except Mismatch as stop:
            return recorder, stop.input
        except FAILURES:
            return recorder, None
    return recorder, outputs[attempt.differing_output() or 0]


def _wrong_pool(own: Sequence[Call], model: Sequence[Call]) -> str | None:
    """A pool whose input the model has too, and whose output it has only with other settings."""

    def occurs(tensor: Tensor) -> bool:
        return any(tensor.shape == call.output.shape and agree(tensor, call.output) for call in model)

    for call in own:
        is_pool = re.fullmatch(r"(max|avg)_pool\dd", call.function)
        if is_pool and occurs(call.arguments["input"]) and not occurs(call.output):
            for changes in _other_settings(call):
                options = call.arguments | changes
                with suppress(*FAILURES):
                    if occurs(getattr(F, call.function)(options.pop("input"), **options)):
                        needed = ", ".join(f"{name}={value}" for name, value in changes.items())
                        place = f"in {call.place!r}" if call.place else "in its forward"
                        return (
                            f"The twin's {call.function} {place} differs from the model, which has {needed}."
                        )
    return None


def _other_settings(call: Call) -> Iterator[dict[str, Any]]:
    """The fewest changes first."""
    names = [name for name in _POOL_SETTINGS if name != "count_include_pad" or "avg" in call.function]
    choices = [
        [None, *(each for each in values if each != call.arguments.get(name, default))]
        for name, (default, values) in zip(names, map(_POOL_SETTINGS.__getitem__, names), strict=True)
    ]
    changes = [
        {name: value for name, value in zip(names, values, strict=True) if value is not None}
        for values in product(*choices)
    ]
    return iter(sorted(filter(None, changes), key=len))


def _lost_bias(attempt: Attempt) -> str | None:
    failure = attempt.failure
    at_a_norm = isinstance(failure, Mismatch) and fitting.kind_of(failure.module) == "norm"
    for name, layer in attempt.matched.items():
        if layer.bias_left and layer.bias_left not in attempt.taken and not at_a_norm:
            subject, legacy = _layer(name, attempt.twin.get_submodule(name)), attempt.reference.name_of(layer)
            return f"{subject} differs from the model: it has no bias, and the layer of {legacy!r} has one."
    return None


def _at_layer(attempt: Attempt, failure: Mismatch, own: Call | None) -> str:
    module, x, name_of = failure.module, failure.input, attempt.reference.name_of
    kind, free = fitting.kind_of(module), [layer for layer in attempt.free if layer.kind != "loose"]
    near = [layer for layer in free if x is not None and layer.input is not None and agree(x, layer.input)]
    fits = [layer for layer in free if layer.kind == kind and fitting.values_for(module, layer)]
    if both := [layer for layer in near if layer in fits]:
        layer = min(both, key=lambda each: len(fitting.differing_settings(module, each)))
        causes = fitting.differing_settings(module, layer)
        if kind == "norm":
            lacks = [role for role in ("weight", "bias") if getattr(module, role, ...) is None]
            causes += [f"it has no {role}" for role in lacks]
        other = "the same input and weights give another result"
        return f"{'; '.join(causes) or other} (compared with {name_of(layer)!r})"
    if near and kind != "loose":
        layer = next((each for each in near if each.kind == kind), near[0])
        theirs = f"{name_of(layer)!r}, with {_shapes(layer.tensors)}"
        return f"it holds {_shapes(own_tensors(module))}, and at this place the model has {theirs}"
    if not fits:
        return f"the model has no weights left that fit its {_shapes(own_tensors(module))}"
    assert fits[0].input is not None
    cause = _histories(own, attempt.reference.maker(fits[0].input) or fits[0].first_call)
    if x is not None and x.numel() != fits[0].input.numel():
        cause = f"it is {list(x.shape)} and not {list(fits[0].input.shape)}; {cause}"
    return f"its input is not that of {name_of(fits[0])!r}: {cause}"


def _shapes(tensors: dict[str, Tensor]) -> str:
    return ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in list(tensors.items())[:2])


def _histories(own: Call | None, model: Call | None) -> str:
    return f"since the layer before, the twin applies {_history(own)}, and the model {_history(model)}"


def _history(call: Call | None) -> str:
    functions: list[str] = []
    while call and not _LAYER_FUNCTIONS.fullmatch(call.function) and len(functions) < _LONGEST_HISTORY:
        functions.insert(0, call.function)
        call = call.sources[0] if call.sources else None
    return ", ".join(functions) or "nothing"
