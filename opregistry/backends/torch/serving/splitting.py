"""Cuts a generated `forward` at its control flow, and at each statement that waits for the device."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opregistry.backends.torch.serving.segment import Context, Segment
from opregistry.backends.torch.serving.waits import Watcher

Variables = dict[str, Any]
Names = frozenset[str]

# A graph has to copy its inputs, which for fewer kernels costs more than it saves.
_FEWEST_LAUNCHES = 3
_NUMBERS = (int, float, torch.Size, torch.dtype, torch.device, type(None))


class SplitForward:
    """Runs as `module.forward` does. Its results may be overwritten by the next call."""

    def __init__(self, source: str, context: Context) -> None:
        [model] = [each for each in ast.parse(source).body if getattr(each, "name", "") == "Model"]
        [forward] = [
            each for each in ast.walk(model) if isinstance(each, ast.FunctionDef) and each.name == "forward"
        ]
        self._context = context
        self._arguments = [argument.arg for argument in forward.args.args[1:]]
        body = _simplified_block(forward.body)
        self._locals = _written(body) | set(self._arguments)
        self._stretches: list[_Stretch] = []
        self._code = _compiled(self._block(body, frozenset(), frozenset(), frozenset()))

    def __call__(self, *inputs: Tensor) -> Any:
        variables = self._context.namespace | dict(zip(self._arguments, inputs, strict=True))
        variables["self"] = self._context.module
        variables["_run"] = lambda index: self._stretches[index](variables)
        try:
            exec(self._code, variables)
            return variables["_result"]
        finally:
            variables.clear()

    def _block(self, body: list[ast.stmt], live: Names, at_break: Names, in_loop: Names) -> list[ast.stmt]:
        """The body with a call in place of each run of plain statements. `live` is what is read after it."""
        lives = [live]
        for statement in reversed(body[1:]):
            lives.insert(0, _live_before(statement, lives[0], at_break))
        result: list[ast.stmt] = []
        for is_plain, pairs in groupby(zip(body, lives, strict=False), lambda pair: _is_plain(pair[0])):
            if is_plain:
                result += ast.parse(f"_run({len(self._stretches)})").body
                self._stretches.append(_Stretch(self._context, list(pairs), self._locals, in_loop))
                continue
            for statement, after in pairs:
                if isinstance(statement, ast.If):
                    statement.body = self._block(statement.body, after, at_break, in_loop)
                    statement.orelse = self._block(statement.orelse, after, at_break, in_loop)
                elif isinstance(statement, ast.For | ast.While):
                    again = _live_before(statement, after, at_break)
                    statement.body = self._block(
                        statement.body, again, after, in_loop | _written([statement])
                    )
                result.append(statement)
        return result


class _Trial(NamedTuple):
    statement: ast.stmt
    live_after: Names
    can_be_captured: bool
    launches: int


class _Stretch:
    """Plain statements. Their first run shows which of them can be captured."""

    def __init__(
        self, context: Context, body: list[tuple[ast.stmt, Names]], local: Names, in_loop: Names
    ) -> None:
        self._context, self._body, self._locals, self._in_loop = context, body, local, in_loop
        self._steps: list[Callable[[Variables], None]] = []

    def __call__(self, variables: Variables) -> None:
        for step in self._steps:
            step(variables)
        if not self._steps:
            trials = [self._try(statement, live, variables) for statement, live in self._body]
            self._steps = [
                self._step(list(run), variables) for _, run in groupby(trials, lambda x: x.can_be_captured)
            ]

    def _try(self, statement: ast.stmt, live: Names, variables: Variables) -> _Trial:
        # A list may be changed in place, and a loop's counter would ask for a graph in each round.
        takes = all(
            isinstance(variables[name], Tensor)
            or (isinstance(variables[name], _NUMBERS) and name not in self._in_loop)
            for name in _read([statement]) & self._locals
        )
        with Watcher(self._context.device) as watcher:
            exec(_compiled([statement]), variables)
        gives = all(isinstance(variables[name], (Tensor, *_NUMBERS)) for name in _written([statement]))
        return _Trial(statement, live, takes and gives and not watcher.waits, watcher.launches)

    def _step(self, trials: list[_Trial], variables: Variables) -> Callable[[Variables], None]:
        body, live = [trial.statement for trial in trials], trials[-1].live_after
        if not trials[0].can_be_captured or sum(trial.launches for trial in trials) < _FEWEST_LAUNCHES:
            return partial(exec, _compiled(body))
        inputs, written = _live_before_all(body, frozenset(), frozenset()) & self._locals, _written(body)
        # A list, or what another statement of the loop made, may hold a result of this segment's last round.
        others = (live & self._in_loop) - written
        copies = any(name not in variables or not isinstance(variables[name], _NUMBERS) for name in others)
        copies |= bool(self._in_loop) and any(isinstance(variables.get(name), list) for name in live)
        return Segment(self._context, body, sorted(inputs), sorted(written & live), copies)


def _simplified_block(body: list[ast.stmt]) -> list[ast.stmt]:
    return [part for statement in body for part in _simplified(statement)]


def _simplified(statement: ast.stmt) -> list[ast.stmt]:
    """What a result or a number is taken from becomes a statement of its own, which can be captured."""
    match statement:
        case ast.Return(value=ast.expr() as value):
            parts = value.elts if isinstance(value, ast.Tuple) else [value]
            lines = [f"_result{index} = {ast.unparse(part)}" for index, part in enumerate(parts)]
            names = "".join(f"_result{index}, " for index in range(len(parts)))
            return ast.parse("\n".join([*lines, f"_result = [{names}]"])).body
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(tensor, "item"))):
            return ast.parse(f"_scalar = {ast.unparse(tensor)}\n{name} = _scalar.item()").body
        case ast.If() | ast.For() | ast.While():
            statement.body, statement.orelse = map(_simplified_block, (statement.body, statement.orelse))
    return [statement]


def _is_plain(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.Expr)


def _live_before(statement: ast.stmt, after: Names, at_break: Names) -> Names:
    if isinstance(statement, ast.Break):
        return at_break
    if isinstance(statement, ast.If):
        branches = (_live_before_all(body, after, at_break) for body in (statement.body, statement.orelse))
        return _read([statement.test]).union(*branches)
    if isinstance(statement, ast.While):
        live = after | _read([statement.test])
        return live | _live_before_all(statement.body, live, after)
    if isinstance(statement, ast.For):
        inner = _live_before_all(statement.body, after, after) - _written([statement.target])
        return after | inner | _read([statement.iter])
    return (after - _written([statement]) if _is_plain(statement) else after | _written([statement])) | _read(
        [statement]
    )


def _live_before_all(body: Sequence[ast.stmt], live: Names, at_break: Names) -> Names:
    for statement in reversed(body):
        live = _live_before(statement, live, at_break)
    return live


def _names(nodes: Iterable[ast.AST], use: type) -> Names:
    inner = (each for node in nodes for each in ast.walk(node))
    return frozenset(each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, use))


_read, _written = partial(_names, use=ast.Load), partial(_names, use=ast.Store)


def _compiled(body: list[ast.stmt]) -> Any:
    return compile(ast.Module(body, []), "<opregistry forward>", "exec")
