"""Symbols, and the functions of `mxnet.sym` that make them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opregistry import Operator
from opregistry.compat.mxnet import naming, nodes, operators, shapes
from opregistry.compat.mxnet.context import Context
from opregistry.compat.mxnet.executor import Executor
from opregistry.compat.mxnet.nd_functions import split_attributes
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.nodes import Entry, Node
from opregistry.compat.mxnet.operators import NUMBERS, operator, require
from opregistry.compat.refusals import FrameworkError, no_attribute

_ON_SYMBOLS = {"add": "elemwise_add", "sub": "elemwise_sub", "mul": "elemwise_mul", "div": "elemwise_div"}
_HINTS = {"add": "_plus", "sub": "_minus"}


class Symbol:
    __array_priority__ = 1000.0

    def __init__(self, heads: Sequence[Entry]) -> None:
        self.heads = list(heads)
        # The weights and the compiled form of its latest executor.
        self.last_bound: tuple[Any, Any] = None, None

    @property
    def name(self) -> str | None:
        return self.heads[0].node.name if len({head.node for head in self.heads}) == 1 else None

    def list_inputs(self) -> list[str]:
        return [node.name for node in nodes.ordered(self.heads) if node.is_variable]

    def list_arguments(self) -> list[str]:
        return [node.name for node in nodes.variables(self.heads)[0]]

    def list_auxiliary_states(self) -> list[str]:
        return [node.name for node in nodes.variables(self.heads)[1]]

    def list_outputs(self) -> list[str]:
        return [head.name for head in self.heads]

    def get_internals(self) -> Symbol:
        return Symbol([entry for node in nodes.ordered(self.heads) for entry in _outputs(node)])

    def get_children(self) -> Symbol | None:
        inputs = [entry for node in dict.fromkeys(head.node for head in self.heads) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        attrs = self.heads[0].node.attrs
        return self.name if key == "name" else attrs.get(key, attrs.get(f"__{key}__"))

    def list_attr(self) -> dict[str, str]:
        return dict(self.heads[0].node.attrs)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: dict(node.attrs) for node in nodes.ordered(self.heads) if node.attrs}

    def _set_attr(self, **attrs: str) -> None:
        self.heads[0].node.attrs.update(attrs)

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return nodes.to_json(self.heads)

    def save(self, fname: str, remove_amp_cast: bool = True) -> None:
        Path(fname).write_text(self.tojson(), "utf-8")

    def infer_shape(self, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        found = self.infer_shape_partial(*args, **kwargs)
        if all(map(all, found)):
            return found
        unknown = [name for name, shape in zip(self.list_arguments(), found[0], strict=True) if not shape]
        warnings.warn(f"Cannot decide shape for {unknown or self.list_outputs()}.", stacklevel=2)
        return None, None, None

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        given = dict(zip(self.list_arguments(), args, strict=False)) | kwargs
        require(
            given.keys() <= set(self.list_inputs()), f"{list(given)} are not all arguments of the symbol."
        )
        types = shapes.infer(self.heads, given, {})
        arguments, states = ([Entry(node, 0) for node in group] for group in nodes.variables(self.heads))

        def shapes_of(entries: list[Entry]) -> list[tuple[int, ...]]:
            return [types[entry].shape if entry in types else () for entry in entries]

        return shapes_of(arguments), shapes_of(self.heads), shapes_of(states)

    def simple_bind(
        self, ctx: Context, grad_req: Any = "write", type_dict: Mapping[str, Any] | None = None, **shapes: Any
    ) -> Executor:
        given = {name: shapes[name] for name in self.list_inputs() if name in shapes}
        executor = Executor(self, ctx, {}, given, type_dict or {})
        executor.allocate()
        return executor

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        **sharing: Any,
    ) -> Executor:
        arrays = _by_name(self.list_arguments(), args) | _by_name(
            self.list_auxiliary_states(), aux_states or []
        )
        return Executor(self, ctx, arrays, {}, {})

    def eval(self, ctx: Context | None = None, **arrays: NDArray) -> list[NDArray]:
        return Executor(self, ctx, _by_name(self.list_inputs(), arrays), {}, {}).forward()

    def astype(self, dtype: Any) -> Symbol:
        return create(operator("Cast"), "cast", self, dtype=dtype)

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy in which these symbols take the place of variables."""
        given = dict(zip(self.list_arguments(), args, strict=False)) | kwargs
        require(
            given.keys() <= set(self.list_inputs()), f"{list(given)} are not all arguments of the symbol."
        )
        replaced = [node for node in nodes.ordered(self.heads) if node.is_variable and node.name in given]
        heads = nodes.substituted(self.heads, {Entry(node, 0): _only(given[node.name]) for node in replaced})
        heads[0].node.name = name or heads[0].node.name
        return Symbol(heads)

    def __getitem__(self, index: int | str | slice) -> Symbol:
        if isinstance(index, str):
            found = [head for head in self.heads if head.name == index]
            if len(found) != 1:
                raise ValueError(f"{len(found) or 'No'} outputs have the name {index!r}.")
            return Symbol(found)
        return Symbol(self.heads[index] if isinstance(index, slice) else [self.heads[index]])

    def __len__(self) -> int:
        return len(self.heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([head]) for head in self.heads)

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        if name not in operators.METHODS:
            raise no_attribute("mxnet.sym.Symbol", name)
        return partial(create, operator(name), name, self)

    def __neg__(self) -> Symbol:
        return combine("mul", self, -1.0)

    def __abs__(self) -> Symbol:
        return self.abs()

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group [' + ', '.join(head.node.name for head in self.heads) + ']'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)


