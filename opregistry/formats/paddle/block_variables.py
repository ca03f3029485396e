"""Fits Paddle's variables to If and Loop, which carry only tensors, each of one dtype and rank.

Paddle lets a variable be an array, have a LoD, be undefined on one path, or start as a placeholder of
another type.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opregistry.errors import UnsupportedError
from opregistry.formats.paddle import arrays, complexes, lod
from opregistry.graph import Builder, DType, Value


class Undefined:
    """A variable that nothing has written yet."""

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedError("it reads a variable that may not have been written")


@dataclass(frozen=True)
class Form:
    """How a variable is passed as tensors. One with no `example` is not passed, and stays `constant`."""

    example: Value | None
    is_array: bool = False
    levels: int = 0
    constant: Any = None

    def tensors(self, g: Builder, variable: Any) -> list[Value]:
        if self.example is None:
            return []
        if self.is_array:
            array = variable if isinstance(variable, arrays.TensorArray) else arrays.Listed()
            tensors = arrays.packed(g, array, self.example).tensors
            if len(tensors) < 3 * (self.levels + 1):
                raise UnsupportedError("the elements of an array have a LoD on one path, and none on another")
            return tensors[: 3 * (self.levels + 1)]
        value = _conformed(g, variable, self.example)
        tensors = [value, *(lod.levels_of(variable) if isinstance(variable, Value) else ())]
        while len(tensors) <= self.levels:
            tensors.append(g.vector([g.size(tensors[-1], 0)]))
        return [value, *(g.cast(each, DType.INT64) for each in tensors[1 : self.levels + 1])]

    def variable(self, tensors: Iterator[Value]) -> Any:
        if self.example is None:
            return self.constant
        if self.is_array:
            return arrays.Packed.of(tensors, self.levels)
        return lod.with_levels(next(tensors), [next(tensors) for _ in range(self.levels)])


def common_form(g: Builder, *variables: Any) -> Form:
    """For a variable that has these values on different paths. The first real one decides the type."""
    if listed := [each for each in variables if isinstance(each, arrays.TensorArray)]:
        examples = [example for each in listed if (example := arrays.example_of(g, each)) is not None]
        if not examples:
            return Form(None, is_array=True, constant=listed[0])
        return Form(examples[0], is_array=True, levels=len(lod.levels_of(examples[0])))
    values = [each for each in variables if isinstance(each, Value)]
    complexes.refuse(values)
    real = [value for value in values if not _is_placeholder(value)] or values
    if not real:
        return Form(None, constant=Undefined())
    return Form(real[0], levels=max(len(lod.levels_of(value)) for value in values))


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
