"""The body of one generated method, and the table of emitters that fill it."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from opregistry.backends.torch.generator.operand import MOST_NUMBERS, Number, Operand, dims_of
from opregistry.backends.torch.generator.state import State, is_weight
from opregistry.backends.torch.generator.text import Quoted, call, python_numbers, shortest, torch_dtype
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.value import DType

Emitter = Callable[..., Any]
Function = TypeVar("Function", bound=Emitter)

# The key of the one emitter that serves every core node.
CORE = (DOMAIN_PREFIX, "")
EMITTERS: dict[tuple[str, str], Emitter] = {}
# Tried first, where every input is Python numbers. They give an array of numbers, or None to pass.
NUMBER_EMITTERS: dict[tuple[str, str], Emitter] = {}

# Nodes that only rearrange. Those of a weight are written where they are used, so that a layer can own it.
VIEWS = frozenset({"Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


def emits(
    *op_types: str, domain: str = "", table: dict[tuple[str, str], Emitter] = EMITTERS
) -> Callable[[Function], Function]:
    """Declares an emitter: `f(scope, *operands, **attributes)`.

    It returns, for one output or as a list for several, the code of a tensor, an operand, or an array of
    Python numbers. An attribute that it does not name is refused.
    """

    def declare(function: Function) -> Function:
        table.update({(domain, op_type): function for op_type in op_types})
        return function

    return declare


class Scope:
    """Every variable is assigned once, as `_t1` (a tensor) or `_n2` (a number). `tidy` names them later."""

    def __init__(self, state: State, float_dtype: DType | None, opset: int) -> None:
        self.state = state
        self.opset = opset
        self.lines: list[str] = []
        # Further methods that this one calls: the name, the body and the arguments of each.
        self.methods: list[tuple[str, ir.Graph, list[str]]] = []
        # The code of numbers that cannot be negative.
        self.naturals: set[str] = set()
        self.node: ir.Node
        self._float_dtype = float_dtype
        self._operands: dict[ir.Value, Operand] = {}
        self._absorbed: set[ir.Node] = set()
        # The variable that holds each expression, within the current block.
        self._numbers: dict[str, str] = {}
        self._indent = ""
        self._serial = count()

    def write(self, line: str) -> None:
        self.lines.append(self._indent + line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.write(header)
        outer, self._indent = self._indent, self._indent + "    "
        self._numbers = {}
        yield
        self._indent, self._numbers = outer, {}

    def variable(self, kind: str = "t") -> str:
        return f"_{kind}{next(self._serial)}"

    def let(self, expression: str, kind: str = "t") -> str:
        if expression.isidentifier():
            return expression
        name = self.variable(kind)
        self.write(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, length: int) -> list[str]:
        names = [self.variable() for _ in range(length)]
        self.write(f"{', '.join(names)}, = {expression}")
        return names

    @property
    def result(self) -> Operand:
        """The node's first output, for its dtype and shape."""
        return Operand(self.node.outputs[0], str)

    @property
    def legacy_name(self) -> str:
        """That of the legacy node which the current one stems from."""
        stem = re.sub(r"(_fwd|\.tmp_\d+)$", "", (self.node.name or "").rpartition("/")[0])
        return stem or self.node.op_type.lower()

    def uses(self, index: int) -> bool:
        """Whether the node has this output, and anything reads it."""
        outputs = self.node.outputs
        return index < len(outputs) and (bool(outputs[index].uses()) or outputs[index].is_graph_output())

    def dtype(self, dtype: DType) -> str:
        """The weights' own float type is read from them, so that it follows `module.to(dtype)`."""
        return "dtype" if dtype == self._float_dtype else torch_dtype(dtype)

    def create(self, function: str, /, *arguments: Any, dtype: DType) -> str:
        return call(function, *arguments, dtype=self.dtype(dtype), device="device")

    def absorb(self, node: ir.Node, expression: str) -> str:
        """`expression` covers this sole consumer of the current node too."""
        self._absorbed.add(node)
        self.bind(node.outputs[0], name := self.let(expression))
        return name

    def run(self, graph: ir.Graph, arguments: Sequence[Any]) -> list[Operand]:
        outer = getattr(self, "node", None)
        for value, argument in zip(graph.inputs, arguments, strict=True):
            self.bind(value, argument)
        for node in graph:
            if node not in self._absorbed:
                self._emit(node)
        if outer is not None:
            self.node = outer
        return [self.operand(value) for value in graph.outputs]

    def operand(self, value: ir.Value) -> Operand:
        if value not in self._operands:
            assert value.const_value is not None, f"nothing makes {value.name}"
            array = value.const_value.numpy()
            const = None if is_weight(value) and value.const_value.dtype.is_floating_point() else array
            numbers = python_numbers(array) if const is not None and array.size <= MOST_NUMBERS else None
            self._operands[value] = Operand(value, partial(self.state.reference, value), const, numbers)
        return self._operands[value]

    def bind(self, value: ir.Value, result: str | Operand | np.ndarray) -> None:
        if isinstance(result, Operand):
            self._operands[value] = Operand(value, result.render, result.const, result.numbers)
        elif isinstance(result, np.ndarray):
            self._operands[value] = Operand(value, partial(self._tensor_of, result, value), numbers=result)
        else:
            name = self.let(result)
            self._operands[value] = Operand(value, lambda: name)

    def _tensor_of(self, numbers: np.ndarray, value: ir.Value) -> str:
        assert value.dtype is not None
        if numbers.size > 1 and len(set(numbers.flat)) > 1:
            return self.create("torch.tensor", numbers.tolist(), dtype=value.dtype)
        return self.create("torch.full", numbers.shape, next(numbers.flat, 0), dtype=value.dtype)

    def _emit(self, node: ir.Node) -> None:
        self.node = node
        inputs = [None if value is None else self.operand(value) for value in node.inputs]
        stored = stored_behind(node.outputs[0])
        if stored is not None and is_weight(stored) and self.result.is_float:
            self._operands[node.outputs[0]] = Operand(node.outputs[0], partial(self._view, node, inputs))
            return
        try:
            results = self._results(node, inputs)
        except Error as error:
            raise type(error)(f"{node.op_type}: {error} (node {self.legacy_name!r})") from None
        for value, result in zip(
            node.outputs, results if isinstance(results, list) else [results], strict=False
        ):
            if result is not None:
                self.bind(value, result)

    def _view(self, node: ir.Node, inputs: list[Operand | None]) -> str:
        outer, self.node = self.node, node
        result = self._results(node, inputs)
        self.node = outer
        return f"{result}"

    def _results(self, node: ir.Node, inputs: list[Operand | None]) -> Any:
        key = CORE if node.domain.startswith(DOMAIN_PREFIX) else (node.domain, node.op_type)
        attributes = {name: _plain(attribute) for name, attribute in node.attributes.items()}
        on_numbers = key in NUMBER_EMITTERS and all(
            each is None or each.numbers is not None for each in inputs
        )
        if on_numbers and (numbers := _call(NUMBER_EMITTERS[key], self, inputs, attributes)) is not None:
            return numbers
        if key not in EMITTERS:
            raise UnsupportedError("it has no form in PyTorch")
        return _call(EMITTERS[key], self, inputs, attributes)

    def number(self, expression: str, natural: bool = False) -> Number:
        if expression not in self._numbers:
            self._numbers[expression] = self.let(expression, "n")
        name = self._numbers[expression]
        if natural:
            self.naturals.add(name)
        return name

    def is_natural(self, number: Number) -> bool:
        return (
            number in self.naturals or ".shape[" in number if isinstance(number, str) else bool(number >= 0)
        )


