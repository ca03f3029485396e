"""Prints statements as ruff's formatter would."""

from __future__ import annotations

import ast

WIDTH = 88
_INDENT = "    "


def lines_of(block: list[ast.stmt], indent: str) -> list[str]:
    return [line for statement in block for line in _statement(_Spelling().visit(statement), indent)]


class _Spelling(ast.NodeTransformer):
    """Where `ast.unparse` and formatters differ, the text goes into a name."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            escaped = node.value.encode("unicode_escape").decode().replace('"', r"\x22")
            return ast.Name(f'"{escaped}"')
        return ast.Name(repr(node.value).replace("e+", "e")) if isinstance(node.value, float) else node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        parts = [node.lower, node.upper, *([node.step] if node.step else [])]
        if all(part is None or _is_simple(part) for part in parts):
            return node
        texts = [ast.unparse(part) if part else "" for part in parts]
        return ast.Name(" : ".join(texts).replace(":  :", "::").strip())


def _is_simple(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Name | ast.Constant)


def _statement(node: ast.stmt, indent: str) -> list[str]:
    if isinstance(node, ast.FunctionDef):
        required = len(node.args.args) - len(node.args.defaults)
        optional = zip(node.args.args[required:], node.args.defaults, strict=True)
        arguments: list[ast.AST] = [*node.args.args[:required]]
        arguments += [ast.keyword(argument.arg, default) for argument, default in optional]
        head = _bracketed(f"def {node.name}(", arguments, "):", indent)
        return [*head, *_block(node.body, indent)]
    if isinstance(node, ast.If):
        otherwise = [f"{indent}else:", *_block(node.orelse, indent)] if node.orelse else []
        return [*_expression("if ", node.test, ":", indent), *_block(node.body, indent), *otherwise]
    if isinstance(node, ast.While):
        return [*_expression("while ", node.test, ":", indent), *_block(node.body, indent)]
    if isinstance(node, ast.For):
        head = _expression(f"for {ast.unparse(node.target)} in ", node.iter, ":", indent)
        return [*head, *_block(node.body, indent)]
    if isinstance(node, ast.Assign):
        target = _bare(node.targets[0])
        if isinstance(node.targets[0], ast.Tuple) and len(indent + target) > WIDTH // 2:
            *head, _ = _exploded("(", [*node.targets[0].elts], ")", indent)
            return [*head, *_value(") = ", node.value, indent)]
        return _value(f"{target} = ", node.value, indent)
    if isinstance(node, ast.Return | ast.Expr) and node.value is not None:
        return _value("return " * isinstance(node, ast.Return), node.value, indent)
    return [indent + ast.unparse(node)]


def _block(block: list[ast.stmt], indent: str) -> list[str]:
    return [line for statement in block for line in _statement(statement, indent + _INDENT)]


def _bare(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text[1:-1] if isinstance(node, ast.Tuple) and len(node.elts) > 1 else text


def _value(before: str, node: ast.expr, indent: str) -> list[str]:
    line = indent + before + _bare(node)
    if len(line) <= WIDTH:
        return [line]
    if isinstance(node, ast.IfExp):
        return [f"{indent}{before}(", *_expression("", node, "", indent + _INDENT), f"{indent})"]
    split = _expression(before, node, "", indent)
    wrapped = [f"{indent}{before}(", *_expression("", node, "", indent + _INDENT), f"{indent})"]
    if len(split[0]) > WIDTH or (isinstance(node, ast.BinOp) and _operators(node) > 1):
        return wrapped if before and max(map(len, wrapped)) <= WIDTH else split
    return split


def _operators(node: ast.expr) -> int:
    return 1 + _operators(node.left) + _operators(node.right) if isinstance(node, ast.BinOp) else 0


def _expression(before: str, node: ast.AST, after: str, indent: str) -> list[str]:
    line = indent + before + ast.unparse(node) + after
    if len(line) <= WIDTH:
        return [line]
    if isinstance(node, ast.IfExp):
        parts = [(before, node.body, ""), ("if ", node.test, ""), ("else ", node.orelse, after)]
        return [line for part in parts for line in _expression(*part, indent)]
    if isinstance(node, ast.keyword):
        return _expression(f"{before}{node.arg}=", node.value, after, indent)
    if isinstance(node, ast.Subscript):
        index = _bare(node.slice)
        return [f"{indent}{before}{ast.unparse(node.value)}[", indent + _INDENT + index, f"{indent}]{after}"]
    if isinstance(node, ast.BinOp) and isinstance(node.right, ast.Call | ast.Subscript):
        left = ast.unparse(ast.BinOp(node.left, node.op, ast.Name("")))
        return _expression(before + left, node.right, after, indent)
    if isinstance(node, ast.Call) and (node.args or node.keywords):
        callee = ast.unparse(ast.Call(node.func, [], []))[:-1]
        inner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
        if len(indent + before + callee) > WIDTH and isinstance(inner, ast.Call):
            rest = ast.unparse(node).removeprefix(ast.unparse(inner))
            return _expression(before, inner, rest + after, indent)
        return _bracketed(before + callee, [*node.args, *node.keywords], ")" + after, indent)
    if isinstance(node, ast.List | ast.Tuple):
        opening, closing = "[]" if isinstance(node, ast.List) else "()"
        return _exploded(before + opening, [*node.elts], closing + after, indent)
    return [line]


def _bracketed(opening: str, items: list[ast.AST], closing: str, indent: str) -> list[str]:
    joined = ", ".join(map(ast.unparse, items))
    if len(indent + opening + joined + closing) <= WIDTH:
        return [indent + opening + joined + closing]
    if len(indent + _INDENT + joined) <= WIDTH:
        return [indent + opening, indent + _INDENT + joined, indent + closing]
    return _exploded(opening, items, closing, indent)


def _exploded(opening: str, items: list[ast.AST], closing: str, indent: str) -> list[str]:
    inner = [line for item in items for line in _expression("", item, ",", indent + _INDENT)]
    return [indent + opening, *inner, indent + closing]
