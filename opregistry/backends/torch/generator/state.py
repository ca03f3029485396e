"""The module's layers, parameters and buffers: what `__init__` declares."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opregistry.backends.torch.generator.text import Names, call, python_numbers, torch_dtype, unless
from opregistry.graph.training import FROZEN, WEIGHT
from opregistry.graph.value import DType

# A constant this small is spelt out in the source.
_MOST_SPELT_OUT = 16

_ROLE = re.compile(r"[._/]?(weights?|gamma|scale|alpha|kernel|(?<=[._/])[wWs](_\d+)?)(_\d+)?$")


def is_weight(value: ir.Value) -> bool:
    return bool(value.meta.get(WEIGHT))


def trains(value: ir.Value) -> bool:
    return is_weight(value) and not value.meta.get(FROZEN)


@dataclass(frozen=True)
class Stored:
    """One tensor of the module."""

    array: np.ndarray
    # None for a constant that a lowering made.
    legacy_name: str | None = None
    # nn.Linear keeps its weight as [out, in], and some frameworks as [in, out].
    transposed: bool = False
    in_state_dict: bool = True


@dataclass(frozen=True)
class Slot:
    """What a layer's tensor is to be made of. `array` has the layer's own layout."""

    value: ir.Value
    array: np.ndarray
    transposed: bool = False


class State:
    def __init__(self, reserved: Iterable[str], training: set[ir.Value], native: bool | None) -> None:
        self._training = training
        # False for a module with no core kernel. The others are after speed, and may be less plain.
        self.native = native
        self.names = Names(reserved)
        self.declarations: list[str] = []
        # By their paths in the module.
        self.tensors: dict[str, Stored] = {}
        # The code of each convolution and linear layer.
        self.stages: set[str] = set()
        self._homes: dict[ir.Value, str] = {}
        self._layers: dict[tuple[object, ...], str] = {}

    def reference(self, value: ir.Value) -> str:
        """The code of a weight or a constant. One that no layer owns becomes an attribute of the module."""
        if value not in self._homes:
            assert value.const_value is not None
            self._homes[value] = self._declare(value, value.const_value.numpy())
        return self._homes[value]

    def layer(self, constructor: str, slots: Mapping[str, Slot], fallback_name: str) -> str | None:
        """The code of a layer that owns these tensors. None if a weight among them lives elsewhere."""
        weights = [slot.value for slot in slots.values() if is_weight(slot.value)]
        identity = [slot.value if is_weight(slot.value) else slot.array.tobytes() for slot in slots.values()]
        key = (constructor, *identity, *(slot.transposed for slot in slots.values()))
        if key in self._layers:
            return self._layers[key]
        if not weights or len(set(weights)) < len(weights) or any(each in self._homes for each in weights):
            return None

        name = self.names.new(
            _stem([each.name or "" for each in weights]) or fallback_name, _kind(constructor)
        )
        dtype = DType.from_numpy(slots["weight"].array.dtype)
        conversion = "" if dtype == DType.FLOAT else f".to({torch_dtype(dtype)})"
        self.declarations.append(f"self.{name} = {constructor}{conversion}")
        for role, slot in slots.items():
            path, legacy_name = f"{name}.{role}", slot.value.name if is_weight(slot.value) else None
            self.tensors[path] = Stored(slot.array, legacy_name, slot.transposed)
            if is_weight(slot.value):
                self._homes[slot.value] = _in_legacy_layout(f"self.{path}", slot)
            if role in ("weight", "bias") and slot.value not in self._training:
                self.declarations.append(f"self.{path}.requires_grad = False")
        if "running_mean" in slots:
            self.tensors[f"{name}.num_batches_tracked"] = Stored(np.zeros((), np.int64))
        if constructor.startswith(("nn.Conv", "KernelConv", "nn.Linear")):
            self.stages.add(f"self.{name}")
        self._layers[key] = f"self.{name}"
        return self._layers[key]

    def stateless_layer(self, wish: str, constructor: str) -> str:
        name = self.names.new(wish, _kind(constructor))
        self.declarations.append(f"self.{name} = {constructor}")
        return f"self.{name}"

    def _declare(self, value: ir.Value, array: np.ndarray) -> str:
        name = self.names.new(value.name or "", "weight" if is_weight(value) else "constant")
        dtype = unless("torch.float32", torch_dtype(DType.from_numpy(array.dtype)))
        spelt_out = not is_weight(value) and 0 < array.size <= _MOST_SPELT_OUT
        zeros = call("torch.zeros", *(array.shape or [()]), dtype=dtype)
        if spelt_out:
            contents = call("torch.tensor", python_numbers(array).tolist(), dtype=dtype)
            self.declarations.append(f"self.{name} = {call('nn.Buffer', contents, persistent=False)}")
        elif trains(value):
            parameter = call("nn.Parameter", zeros, requires_grad=unless(True, value in self._training))
            self.declarations.append(f"self.{name} = {parameter}")
        else:
            self.declarations.append(f"self.{name} = nn.Buffer({zeros})")
        self.tensors[name] = Stored(
            array, value.name if is_weight(value) else None, in_state_dict=not spelt_out
        )
        return f"self.{name}"


def _kind(constructor: str) -> str:
    """conv for nn.Conv2d(...). It goes before a name that is a mere number."""
    return re.sub(r"^nn\.|^Biased|^Frozen|^Kernel|(\dd)?\(.*", "", constructor).lower()


def _stem(names: list[str]) -> str:
    """conv1 for conv1_weight and conv1_bias. Empty where the names are mere numbers."""
    stem = _ROLE.sub("", names[0])
    if stem == names[0] and len(names) > 1:
        words = zip(*(re.split(r"(?=[._/])", name) for name in names), strict=False)
        shared = [each[0] if len(set(each)) == 1 else "\0" for each in words]
        stem = "".join(shared).partition("\0")[0] or stem
    return stem if re.search("[A-Za-z]", stem) else ""


def _in_legacy_layout(path: str, slot: Slot) -> str:
    assert slot.value.const_value is not None
    shape = tuple(slot.value.const_value.shape.numpy())
    return f"{path}.T" if slot.transposed else path if shape == slot.array.shape else f"{path}.view({shape})"
