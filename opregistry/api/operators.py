"""Operators by their legacy names."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from opregistry import catalog
from opregistry.catalog import lists, sources
from opregistry.core import FLOAT_DTYPES, LIST_LENGTHS
from opregistry.errors import UnsupportedError

_PLAIN_OPERANDS = (list, tuple, int, float)


class Operator:
    """Call it with inputs in the legacy order, and attributes as keywords.

    NumPy arrays give NumPy arrays. Torch tensors give torch tensors, with the legacy gradient. One output
    comes back bare, and several as a tuple.
    """

    def __init__(self, entry: catalog.Entry) -> None:
        self._entry = entry if entry.source is None else catalog.resolve(entry.qualified_name)
        # The function that it was looked up by, if any. Its defaults are those shown and used.
        self.source: catalog.SourceName | None = entry.source
        self.framework: str = entry.framework
        self.name: str = entry.name
        self.aliases: tuple[str, ...] = entry.aliases
        # A name that ends in ? is optional, and one that ends in * stands for a list.
        self.inputs: tuple[str, ...] = entry.inputs
        self.outputs: tuple[str, ...] = entry.outputs
        self.attributes: Mapping[str, catalog.Attribute] = entry.attributes
        self.quirk: str = entry.quirk
        self.onnx: str = entry.onnx
        self.torch: str = entry.torch
        self.supported: bool = entry.supported
        self._spreads_lists = entry.framework.startswith("paddle")
        kernel = self._entry.kernel
        self._try_call = kernel.try_call if kernel is not None and not kernel.is_open else None

    @property
    def qualified_name(self) -> str:
        return self._entry.qualified_name

    @property
    def declared_inputs(self) -> tuple[str, ...]:
        """As the framework registered them, and as its Python functions named them."""
        return self._declared("inputs", self.inputs)

    @property
    def declared_attributes(self) -> tuple[str, ...]:
        """In the framework's order, with those that change no result."""
        return self._declared("attributes", self.attributes)

    def _declared(self, part: str, own: Iterable[str]) -> tuple[str, ...]:
        record = sources.legacy_record(self.framework, self.name)
        return tuple(record.get(part, ()) if record.keys() & {"inputs", "attributes"} else own)

    @property
    def support(self) -> str:
        """How it runs, or why it does not."""
        entry = self._entry
        ways = ["core kernel"] * bool(entry.kernel) + ["lowering"] * bool(entry.lowering_module)
        return " and ".join(ways) or (
            f"left out: {entry.why_left_out}" if entry.why_left_out else "not supported"
        )

    @property
    def devices(self) -> tuple[str, ...]:
        """Those of its core kernels in this build. A lowering runs wherever PyTorch does."""
        if kernel := self._entry.kernel:
            return tuple(device for device in ("cpu", "cuda") if kernel.dtypes(device))
        return ("cpu", "cuda") if self.supported else ()

    @property
    def computes_on_host(self) -> bool:
        """Whether its core kernel copies CUDA tensors to the host and back, which waits for the stream."""
        return self._entry.kernel is not None and self._entry.kernel.schema.computes_on_host

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Those of its core kernels. A lowering lists the float types, though many take integers too."""
        if kernel := self._entry.kernel:
            return tuple(kernel.dtypes("cpu") or kernel.dtypes("cuda"))
        return FLOAT_DTYPES if self.supported else ()

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        if not self.supported:
            raise UnsupportedError(f"{self.qualified_name} is {self.support}.")
        if self.source is not None:
            attributes = {**self.source.defaults, **attributes}
        torch = sys.modules.get("torch")
        if (torch is None or not torch.compiler.is_dynamo_compiling()) and self._try_call is not None:
            result = self._try_call(inputs, attributes)
            if result is not NotImplemented:
                return result
        on_tensors = torch is not None and len(inputs) > 0 and type(inputs[0]) is torch.Tensor
        if self._spreads_lists:
            for value in inputs:
                if isinstance(value, _PLAIN_OPERANDS):
                    inputs, attributes = _tensors_only(self._entry, inputs, attributes)
                    break
        on_tensors = on_tensors or (torch is not None and any(isinstance(x, torch.Tensor) for x in inputs))
        outputs = (_tensor_call() if on_tensors else _array_call())(self._entry, inputs, attributes)
        if len(outputs) > 1:
            outputs = _without_absent_tail(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def output_types(self, /, *inputs: Any, **attributes: Any) -> list[tuple[Any, tuple[Any, ...]]]:
        """The dtype and shape of each output of a call on arrays, without computing it.

        A size that only a run tells is None.
        """
        from opregistry.execution.output_types import output_types

        return output_types(
            self._entry, inputs, {**(self.source.defaults if self.source else {}), **attributes}
        )

    def __repr__(self) -> str:
        return f"<operator {self.qualified_name}({', '.join(self.inputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            (lookup, (self.qualified_name,))
            if self.source is None
            else (_called_by, (self.source.name, self.qualified_name))
        )


def lookup(name: str) -> Operator:
    """The operator of this name or alias, which may be qualified, as in "paddle::p_norm".

    A name from source code, such as "gluon.nn.BatchNorm" or "RoIAlignOp", gives the main operator behind it.
    """
    return Operator(catalog.resolve(name))


def list_operators(framework: str | None = None) -> list[Operator]:
    """Every legacy operator that is known, supported or not."""
    return [Operator(entry) for entry in catalog.entries(framework)]


def _called_by(function: str, qualified_name: str) -> Operator:
    return next(Operator(each) for each in catalog.matches(function) if each.qualified_name == qualified_name)


def _tensors_only(
    entry: catalog.Entry, inputs: tuple[Any, ...], attributes: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spreads Paddle's lists of tensors, and makes attributes of numbers given for constant operands."""
    operands = list(inputs)
    for index, (slot, value) in enumerate(zip(entry.inputs, inputs, strict=False)):
        items = list(value) if isinstance(value, list | tuple) else [value]
        if slot.rstrip("*?") in entry.attributes and all(isinstance(item, int | float) for item in items):
            operands[index], attributes = None, {slot.rstrip("*?"): value} | attributes
        elif isinstance(value, list | tuple):
            operands[index] = items if all(hasattr(item, "shape") for item in items) else tuple(items)
    if any(isinstance(each, list) for each in operands):
        lengths = lists.lengths_of(operands)
        counts = [1 if length is None else length for length in lengths]
        attributes = attributes | ({LIST_LENGTHS: counts} if entry.is_open else {lists.LENGTHS: lengths})
    return tuple(lists.flat(operands)), attributes


def _without_absent_tail(outputs: list[Any]) -> list[Any]:
    while len(outputs) > 1 and outputs[-1] is None:
        outputs = outputs[:-1]
    return outputs


# Imported at the first call, so that a lookup stays quick.
@cache
def _array_call() -> Any:
    from opregistry.execution.array_calls import call

    return call


@cache
def _tensor_call() -> Any:
    from opregistry.execution.tensor_calls import call

    return call
