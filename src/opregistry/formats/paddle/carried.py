"""Fits Paddle's variables to If and Loop, which carry only tensors, each of one dtype and rank.

Paddle lets a variable be an array, have a LoD, be undefined on one path, or start as a placeholder of
another type.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opregistry.errors import UnsupportedError
from opregistry.formats.paddle import arrays, lod
from opregistry.graph import Builder, DType, Value


class Undefined:
    """A variable that nothing has written yet."""

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedError("it reads a variable that may not have been written")


@dataclass(frozen=True)
class Form:
    """The type in which a variable is carried. Without an example it is not carried, and stays `constant`."""

    example: Value | None
    is_array: bool = False
    has_lod: bool = False
    constant: Any = None

    def tensors(self, g: Builder, variable: Any) -> list[Value]:
        if self.example is None:
            return []
        if self.is_array:
            array = variable if isinstance(variable, arrays.TensorArray) else arrays.Listed()
            return arrays.packed(g, array, self.example).tensors
        value = _conformed(g, variable, self.example)
        if not self.has_lod:
            return [value]
        lengths = lod.lengths_of(variable) if isinstance(variable, Value) else None
        return [value, g.vector([g.size(value, 0) if lengths is None else lengths], DType.INT64)]

    def variable(self, tensors: Iterator[Value]) -> Any:
        if self.example is None:
            return self.constant
        if self.is_array:
            return arrays.Packed(next(tensors), next(tensors), next(tensors))
        return lod.with_lengths(next(tensors), next(tensors)) if self.has_lod else next(tensors)


def common_form(g: Builder, *variables: Any) -> Form:
    """For a variable that has these values on different paths. The first real one decides the type."""
    if listed := [each for each in variables if isinstance(each, arrays.TensorArray)]:
        examples = [example for each in listed if (example := arrays.example_of(g, each)) is not None]
        return Form(examples[0] if examples else None, is_array=True, constant=listed[0])
    values = [each for each in variables if isinstance(each, Value)]
    real = [value for value in values if not _is_placeholder(value)] or values
    if not real:
        return Form(None, constant=Undefined())
    return Form(real[0], has_lod=any(lod.lengths_of(value) is not None for value in values))


def tensors_of(g: Builder, forms: Sequence[Form], variables: Sequence[Any]) -> list[Value]:
    if len(forms) != len(variables):
        raise UnsupportedError(f"one path gives {len(forms)} values, and another {len(variables)}")
    return [tensor for form, each in zip(forms, variables, strict=True) for tensor in form.tensors(g, each)]


def variables_of(forms: Sequence[Form], tensors: Sequence[Value]) -> list[Any]:
    rest = iter(tensors)
    return [form.variable(rest) for form in forms]


def _is_single(value: Value) -> bool:
    return value.dims is not None and all(size == 1 for size in value.dims)


def _is_placeholder(value: Value) -> bool:
    """Paddle's translator fills a variable that Python left undefined with this number."""
    return value.const is not None and value.const.size == 1 and 1.77e27 < abs(value.const.item()) < 1.772e27


def _conformed(g: Builder, variable: Any, example: Value) -> Value:
    if not isinstance(variable, Value) or (_is_placeholder(variable) and not _is_placeholder(example)):
        return g.full([size if isinstance(size, int) else 0 for size in example.shape], 0, example.dtype)
    if variable.rank != example.rank:
        if not _is_single(variable):
            raise UnsupportedError(f"a variable is {variable} on one path, and {example} on another")
        variable = g.reshape(variable, [1] * example.rank)
    if variable.is_float and not example.is_float and variable.const is None:
        raise UnsupportedError(f"a variable is {variable} on one path, and {example} on another")
    return g.cast(variable, example.dtype)
