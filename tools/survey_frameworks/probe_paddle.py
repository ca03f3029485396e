"""Asks one release of Paddle for its modules, and for the operators that its Python names call."""

import ast
import importlib
import inspect

import paddle
from introspection import answer, dotted, literal, public_names, references, signature_of

IS_FLUID = paddle.__version__.startswith("1.")
FLUID = ".fluid .fluid.layers .fluid.dygraph .fluid.nets .fluid.contrib.layers .fluid.optimizer"
LATER = (
    " .nn .nn.functional .nn.quant .linalg .fft .signal .vision.ops .static .static.nn .metric .geometric"
    " .optimizer .incubate .incubate.nn .incubate.nn.functional .sparse .text"
)
CALLERS = {"_C_ops": "paddle", "_legacy_C_ops": "paddle.fluid", "ops": "paddle.fluid"}


def operator_in(node):
    """The dialect and the name, in which * stands for a part that is computed."""
    if isinstance(node, str):
        return "paddle.fluid" if IS_FLUID else "paddle", node
    if isinstance(node, ast.Attribute) and dotted(node.value).rpartition(".")[2] in CALLERS:
        return CALLERS[dotted(node.value).rpartition(".")[2]], node.attr
    named = None
    if isinstance(node, ast.Assign) and dotted(node.targets[0]).endswith(("op_type", "l_type", "op_name")):
        named = node.value
    elif isinstance(node, ast.Call) and dotted(node.func).endswith("LayerHelper") and node.args:
        named = node.args[0] if "elementwise" in str(literal(node.args[0])) else None
    elif isinstance(node, ast.Call):
        named = next((each.value for each in node.keywords if each.arg in ("type", "op_name")), None)
    if isinstance(named, ast.Call) and isinstance(named.func, ast.Attribute):
        named = named.func.value
    text = None if named is None else literal(named)
    return ("paddle.fluid", text.replace("{}", "*")) if isinstance(text, str) else None


def described(name, value):
    functions = [value]
    if inspect.isclass(value):
        wanted = ("forward", "_append_optimize_op")
        functions = [getattr(value, each) for each in wanted if hasattr(value, each)]
    signature, defaults = signature_of(value)
    calls, renamed = [], {}
    for function in functions:
        for depth, node in references(function, "paddle"):
            found = operator_in(node)
            calls += [(*found, depth)] if found else []
            if isinstance(node, ast.Dict) and depth == 0:
                for key, item in zip(node.keys, node.values):
                    parameter = dotted(item).rpartition(".")[2].lstrip("_")
                    if key is not None and parameter in defaults:
                        renamed[str(literal(key))] = defaults[parameter]
    if functions and not calls:
        # A function that is generated, or written in C++, has the name of its operator.
        calls = [("paddle.fluid" if IS_FLUID else "paddle", name, 0)]
    return {"calls": calls, "signature": signature, "defaults": dict(defaults, **renamed)}


def source_names():
    for path in ("paddle" + each for each in (FLUID if IS_FLUID else LATER).split(" ")):
        module = importlib.import_module(path)
        for name in getattr(module, "__all__", None) or dir(module):
            value = getattr(module, name, None)
            if callable(value) and not name.startswith("_"):
                yield path + "." + name, described(name, value)


NAMES = dict(source_names())
answer(modules=public_names("paddle", 4), names=NAMES)
