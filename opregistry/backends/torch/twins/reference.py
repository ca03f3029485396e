"""Runs the port, and lists its layers with the tensors that torch's own layers would hold."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from types import FunctionType
from typing import Any, Literal

import torch
from torch import Tensor, nn

from opregistry.backends.torch.twins.recorder import Call, Recorder
from opregistry.backends.torch.twins.tensors import tensors_in

Kind = Literal["dense", "transposed", "norm", "prelu", "embedding", "lstm", "gru", "rnn", "loose"]

# Where torch's gates lie among ONNX's.
_GATES = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "rnn": (0,)}
_SETTINGS = ("stride", "padding", "output_padding", "dilation", "groups", "eps", "num_groups")


@dataclass(eq=False)
class Layer:
    """One way to read some of the model's calls as a layer. Two readings may overlap."""

    kind: Kind
    # By torch's names for them.
    tensors: dict[str, Tensor]
    # The paths of the port's tensors that those come from.
    origins: list[str]
    # The calls, or the biases of calls, that it accounts for.
    parts: frozenset[object]
    first_call: Call | None = None
    input: Tensor | None = None
    output: Tensor | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # The part that a convolution or a linear layer leaves for a batch norm to take up.
    bias_left: object = None


@dataclass
class _Scaling:
    """A step that treats each channel on its own."""

    part: object
    call: Call
    input: Tensor
    tensors: dict[str, Tensor]
    origins: list[str]