def stored_behind(value: ir.Value) -> ir.Value | None:
    """The weight or constant that `value` is, or that it only rearranges in a fixed way."""
    while (node := value.producer()) is not None:
        if node.domain or node.op_type not in VIEWS or node.inputs[0] is None:
            return None
        if dims_of(value) is None or any(
            each is not None and each.const_value is None for each in node.inputs[1:]
        ):
            return None
        value = node.inputs[0]
    return value if value.const_value is not None else None


def _call(emitter: Emitter, scope: Scope, inputs: list[Operand | None], attributes: dict[str, Any]) -> Any:
    if (known := _keywords(emitter)) is not None and (unknown := sorted(set(attributes) - known)):
        raise UnsupportedError(f"the attribute {unknown[0]} has no form in PyTorch")
    if len(inputs) > _most_inputs(emitter):
        raise UnsupportedError(f"its input {len(inputs) - 1} has no form in PyTorch")
    return emitter(scope, *inputs, **attributes)


def one_of(name: str, value: object, *known: object) -> None:
    """Later opsets add values to an attribute, and one that an emitter does not know must not pass."""
    if value not in known:
        raise UnsupportedError(f"{name}={value!r} has no form in PyTorch")


def _most_inputs(emitter: Emitter) -> float:
    variadic = emitter.__code__.co_flags & inspect.CO_VARARGS
    return math.inf if variadic else emitter.__code__.co_argcount - 1


@cache
def _keywords(emitter: Emitter) -> set[str] | None:
    parameters = inspect.signature(emitter).parameters.values()
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return None
    return {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}


def _plain(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.as_tensor().numpy()
    if attribute.type.name.endswith("S"):
        return tuple(map(_plain_item, attribute.value))
    return _plain_item(attribute.value)


def _plain_item(item: Any) -> Any:
    if isinstance(item, str | bytes):
        return Quoted(item if isinstance(item, str) else item.decode(errors="replace"))
    return shortest(float(item)) if isinstance(item, float) else item