def _outputs(node: Node) -> list[Entry]:
    return [Entry(node, index) for index in range(1 if node.is_variable else len(node.ports.outputs))]


def _only(symbol: Any) -> Entry:
    if not isinstance(symbol, Symbol):
        raise AssertionError(f"An input must be a Symbol, got {type(symbol).__name__}.")
    require(len(symbol) == 1, f"An input must be one output, got {symbol.list_outputs()}.")
    return symbol.heads[0]


def _by_name(names: list[str], arrays: Any) -> dict[str, NDArray]:
    given = arrays if isinstance(arrays, Mapping) else dict(zip(names, arrays, strict=False))
    if missing := [name for name in names if name not in given]:
        raise ValueError(f"There is no array for {missing[0]!r}.")
    return {name: given[name] for name in names}


def create(
    op: Operator, hint: str, /, *args: Any, name: str | None = None, attr: Any = None, **kwargs: Any
) -> Symbol:
    """An operator's Python function. An input that is left out becomes a variable."""
    kwargs.pop("out", None)
    is_variadic = operators.is_variadic(op)
    given = kwargs if is_variadic else operators.keywords(op, args, kwargs)
    slots = operators.slots(op)
    named = {key: _only(value) for key, value in given.items() if isinstance(value, Symbol) or key in slots}
    attrs = {key: str(operators.plain(key, value)) for key, value in given.items() if key not in named}
    node = Node(op.name, naming.name_for(name, hint.lower()), naming.scoped(attr) | attrs)
    node.inputs = list(map(_only, args)) if is_variadic else []
    for slot in node.ports.inputs[len(node.inputs) :]:
        node.inputs.append(named.pop(slot) if slot in named else nodes.variable(f"{node.name}_{slot}"))
    require(
        is_variadic or not named or "?" in "".join(op.declared_inputs), f"{node.name} takes no {list(named)}."
    )
    node.inputs += named.values()
    if is_variadic and "num_args" in op.declared_attributes:
        node.attrs.setdefault("num_args", str(len(node.inputs)))
    return Symbol(_outputs(node))


def combine(name: str, lhs: Any, rhs: Any) -> Symbol:
    """A binary operator on symbols, which do not broadcast, or on a symbol and a number."""
    if isinstance(lhs, Symbol) and isinstance(rhs, Symbol):
        return create(operator(_ON_SYMBOLS.get(name, f"_{name}")), _HINTS.get(name, f"_{name}"), lhs, rhs)
    is_reversed = isinstance(rhs, Symbol)
    symbol, number = (rhs, lhs) if is_reversed else (lhs, rhs)
    if not isinstance(number, NUMBERS):
        raise TypeError(f"type {type(number)} not supported")
    op = operators.WITH_NUMBER[name][is_reversed]
    hint = op if name in operators.COMPARISONS.values() else op.replace("_scalar", "scalar")
    return create(operator(op), hint, symbol, scalar=number)


def var(name: str, attr: Any = None, shape: Any = None, dtype: Any = None, **hints: Any) -> Symbol:
    attrs = naming.scoped(attr)
    attrs |= {key: str(value) for key, value in hints.items() if key.startswith("__")}
    attrs |= {f"__{key}__": str(hints[key]) for key in ("lr_mult", "wd_mult") if hints.get(key) is not None}
    if shape is not None:
        attrs["__shape__"] = str(operators.plain("shape", shape))
    if dtype is not None:
        attrs["__dtype__"] = str(shapes.DTYPES.index(np.dtype(dtype).name))
    if hints.get("init") is not None:
        attrs["__init__"] = type(hints["init"]).__name__
    return Symbol([nodes.variable(name, attrs)])


def Group(symbols: Sequence[Symbol]) -> Symbol:
    return Symbol([head for symbol in symbols for head in symbol.heads])


def load_json(json_str: str) -> Symbol:
    return Symbol(nodes.from_json(json_str, "The text"))


def load(fname: str) -> Symbol:
    try:
        contents = Path(fname).read_bytes()
    except OSError as error:
        raise FrameworkError(f"Cannot read {fname}: {error.strerror}.") from None
    return Symbol(nodes.from_json(contents, fname))


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    return create(operator("_zeros"), "_zeros", shape=shape, dtype=dtype, **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    return create(operator("_ones"), "_ones", shape=shape, dtype=dtype, **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    return create(operator("_full"), "_full", shape=shape, value=float(val), dtype=dtype, **kwargs)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    parts = split_attributes(indices_or_sections)
    return create(operator("_split_v2"), "_split_v2", ary, axis=axis, squeeze_axis=squeeze_axis, **parts)


def _define_operators() -> None:
    for method, name in (operators.ARITHMETIC | operators.COMPARISONS).items():
        setattr(Symbol, f"__{method}__", lambda self, other, name=name: combine(name, self, other))
    for method, name in operators.ARITHMETIC.items():
        setattr(Symbol, f"__r{method}__", lambda self, other, name=name: combine(name, other, self))


_define_operators()

FUNCTIONS: dict[str, Any] = {"Symbol": Symbol, "Variable": var, "pow": partial(combine, "power")}
FUNCTIONS |= {each.__name__: each for each in (var, Group, load, load_json, zeros, ones, full, split_v2)}
FUNCTIONS |= {name: partial(combine, name) for name in ("maximum", "minimum", "power", "hypot")}
FUNCTIONS |= {name: partial(create, operator(f"_{name}"), f"_{name}") for name in ("arange", "eye")}
