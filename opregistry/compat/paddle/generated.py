"""The tensor functions that only pass their arguments on to the operator of the same name."""

from __future__ import annotations

import ast
import importlib
import re
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import opregistry
from opregistry import Operator
from opregistry.compat.paddle.tensor import dtype_name, run
from opregistry.compat.refusals import ignoring, refuse

MODULES = ("paddle", "paddle.nn.functional", "paddle.linalg")

# Attributes that the functions leave at the operator's default.
_UNSET = {"dtype", "reduce_all"}
# These prepare their arguments in Python, or take complex numbers, which operators hold as pairs of floats.
_NOT_PLAIN = re.compile(
    r"crop|(un)?fold|logspace|put_along_axis|index_put|multiplex|increment|embedding|label_smooth|log_loss"
    r"|swiglu|gather_tree|shard_index|reduce_as|logit|bitwise_\w+_shift"
    r"|(lu|cholesky)_solve|as_complex|as_real|real|imag"
)


def function(module: str, name: str) -> Callable[..., Any] | None:
    try:
        op = opregistry.lookup(f"{module}.{name}")
    except opregistry.UnknownOperatorError:
        return None
    if op.source is None or op.source.name != f"{module}.{name}" or _NOT_PLAIN.fullmatch(name):
        return None
    signature = _signature(op.source.signature)
    slots = [slot.rstrip("*?") for slot in op.inputs]
    needed = [slot for slot, port in zip(slots, op.inputs, strict=True) if port[-1] != "?"]
    is_plain = (
        op.source.operators == (f"paddle::{name}",)
        and op.supported
        and len(op.outputs) == 1
        and needed
        and {*needed, *set(op.declared_attributes) - _UNSET} <= signature.parameters.keys()
    )
    return (lambda *args, **kwargs: _call(op, signature, slots, args, kwargs)) if is_plain else None


def layer(name: str) -> type | None:
    """A layer with no weights, such as nn.Softmax, which calls the function of the same name."""
    functional = importlib.import_module("paddle.nn.functional")
    found = [each for each in dir(functional) if each.replace("_", "") == name.lower() and name[0].isupper()]
    if not found or isinstance(apply := getattr(functional, found[0]), type):
        return None
    source = opregistry.lookup(f"paddle.nn.{name}").source
    signature = _signature(source.signature if source else "")

    class Layer:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._arguments = signature.bind(*args, **kwargs).arguments

        def forward(self, *inputs: Any) -> Any:
            return apply(*inputs, **self._arguments)

        def __call__(self, *inputs: Any) -> Any:
            return self.forward(*inputs)

    return type(name, (Layer,), {"eval": ignoring})


def _call(op: Operator, signature: Signature, slots: list[str], args: Any, kwargs: Any) -> Any:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    inputs, attributes = dict.fromkeys(slots), {}
    for key, value in bound.arguments.items():
        if key in op.attributes and value is not None:
            attributes[key] = dtype_name(value) if key == "dtype" else value
        elif key in slots and key not in op.attributes:
            inputs[key] = value
        elif key in op.attributes and op.attributes[key].default in (None, ()):
            continue
        elif key != "name" and (key in op.attributes or value != signature.parameters[key].default):
            refuse(f"paddle.{op.name}({key}={value!r})", "Use .numpy(), and go on in NumPy.")
    results = run(op.name, *inputs.values(), **attributes)
    return list(results) if isinstance(results, tuple) else results


def _signature(text: str) -> Signature:
    [definition] = ast.parse(f"def function({text}): pass").body
    assert isinstance(definition, ast.FunctionDef)
    listed = definition.args
    defaults = [*[None] * (len(listed.args) - len(listed.defaults)), *listed.defaults]
    return Signature(
        [
            Parameter(
                each.arg,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=Parameter.empty if default is None else ast.literal_eval(default),
            )
            for each, default in zip(listed.args, defaults, strict=True)
        ]
    )
