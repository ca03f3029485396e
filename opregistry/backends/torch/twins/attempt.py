"""One run of the twin, in which each layer is filled just before it is called."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from opregistry.backends.torch.failures import FAILURES
from opregistry.backends.torch.twins import fitting
from opregistry.backends.torch.twins.reference import Layer, Reference
from opregistry.backends.torch.twins.tensors import TOLERANCE, agree, difference, own_tensors, tensors_in

_MOST_LOOSE_RIVALS = 4


@dataclass
class Mismatch(Exception):
    """No layer of the model gives what this one of the twin does."""

    name: str
    module: nn.Module
    input: Tensor | None


class Attempt:
    def __init__(self, twin: nn.Module, reference: Reference, layers: list[Layer]) -> None:
        """Where several of the `layers` would do, the first is taken."""
        self.twin, self.reference, self.layers = twin, reference, layers
        # By the path of the twin's layer or loose tensor.
        self.matched: dict[str, Layer] = {}
        self.filled: set[Tensor] = set()
        # Each group of layers that would all have done at one place.
        self.rivals: list[list[Layer]] = []
        self.failure: Exception | None = None
        self.outputs: list[Tensor] = []
        self.taken: set[object] = set()
        self._visited: set[nn.Module] = set()

    def run(self, inputs: Sequence[Tensor]) -> Attempt:
        with ExitStack() as hooks:
            for name, module in self.twin.named_modules():
                if own_tensors(module):
                    visit = partial(self._visit, name)
                    hooks.enter_context(module.register_forward_pre_hook(visit, with_kwargs=True))
            try:
                self.outputs = list(tensors_in(self.twin(*(each.clone() for each in inputs))))
            except (Mismatch, *FAILURES) as error:
                self.failure = error
        return self

    @property
    def free(self) -> list[Layer]:
        return [layer for layer in self.layers if self.taken.isdisjoint(layer.parts)]

    def _visit(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if module in self._visited:
            return
        self._visited.add(module)
        inputs, kind = list(tensors_in([args, kwargs])), fitting.kind_of(module)
        layers = [layer for layer in self.free if layer.kind == kind != "loose"]
        if isinstance(module, nn.MultiheadAttention):
            layers = list(fitting.attention_layers(inputs, self.free))
        options = {layer: values for layer in layers if (values := fitting.values_for(module, layer))}
        if not options and kind not in ("dense", "transposed", "norm") and self._fill_loose(name, module):
            return
        if not options or not inputs:
            raise Mismatch(name, module, inputs[0] if inputs else None)

        def gives_its_output(layer: Layer) -> bool:
            _assign(module, options[layer])
            return _gives(module, args, kwargs, layer)

        near = [layer for layer in options if layer.input is not None and agree(inputs[0], layer.input)]
        found = list(filter(gives_its_output, near or options))
        if not found and not type(module).__module__.startswith("torch."):
            # A subclass may go on to a norm or an activation. The next layer will tell.
            found = [layer for layer in near if not fitting.differing_settings(module, layer)]
        if not found:
            raise Mismatch(name, module, inputs[0])
        self.filled.update(_assign(module, options[found[0]]))
        self._take(name, [each for each in found if each in self.layers] or found[:1])

    def _fill_loose(self, name: str, module: nn.Module) -> bool:
        """By shape and by order of use. A buffer with no match stays, as it may be a constant."""
        for key, tensor in own_tensors(module).items():
            if tensor in self.filled or not isinstance(tensor, nn.Parameter):
                continue
            in_layers = {path for layer in self.matched.values() for path in layer.origins}
            loose = [each for each in self.free if each.kind == "loose" and each.origins[0] not in in_layers]
            values = {
                each: value for each in loose if (value := fitting.loose_value(tensor, each)) is not None
            }
            if not values:
                return False
            self.filled.update(_assign(module, {key: next(iter(values.values()))}))
            self._take(f"{name}.{key}".lstrip("."), list(values)[:_MOST_LOOSE_RIVALS])
        return True

    def _take(self, name: str, found: list[Layer]) -> None:
        self.matched[name] = found[0]
        self.taken |= found[0].parts
        if len(found) > 1:
            self.rivals.append(found)

    def wanted_outputs(self) -> list[Tensor | None]:
        """What each of the twin's outputs should be. It may leave some out, and a last softmax or sigmoid."""
        wanted: list[Tensor | None] = []
        for output in self.outputs:
            same_size = [each for each in self.reference.outputs if each.numel() == output.numel()]
            own = [each for each in self.outputs if each.numel() == output.numel()]
            if len(own) == len(same_size):
                # Only their order tells apart two heads that read the same features.
                same_size = [same_size[next(index for index, each in enumerate(own) if each is output)]]
            options = [form for each in same_size for form in self._with_logits(each)]
            wanted.append(min(options, key=partial(difference, output), default=None))
        return wanted

    def _with_logits(self, output: Tensor) -> list[Tensor]:
        call = self.reference.maker(output)
        while call and call.function in ("reshape", "flatten", "squeeze", "view", "view_as") and call.sources:
            call = call.sources[0]
        ends_squashed = call and call.function in ("softmax", "log_softmax", "sigmoid")
        return [output, call.arguments["input"]] if call and ends_squashed else [output]

    def differing_output(self) -> int | None:
        pairs = zip(self.outputs, self.wanted_outputs(), strict=True)
        return next((i for i, (got, want) in enumerate(pairs) if want is None or not agree(got, want)), None)

    def progress(self) -> tuple[int, int]:
        """How many layers, and how many numbers of the outputs, are right."""
        right = sum(
            int(torch.isclose(got.flatten().float(), want.flatten().float(), 1e-3, 1e-6).sum())
            for got, want in zip(self.outputs, self.wanted_outputs(), strict=True)
            if want is not None
        )
        return len(self.matched), right


def _assign(module: nn.Module, values: dict[str, Tensor]) -> list[Tensor]:
    tensors = dict(module.named_parameters()) | own_tensors(module)
    return [tensors[name].copy_(value) for name, value in values.items()]


def _gives(module: nn.Module, args: Any, kwargs: Any, layer: Layer) -> bool:
    if any(module.children()) and not isinstance(module, nn.MultiheadAttention):
        return False  # its children are not filled yet
    try:
        output = module.forward(*(x.clone() if isinstance(x, Tensor) else x for x in args), **kwargs)
    except FAILURES:
        return False
    if isinstance(output, tuple) and isinstance(output[0], PackedSequence) and layer.output is not None:
        output = pad_packed_sequence(output[0], total_length=len(layer.output))
    # Another eps shows little in one layer, and would be blamed on a later one.
    has_other_eps = any(each.startswith("eps") for each in fitting.differing_settings(module, layer))
    assert layer.output is not None
    return difference(next(tensors_in(output)), layer.output) <= TOLERANCE / (10 if has_other_eps else 1)
