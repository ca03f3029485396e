"""What the probes share. They run in the old frameworks' interpreters, from Python 3.7 on."""

import ast
import inspect
import json
import sys
import textwrap


def public_names(package, deepest):
    """The public names of each imported module of a package."""
    found = {}
    for path, module in sorted(sys.modules.items()):
        parts = path.split(".")
        is_public = not any(part.startswith("_") for part in parts)
        if module is None or parts[0] != package or not is_public or len(parts) > deepest:
            continue
        names = [name for name in dir(module) if not name.startswith("_")]
        found[path] = [name for name in names if _belongs(getattr(module, name, None), name, module, package)]
    return found


def _belongs(value, name, module, package):
    """A package offers what it imports, and a plain module what it defines."""
    if inspect.ismodule(value):
        return value.__name__.startswith(package) and hasattr(module, "__path__")
    home = getattr(value, "__module__", None)
    if name in getattr(module, "__all__", ()) or not isinstance(home, str):
        return callable(value) or hasattr(module, "__path__")
    offers_imports = hasattr(module, "__path__") or getattr(module, "__name__", "").endswith(".core")
    return home.startswith(package) if offers_imports else home == getattr(module, "__name__", "")


def tree_of(function):
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function))))
    except (OSError, TypeError, SyntaxError):
        return None


def dotted(node):
    if isinstance(node, ast.Attribute):
        return dotted(node.value) + "." + node.attr
    return node.id if isinstance(node, ast.Name) else ""


def literal(node):
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def references(function, package, depth=0, seen=None):
    """(depth, syntax node) for its body, and for the package's functions that it calls."""
    seen = set() if seen is None else seen
    function = inspect.unwrap(function)
    tree = tree_of(function)
    if tree is None or function in seen:
        return
    seen.add(function)
    nodes = [node for statement in getattr(tree.body[0], "body", ()) for node in ast.walk(statement)]
    nodes.sort(key=lambda node: getattr(node, "lineno", 0))
    for node in nodes:
        yield depth, node
    for node in nodes if depth < 3 else ():
        callee = _resolved(function, dotted(node.func)) if isinstance(node, ast.Call) else None
        if callable(callee) and (getattr(callee, "__module__", None) or "").startswith(package):
            name = getattr(callee, "__name__", "")
            if name.lstrip("_").startswith(("check", "convert", "in_", "is_", "get_")):
                continue
            # A private helper is a part of the function that calls it.
            deeper = depth + (not name.startswith("_"))
            if inspect.isfunction(callee) and tree_of(callee):
                yield from references(callee, package, deeper, seen)
            if not inspect.isclass(callee) and not name.startswith("_"):
                yield deeper, name


def _resolved(function, path):
    first, *rest = path.split(".")
    value = getattr(function, "__globals__", {}).get(first) or sys.modules.get(first)
    for name in rest:
        value = getattr(value, name, None)
    return value


def signature_of(value):
    """As text, and the defaults that are plain values."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (ValueError, TypeError):
        return "", {}
    words, defaults = [], {}
    for each in parameters:
        if each.name == "self" or each.kind == each.VAR_KEYWORD:
            continue
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        word = "*" * (each.kind == each.VAR_POSITIONAL) + each.name
        if each.default is not each.empty:
            is_plain = isinstance(each.default, (bool, int, float, str, tuple, list, type(None)))
            word += "=" + (repr(each.default) if is_plain else "...")
            if isinstance(each.default, (bool, int, float, str)):
                defaults[each.name] = each.default
        words.append(word)
    return ", ".join(words), defaults


def answer(**tables):
    with open(sys.argv[1], "w") as stream:
        json.dump(tables, stream)
