"""Reads a lowering's signature as its operator's schema, and converts attributes to it."""

from __future__ import annotations

import inspect
import numbers
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from opregistry.errors import Error, UnsupportedError

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class AlsoSpelled:
    """Another name for an attribute: `size_average: Annotated[bool, AlsoSpelled("sizeAverage")]`."""

    name: str


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    default: Any

    @property
    def takes_text(self) -> bool:
        return type_name(self.annotation) == "str"


class Signature:
    """Positional parameters after the builder are inputs, and keyword-only ones are attributes.

    A trailing underscore is dropped from an attribute's name, so that `lambda_` can stand for `lambda`.
    An input of type `list[Value]` is one operand that holds a list.
    `**more: Unpack[SomeTypedDict]` declares optional attributes that several operators share.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = typing.get_type_hints(function)
        self.inputs: list[str] = []
        self.attributes: dict[str, Parameter] = {}
        self.main_names = {
            note.name: name.removesuffix("_")
            for name, hint in typing.get_type_hints(function, include_extras=True).items()
            for note in getattr(hint, "__metadata__", ())
            if isinstance(note, AlsoSpelled)
        }
        self._keywords: dict[str, str] = {}
        self._lists: list[int] = []
        for each in list(inspect.signature(function).parameters.values())[1:]:
            name = each.name.removesuffix("_")
            if each.kind is each.KEYWORD_ONLY:
                self.attributes[name] = Parameter(hints[each.name], each.default)
                self._keywords[name] = each.name
            elif each.kind is each.VAR_KEYWORD:
                for key, hint in typing.get_type_hints(*typing.get_args(hints[each.name])).items():
                    self.attributes[key], self._keywords[key] = Parameter(hint, None), key
            elif each.kind is each.VAR_POSITIONAL:
                self.inputs.append(name + "*")
            else:
                kinds = _alternatives(hints[each.name])
                if is_list := typing.get_origin(kinds[0]) is list:
                    self._lists.append(len(self.inputs))
                self.inputs.append(name + "*" * is_list + "?" * (types.NoneType in kinds))

    def bind_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        fixed = [name for i, name in enumerate(self.inputs) if i in self._lists or not name.endswith("*")]
        given = list(inputs)
        if self._lists[:1] == [0] and given and not any(isinstance(each, list | None) for each in given):
            given = [given]  # a call may spell out the leading list
        for index in self._lists:
            if index < len(given) and not isinstance(given[index], list | None):
                given[index] = [given[index]]
        while given and given[-1] is None:
            given.pop()
        if len(given) > len(fixed) == len(self.inputs):
            raise Error(f"it takes at most {len(fixed)} inputs, got {len(given)}")
        given += [None] * (len(fixed) - len(given))
        for name, value in zip(fixed, given, strict=False):
            if value is None and not name.endswith("?"):
                raise Error(f"input {name} is missing")
        return given

    def bind_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the lowering. None stands for the default, unless the type admits it."""
        if unknown := [name for name in given if name not in self.attributes]:
            known = ", ".join(self.attributes) or "none"
            raise UnsupportedError(
                f"attribute {', '.join(unknown)} is not supported; the attributes are {known}"
            )
        bound = {}
        for name, parameter in self.attributes.items():
            admits_none = types.NoneType in _alternatives(parameter.annotation)
            if name in given and (given[name] is not None or admits_none):
                bound[self._keywords[name]] = _attribute_value(name, given[name], parameter.annotation)
            elif parameter.default is REQUIRED:
                raise Error(f"attribute {name} is required")
        return bound


def type_name(annotation: Any) -> str:
    """The catalog's spelling: int, float[] and so on."""
    first = _alternatives(annotation)[0]
    if typing.get_origin(first) is Literal:
        return type(typing.get_args(first)[0]).__name__
    if typing.get_origin(first) is tuple:
        return type_name(typing.get_args(first)[0]) + "[]"
    return str(getattr(first, "__name__", first))


def choices(annotation: Any) -> list[Any]:
    literals = [each for each in _alternatives(annotation) if typing.get_origin(each) is Literal]
    return [choice for each in literals for choice in typing.get_args(each)]


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _attribute_value(name: str, value: Any, annotation: Any) -> Any:
    try:
        return _convert(value, annotation)
    except TypeError:
        if allowed := choices(annotation):
            raise UnsupportedError(f"attribute {name} must be one of {allowed}, got {value!r}") from None
        raise Error(f"attribute {name} must be {type_name(annotation)}, got {value!r}") from None


def _convert(value: Any, annotation: Any) -> Any:
    """Converts where nothing is lost, as the core does."""
    if annotation is Any:
        return value
    if isinstance(value, np.generic | np.ndarray) and np.ndarray not in _alternatives(annotation):
        value = value.tolist()
    for kind in _alternatives(annotation):
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is Literal:
            if value in arguments:
                return arguments[arguments.index(value)]
        elif origin is tuple:
            if value is not None:
                return tuple(
                    _convert(item, arguments[0])
                    for item in (value if isinstance(value, list | tuple) else [value])
                )
        elif kind in (bool, int, float):
            if isinstance(value, numbers.Real) and _fits(value, kind):
                return kind(value)
        elif isinstance(value, kind):
            return value
    raise TypeError


def _fits(number: numbers.Real, kind: type) -> bool:
    return kind is float or (number in (0, 1) if kind is bool else float(number).is_integer())
