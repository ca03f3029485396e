"""The catalog's operators as MXNet's Python functions name and call them."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import opregistry
from opregistry import Operator
from opregistry.compat.refusals import FrameworkError

# The modules under mxnet.ndarray and mxnet.symbol, and what the names of their operators begin with.
PREFIXES = {
    "": "",
    "op": "",
    "_internal": "",
    "contrib": "_contrib_",
    "linalg": "_linalg_",
    "image": "_image_",
}

# The operators that are also methods of arrays and symbols.
METHODS = frozenset(
    """abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expand_dims expm1 fix
    flatten flip floor log log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad
    pick prod radians rcbrt reciprocal relu repeat reshape reshape_like rint round rsqrt shape_array sigmoid
    sign sin sinh size_array slice slice_axis slice_like softmax softmin sort space_to_depth split sqrt square
    squeeze sum swapaxes take tan tanh tile topk transpose trunc zeros_like""".split()  # noqa: SIM905
)

# For each of Python's operators: MXNet's for a tensor and a number, and for a number and a tensor.
WITH_NUMBER = {
    "add": ("_plus_scalar", "_plus_scalar"),
    "sub": ("_minus_scalar", "_rminus_scalar"),
    "mul": ("_mul_scalar", "_mul_scalar"),
    "div": ("_div_scalar", "_rdiv_scalar"),
    "mod": ("_mod_scalar", "_rmod_scalar"),
    "power": ("_power_scalar", "_rpower_scalar"),
    "greater": ("_greater_scalar", "_lesser_scalar"),
    "greater_equal": ("_greater_equal_scalar", "_lesser_equal_scalar"),
    "lesser": ("_lesser_scalar", "_greater_scalar"),
    "lesser_equal": ("_lesser_equal_scalar", "_greater_equal_scalar"),
} | {
    name: (f"_{name}_scalar",) * 2
    for name in (
        "equal",
        "not_equal",
        "maximum",
        "minimum",
        "hypot",
        "logical_and",
        "logical_or",
        "logical_xor",
    )
}
ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "mod": "mod", "pow": "power"}
COMPARISONS = {"eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"}
COMPARISONS |= {"lt": "lesser", "le": "lesser_equal"}
NUMBERS = (int, float, np.generic)


def operator(name: str) -> Operator:
    return opregistry.lookup(f"mxnet::{name}")


def find(name: str) -> Operator | None:
    """By exactly its name or an alias."""
    try:
        found = operator(name)
    except opregistry.UnknownOperatorError:
        return None
    return found if name in (found.name, *found.aliases) else None


def names_in(module: str) -> list[str]:
    prefix = PREFIXES[module]
    spellings = (name for op in opregistry.list_operators("mxnet") for name in (op.name, *op.aliases))
    return [name.removeprefix(prefix) for name in spellings if name.startswith(prefix)]


def is_variadic(op: Operator) -> bool:
    return any(name.endswith(("*", "]")) for name in op.declared_inputs)


def slots(op: Operator) -> list[str]:
    """The names of its inputs. The oldest operators declare none for their auxiliary states."""
    declared = [name.rstrip("?") for name in op.declared_inputs]
    return declared + [name.rstrip("?") for name in op.inputs[len(declared) :] if name.startswith("moving_")]


def keywords(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the inputs first and in order."""
    names = [*slots(op), *op.declared_attributes]
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise TypeError(f"{op.name} takes {', '.join(names)}, each once")
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    # To any other attribute, None is a value.
    optional = {*slots(op), "dtype", "ctx"}
    present = [name for name in (*names, *given) if name in given]
    return {name: given[name] for name in present if given[name] is not None or name not in optional}


def plain(name: str, value: Any) -> Any:
    """An attribute as Python's own numbers, text and tuples."""
    if name.endswith("dtype") and not isinstance(value, str | int | None):
        return np.dtype(value).name
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(plain("", each) for each in value) if isinstance(value, list | tuple | range) else value


def parsed(text: str) -> Any:
    """The value of an attribute of a symbol."""
    try:
        return ast.literal_eval(re.sub(r"(?<=\d)L\b", "", {"true": "True", "false": "False"}.get(text, text)))
    except (ValueError, SyntaxError):
        return text


def require(condition: object, message: str) -> None:
    if not condition:
        raise FrameworkError(message)
