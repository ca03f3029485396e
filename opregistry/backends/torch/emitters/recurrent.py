"""LSTM, GRU and RNN, with their weights in ONNX's layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
)
from opregistry.errors import UnsupportedError
from opregistry.graph import Floats

_DEFAULTS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}

# The code of each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("torch.relu", ()),
    "tanh": ("torch.tanh", ()),
    "sigmoid": ("torch.sigmoid", ()),
    "softsign": ("F.softsign", ()),
    "softplus": ("F.softplus", ()),
    "affine": ("lambda v: {} * v + {}", (1.0, 0.0)),
    "leakyrelu": ("lambda v: F.leaky_relu(v, {})", (0.01,)),
    "thresholdedrelu": ("lambda v: F.threshold(v, {}, 0.0)", (1.0,)),
    "scaledtanh": ("lambda v: {} * torch.tanh({} * v)", (1.0, 1.0)),
    "hardsigmoid": ("lambda v: ({} * v + {}).clamp(0, 1)", (0.2, 0.5)),
    "elu": ("lambda v: F.elu(v, {})", (1.0,)),
}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[str]:
    given, functions = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not known")
        template, defaults = _ACTIVATIONS[name.lower()]
        functions.append(
            template.format(*(code(next(given[i], default)) for i, default in enumerate(defaults)))
        )
    return functions


@emits(*_DEFAULTS)
def recurrent(
    s: Scope,
    x: Operand,
    input_weight: Operand,
    hidden_weight: Operand,
    bias: Operand | None = None,
    lengths: Operand | None = None,
    hidden: Operand | None = None,
    cell: Operand | None = None,
    peepholes: Operand | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[str]:
    kind = s.node.op_type
    defaults = _DEFAULTS[kind] * (2 if direction == "bidirectional" else 1)
    names = tuple(activations[: len(defaults)]) or defaults
    functions = None if names == defaults else _activations(names, activation_alpha, activation_beta)

    def time_first(value: Operand | None) -> Any:
        return f"{value}.transpose(0, 1)" if layout and value is not None else value

    expression = call(
        call("bind", kind.lower(), activations=functions) if functions else kind.lower(),
        time_first(x),
        input_weight,
        hidden_weight,
        bias,
        hidden=time_first(hidden),
        cell=time_first(cell),
        lengths=lengths,
        reverse=direction == "reverse" or None,
        clip=clip,
        peepholes=peepholes,
        coupled=bool(input_forget) or None,
        linear_before_reset=bool(linear_before_reset) or None,
    )
    steps, *states = s.unpack(expression, 3 if kind == "LSTM" else 2)
    return (
        [f"{steps}.permute(2, 0, 1, 3)", *(f"{state}.transpose(0, 1)" for state in states)]
        if layout
        else [steps, *states]
    )
