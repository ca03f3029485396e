"""Calls Paddle 3's kernels through its C++ API, whose header gives the order of their arguments."""

import ast
import re
from pathlib import Path

import numpy as np
import paddle

from differential import protocol

# A saved program never runs the kernels that give views.
paddle.set_flags({"FLAGS_use_stride_kernel": False})

HEADER = (Path(paddle.sysconfig.get_include()) / "paddle/phi/api/include/api.h").read_text()


def signature(op):
    """The type, the name and the default's text of each parameter."""
    text = re.search(rf"PADDLE_API .*? {op}\((.*)\);", HEADER)[1]
    text = re.sub(r",? ?paddle::optional<(std::\w+<[^>]*>|[^,]*)> predefined_out.*", "", text)
    for parameter in re.findall(r'(?:\{[^}]*\}|"[^"]*"|[^,])+', text):
        declaration, _, default = parameter.partition("=")
        yield *declaration.rsplit(None, 1), default.strip()


def default_of(text):
    text = re.sub(r"(?<=[\d.])f\b", "", text).replace("{", "[").replace("}", "]")
    return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))


def argument(kind, name, default, given):
    if "Place" in kind:
        return paddle.CPUPlace()
    if "DataType" in kind:
        spelling = given.get(name) or default.rpartition("::")[2] or "UNDEFINED"
        return getattr(paddle.base.core.DataType, spelling.upper())
    if name in given:
        return given[name]
    if "Tensor" in kind:
        return None
    if not default:
        raise ValueError(f"{name} has no default")
    return default_of(default)


def run(op, inputs, attributes, wanted, slots, outputs=(0,), **unused):
    """`slots` names the inputs, and `outputs` lists the results that mean something."""
    op, leaves = op.partition("::")[2], []

    def tensor(array):
        if isinstance(array, list):
            return [tensor(each) for each in array]
        leaves.append(
            None if array is None else paddle.to_tensor(array, stop_gradient=len(leaves) not in wanted)
        )
        return leaves[-1]

    given = {name: each for name, each in zip(slots, map(tensor, inputs), strict=False) if each is not None}
    given |= attributes
    if op == "unique":  # only the static form can leave its values unsorted
        del given["is_sorted"]
    parameters = list(signature(op))
    if unknown := set(given) - {name for _, name, _ in parameters}:
        raise ValueError(f"it has no {unknown}")
    results = getattr(paddle._C_ops, op)(*(argument(*each, given) for each in parameters))
    results = results if isinstance(results, tuple) else [results]
    kept = [
        item if index in outputs else None
        for index, each in enumerate(results[: max(outputs) + 1])
        for item in (each if isinstance(each, list) else [each])
    ]
    values = [None if each is None else np.array(each) for each in kept]
    floats = [i for i, each in enumerate(values) if each is not None and each.dtype.kind == "f"]
    floats = [i for i in floats if not kept[i].stop_gradient]
    if not (wanted and floats):
        return values, None
    heads = [paddle.to_tensor(protocol.upstream(i, values[i].shape, values[i].dtype)) for i in floats]
    try:
        paddle.autograd.backward([kept[i] for i in floats], heads)
    except Exception:
        return values, None
    return values, [None if leaves[i].grad is None else np.array(leaves[i].grad) for i in wanted]
