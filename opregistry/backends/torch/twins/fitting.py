"""What each kind of torch layer would hold, if it were a given layer of the model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from opregistry.backends.torch.twins.reference import Kind, Layer
from opregistry.backends.torch.twins.tensors import agree, is_uniform, own_tensors

_SHIFTS = ("bias", "beta", "shift", "offset", "b")
_STATISTICS = ("running_mean", "running_var")
_KINDS: dict[tuple[type[nn.Module], ...], Kind] = {
    (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear, nn.MultiheadAttention): "dense",
    (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d): "transposed",
    (nn.LayerNorm, nn.GroupNorm): "norm",
    (nn.PReLU,): "prelu",
    (nn.Embedding,): "embedding",
    (nn.LSTM,): "lstm",
    (nn.GRU,): "gru",
    (nn.RNN,): "rnn",
}


def kind_of(module: nn.Module) -> Kind:
    for classes, kind in _KINDS.items():
        if isinstance(module, classes):
            return kind
    # People write their own frozen batch norms and AffineChannels, so these are known by their tensors.
    own = own_tensors(module)
    is_affine = len(own) == 2 and len({each.numel() for each in own.values()}) == 1 and own.keys() & _SHIFTS
    return "norm" if own.keys() >= set(_STATISTICS) or (is_affine and not any(module.children())) else "loose"


def values_for(module: nn.Module, layer: Layer) -> dict[str, Tensor] | None:
    """By their paths in the module. None if it cannot hold this layer."""
    own, given = own_tensors(module), layer.tensors
    if isinstance(module, nn.MultiheadAttention):
        own = dict(module.named_parameters())
    elif layer.kind == "norm":
        if len({next(iter(each.values())).numel() for each in (own, given)}) > 1:
            return None
        given = _as_norm(module, layer)
    elif layer.kind == "prelu" and is_uniform(given["weight"]):
        given = {"weight": given["weight"].flatten()[0].expand(own["weight"].shape)}
    elif layer.kind in ("dense", "transposed") and (layer.bias_left if "bias" in own else "bias" in given):
        return None
    if any("weight" in name and name not in own for name in given) and layer.kind != "norm":
        return None
    values = {}
    for name, tensor in own.items():
        value = given.get(name, torch.zeros_like(tensor) if "bias" in name else None)
        if value is None or value.squeeze().shape != tensor.squeeze().shape:
            return None
        values[name] = value.reshape(tensor.shape)
    return values


def _as_norm(module: nn.Module, layer: Layer) -> dict[str, Tensor]:
    own, like = own_tensors(module), next(iter(layer.tensors.values()))
    given = {"weight": torch.ones_like(like), "bias": torch.zeros_like(like)} | layer.tensors
    if "running_var" in own:
        # These statistics change nothing, so the layer is a plain scale and shift.
        neutral = torch.zeros_like(like), torch.full_like(like, 1 - getattr(module, "eps", 0))
        given = dict(zip(_STATISTICS, neutral, strict=True)) | given
    elif "running_var" in given:
        given["weight"] = given["weight"] / (given["running_var"] + layer.settings["eps"]).sqrt()
        given["bias"] = given["bias"] - given["running_mean"] * given["weight"]
    return {
        name: given[name if name in _STATISTICS else "bias" if name in _SHIFTS else "weight"] for name in own
    }


def loose_value(tensor: Tensor, layer: Layer) -> Tensor | None:
    """For a tensor of a module that is no known layer."""
    value, shape = layer.tensors["weight"].squeeze(), tensor.squeeze().shape
    if value.dim() == 2 and value.shape != shape:
        value = value.T
    return value.reshape(tensor.shape) if value.shape == shape else None


def attention_layers(inputs: Sequence[Tensor], free: Sequence[Layer]) -> Iterator[Layer]:
    """The ways to make an nn.MultiheadAttention of linear layers, given its query, key and value."""
    linear = [each for each in free if each.kind == "dense" and not each.bias_left]
    readers = [
        [each for each in linear if each.input is not None and agree(x, each.input)] for x in inputs[:3]
    ]
    triples = (list(each) for each in product(*readers) if len(set(each)) == 3)
    for parts in (*triples, *([each] for each in readers[0])):
        weights = [each.tensors["weight"].squeeze() for each in parts]
        if len({each.shape for each in weights}) > 1 or max(map(linear.index, parts)) + 1 == len(linear):
            continue
        last = linear[max(map(linear.index, parts)) + 1]
        biases = [each.tensors.get("bias", weights[0].new_zeros(len(weights[0]))) for each in parts]
        tensors = {"in_proj_weight": torch.cat(weights), "in_proj_bias": torch.cat(biases)}
        tensors |= {f"out_proj.{name}": tensor for name, tensor in last.tensors.items()}
        origins = [path for each in (*parts, last) for path in each.origins]
        covered = last.parts.union(*(each.parts for each in parts))
        yield Layer("dense", tensors, origins, covered, parts[0].first_call, parts[0].input, last.output)


def differing_settings(module: nn.Module, layer: Layer) -> list[str]:
    """A sentence for each."""
    found = []
    for name, wanted in layer.settings.items():
        own = True if name == "linear_before_reset" else getattr(module, name, wanted)
        if not _is_same(own, wanted):
            found.append(f"{name} is {_shown(own)} in the twin, and {_shown(wanted)} in the model")
    return found


def _shown(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(set(value)) == 1 else value


def _is_same(a: Any, b: Any) -> bool:
    return math.isclose(a, b, rel_tol=1e-3) if isinstance(b, float) else bool(_shown(a) == _shown(b))
