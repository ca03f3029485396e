"""Makes a generated method read as a person's: no dead lines, nested calls, and a few reused variables.

Reusing a variable also frees the tensor that it held.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, count

from opregistry.backends.torch.generator.layout import WIDTH

_TEMPORARY = re.compile(r"_[tn]\d+")
_DEEPEST_NESTING = 3


def tidy(function: ast.FunctionDef, stages: Collection[str]) -> None:
    """`stages` are the layers that begin a line, so that each line is a convolution and what follows it."""
    reads, writes = _mentions(function, ast.Load), _mentions(function, ast.Store)
    _drop_dead(function.body, reads)
    _inline(function.body, reads, writes, stages, depth=2)
    _rename(function, reads)
    _drop_self_assignments(function.body)


def drop_dead(function: ast.FunctionDef) -> None:
    _drop_dead(function.body, _mentions(function, ast.Load))


def is_temporary(name: str) -> bool:
    return _TEMPORARY.fullmatch(name) is not None


def _names(node: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)]


def _mentions(node: ast.AST, context: type[ast.expr_context]) -> Counter[str]:
    return Counter(name.id for name in _names(node, context))


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    return [statement.body, statement.orelse] if isinstance(statement, ast.If | ast.For | ast.While) else []


def _target(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return statement.targets[0].id
    return ""


def _drop_dead(block: list[ast.stmt], reads: Counter[str]) -> None:
    kept: list[ast.stmt] = []
    for statement in reversed(block):
        for inner in _blocks(statement):
            _drop_dead(inner, reads)
        targets = _names(statement.targets[0]) if isinstance(statement, ast.Assign) else []
        if targets and not any(reads[name.id] for name in targets):
            reads.subtract(_mentions(statement, ast.Load))
        else:
            kept.append(statement)
    block[:] = reversed(kept)


def _drop_self_assignments(block: list[ast.stmt]) -> None:
    """Renaming makes them, where a branch or a loop passes a value on."""
    for statement in block:
        for inner in _blocks(statement):
            _drop_self_assignments(inner)
        if isinstance(statement, ast.If) and statement.orelse and not statement.body:
            statement.test = ast.UnaryOp(ast.Not(), statement.test)
            statement.body, statement.orelse = statement.orelse, []
        if isinstance(statement, ast.For | ast.While) and not statement.body:
            statement.body.append(ast.Pass())
    block[:] = [statement for statement in block if not _does_nothing(statement)]


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name):
        return statement.value.id == _target(statement)
    return isinstance(statement, ast.If) and not statement.body


def _inline(
    block: list[ast.stmt], reads: Counter[str], writes: Counter[str], stages: Collection[str], depth: int
) -> None:
    """Moves a value that is read once into its reader. A tensor moves one line only, to keep the order."""
    kept: list[ast.stmt] = []
    numbers: dict[str, ast.stmt] = {}
    moved: set[ast.stmt] = set()
    room = WIDTH - 4 * depth

    def is_single(name: str) -> bool:
        return is_temporary(name) and reads[name] == writes[name] == 1

    def nest(definition: ast.stmt, reader: ast.stmt) -> bool:
        begins_a_stage = _applies_a_layer(definition) and any(name in stages for name in _callees(reader))
        return is_single(_target(definition)) and not begins_a_stage and _substitute(reader, definition, room)

    for statement in block:
        for inner in _blocks(statement):
            _inline(inner, reads, writes, stages, depth + 1)
        if not _blocks(statement):
            for name in _names(statement, ast.Load):
                if name.id in numbers and _substitute(statement, numbers[name.id], room):
                    moved.add(numbers[name.id])
            while kept and (kept[-1] in moved or nest(kept[-1], statement)):
                kept.pop()
        target = _target(statement)
        if (
            target.startswith("_n")
            and is_single(target)
            and all(writes[name.id] <= 1 for name in _names(statement))
        ):
            numbers[target] = statement
        kept.append(statement)
    block[:] = [statement for statement in kept if statement not in moved]


def _callees(node: ast.AST) -> list[str]:
    functions = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    return [
        f"{each.value.id}.{each.attr}"
        for each in functions
        if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name)
    ]


def _applies_a_layer(node: ast.AST) -> bool:
    return any(name.startswith(("self.", "F.")) for name in _callees(node))


def _substitute(reader: ast.stmt, definition: ast.stmt, room: int) -> bool:
    assert isinstance(definition, ast.Assign)
    name = _target(definition)
    for parent in ast.walk(reader):
        for field, held in ast.iter_fields(parent):
            children = held if isinstance(held, list) else [held]
            for index, child in enumerate(children):
                if isinstance(child, ast.Name) and child.id == name:
                    if isinstance(parent, ast.Attribute) and _applies_a_layer(definition):
                        return False
                    children[index] = definition.value
                    setattr(parent, field, children if isinstance(held, list) else children[0])
                    if _is_readable(reader, room):
                        return True
                    children[index] = child
                    setattr(parent, field, held)
                    return False
    return False


def _is_readable(statement: ast.stmt, room: int) -> bool:
    return (
        _nesting(statement) <= _DEEPEST_NESTING and len(_TEMPORARY.sub("xx", ast.unparse(statement))) <= room
    )


def _nesting(node: ast.AST) -> int:
    below = max(map(_nesting, ast.iter_child_nodes(node)), default=0)
    return below + isinstance(node, ast.Call | ast.BinOp)


def _rename(function: ast.FunctionDef, reads: Counter[str]) -> None:
    steps: list[list[ast.Name]] = []
    first: dict[str, int] = {argument.arg: -1 for argument in function.args.args}
    last: dict[str, int] = {}

    def visit(block: list[ast.stmt]) -> None:
        for statement in block:
            start = len(steps)
            heads = [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr)]
            steps.append([name for head in heads for name in _names(head)])
            for name in steps[-1]:
                first.setdefault(name.id, start)
                last[name.id] = start
            for inner in _blocks(statement):
                visit(inner)
            if isinstance(statement, ast.For | ast.While):
                # What a loop reads from outside is needed again in its next round.
                steps.append([])
                outside = {name.id for name in _names(statement) if first[name.id] <= start}
                last.update(dict.fromkeys(outside, len(steps) - 1))

    visit(function.body)
    chosen: dict[str, str] = {}
    busy_until = {name: last.get(name, -1) for name in first if not is_temporary(name)}
    for step, names in enumerate(steps):
        # The name of an operand that ends here comes first, so that a chain keeps one name.
        ending = [chosen[name.id] for name in names if name.id in chosen and last[name.id] == step]
        fresh = [name.id for name in names if first[name.id] == step and is_temporary(name.id)]
        for old in fresh:
            pool = _pool(old)
            same_kind = sorted(name for name in ending if (name[0] in "xyz") == old.startswith("_t"))
            free = (name for name in chain(same_kind, pool) if busy_until.get(name, -1) <= step)
            chosen[old] = next(free) if reads[old] > 0 else "_"
            busy_until[chosen[old]] = max(last[old], step + 1)
        for name in names:
            name.id = chosen.get(name.id, name.id)


def _pool(temporary: str) -> Iterator[str]:
    letters = "xyz" if temporary.startswith("_t") else "nmk"
    return chain(letters, (f"{letters[0]}{number}" for number in count(1)))