class Reference:
    def __init__(self, port: nn.Module, inputs: Sequence[Tensor], legacy_names: dict[str, str]) -> None:
        self._recorder = recorder = Recorder(port, inputs, keep_results=True)
        self._names = {path: name for name, path in legacy_names.items()}
        # A recurrent layer counts as one call, whether it is fused or unrolled.
        scope = type(port).forward.__globals__
        scope = scope | {name: recorder.as_one_call(scope[name]) for name in _GATES if name in scope}
        with recorder:
            self.outputs = list(tensors_in(FunctionType(type(port).forward.__code__, scope)(port, *inputs)))
        self.calls = recorder.calls
        self.layers = [layer for call in self.calls for layer in self._layers_at(call)]
        owned = {path for layer in self.layers if layer.kind == "dense" for path in layer.origins}
        for path in sorted(recorder.used, key=owned.__contains__):
            if path in self._names:
                self.layers.append(Layer("loose", {"weight": recorder.used[path]}, [path], frozenset([path])))

    def name_of(self, layer: Layer) -> str:
        """That of its first weight in the legacy files."""
        return next((self._names[path] for path in layer.origins if path in self._names), layer.kind)

    def maker(self, tensor: Tensor) -> Call | None:
        return self._recorder.makers.get(tensor)

    def _is_stored(self, value: Any) -> bool:
        return isinstance(value, Tensor) and self.maker(value) is None

    def _origins(self, tensors: dict[str, Tensor]) -> list[str]:
        return [path for tensor in tensors.values() for path in self._recorder.origins(tensor)]

    def _stored_arguments(self, call: Call, *names: str) -> dict[str, Tensor]:
        return {name: call.arguments[name] for name in names if self._is_stored(call.arguments.get(name))}

    def _whole(self, kind: Kind, call: Call, tensors: dict[str, Tensor]) -> Layer:
        settings = {name: call.arguments[name] for name in _SETTINGS if name in call.arguments}
        x = call.arguments["input"]
        if (pad := self.maker(x)) and pad.function == "pad" and "padding" in settings:
            x, settings["padding"] = pad.arguments["input"], f"F.pad(x, {tuple(pad.arguments['pad'])})"
        return Layer(kind, tensors, self._origins(tensors), frozenset([call]), call, x, call.output, settings)

    def _layers_at(self, call: Call) -> Iterator[Layer]:
        function, stored = call.function, self._stored_arguments(call, "weight", "bias")
        if re.fullmatch(r"conv.*\dd|linear|matmul|addmm", function):
            yield from self._products(call)
        elif function in _GATES and "weight" in stored:
            yield from self._recurrent(call)
        elif function in ("layer_norm", "group_norm") and stored:
            yield self._whole("norm", call, stored)
        elif function == "prelu" and stored:
            yield self._whole("prelu", call, stored)
        elif function == "getitem" and stored and isinstance(call.arguments["input"], Tensor):
            yield self._whole("embedding", call, stored)
        elif scaling := self._scaling(call):
            yield (whole := self._norm(scaling))
            if function == "batch_norm" and len(whole.parts) > 1:
                # The twin may keep Caffe's Scale as a layer of its own.
                yield self._whole("norm", call, scaling.tensors)

    def _products(self, call: Call) -> Iterator[Layer]:
        stored = self._stored_arguments(call, "weight", "other", "bias")
        if "weight" not in stored and not ("other" in stored and stored["other"].dim() == 2):
            return
        bias = stored.pop("bias", None)
        plain = self._whole("transposed" if "transpose" in call.function else "dense", call, stored)
        if "other" in stored:
            plain.tensors = {"weight": stored["other"].T}
        if bias is not None:
            spread = bias.reshape(-1, *[1] * (plain.tensors["weight"].dim() - 2))
            plain.output, added = call.output - spread, {"bias": bias}
            scaling = _Scaling((call, "bias"), call, plain.output, added, self._origins(added))
            yield self._norm(scaling)
        elif (after := self._scaling_after(call)) and list(after.tensors) == ["bias"]:
            scaling = after
        else:
            yield plain
            return
        yield replace(
            plain,
            tensors=plain.tensors | scaling.tensors,
            origins=plain.origins + scaling.origins,
            parts=plain.parts | {scaling.part},
            output=scaling.call.output,
        )
        yield replace(plain, bias_left=scaling.part)

    def _scaling(self, call: Call) -> _Scaling | None:
        if call.function == "batch_norm":
            tensors = self._stored_arguments(call, "weight", "bias", "running_mean", "running_var")
            x, origins = call.arguments["input"], self._origins(tensors)
            return _Scaling(call, call, x, tensors, origins) if len(tensors) == 4 else None
        stored = self._stored_arguments(call, "input", "other") if len(call.sources) == 1 else {}
        if call.function not in ("add", "sub", "mul", "div") or len(stored) != 1:
            return None
        [(side, vector)] = stored.items()
        if vector.squeeze().dim() != 1 or (side == "input" and call.function in ("sub", "div")):
            return None
        role = "bias" if call.function in ("add", "sub") else "weight"
        vector = -vector if call.function == "sub" else 1 / vector if call.function == "div" else vector
        x = call.arguments["other" if side == "input" else "input"]
        return _Scaling(call, call, x, {role: vector.flatten()}, self._origins(stored))

    def _scaling_after(self, call: Call) -> _Scaling | None:
        return self._scaling(call.readers[0]) if len(call.readers) == 1 else None

    def _norm(self, first: _Scaling) -> Layer:
        """A batch norm can hold a bias that comes before it, and any scales and shifts that follow."""
        chain, tensors = [first], dict(first.tensors)
        size = next(iter(tensors.values())).numel()
        while step := self._scaling_after(chain[-1].call):
            if any(each.numel() != size for each in step.tensors.values()):
                break
            if "running_mean" not in step.tensors:
                if "weight" in step.tensors:
                    tensors |= {"bias": tensors["bias"] * step.tensors["weight"]} if "bias" in tensors else {}
                    tensors["weight"] = step.tensors["weight"] * tensors.get("weight", 1)
                else:
                    tensors["bias"] = step.tensors["bias"] + tensors.get("bias", 0)
            elif list(tensors) == ["bias"]:
                tensors = step.tensors | {"running_mean": step.tensors["running_mean"] - tensors["bias"]}
            else:
                break
            chain.append(step)
        named_first = sorted(chain, key=lambda step: "weight" not in step.tensors)
        origins = [path for step in named_first for path in step.origins]
        norms = [step.call for step in chain if "running_var" in step.tensors]
        settings = {"eps": norms[0].arguments["eps"]} if norms else {}
        parts = frozenset(step.part for step in chain)
        return Layer(
            "norm", tensors, origins, parts, first.call, first.input, chain[-1].call.output, settings
        )

    def _recurrent(self, first: Call) -> Iterator[Layer]:
        """One layer, then two, and so on: torch's module holds a whole stack."""
        later = [call for call in self.calls[self.calls.index(first) :] if call.function == first.function]
        kind: Any = first.function
        layer = Layer(kind, {}, [], frozenset(), first, first.arguments["input"])
        if kind == "gru":
            layer.settings = {"linear_before_reset": bool(first.arguments.get("linear_before_reset"))}
        for depth, call in enumerate(
            takewhile(lambda each: self._is_stored(each.arguments["weight"]), later)
        ):
            stored = self._stored_arguments(call, "weight", "hidden_weight", "bias")
            tensors = dict(layer.tensors)
            for side, suffix in enumerate(["", "_reverse"][: len(stored["weight"])]):
                named = {"weight_ih": stored["weight"][side], "weight_hh": stored["hidden_weight"][side]}
                if "bias" in stored:
                    named["bias_ih"], named["bias_hh"] = stored["bias"][side].chunk(2)
                for role, tensor in named.items():
                    gates = tensor.chunk(len(_GATES[kind]))
                    tensors[f"{role}_l{depth}{suffix}"] = torch.cat([gates[index] for index in _GATES[kind]])
            origins, output = layer.origins + self._origins(stored), call.output.transpose(1, 2).flatten(2)
            yield (
                layer := replace(
                    layer, tensors=tensors, origins=origins, parts=layer.parts | {call}, output=output
                )
            )
