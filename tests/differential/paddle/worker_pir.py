"""Calls Paddle 3's kernels through its C++ API, whose header gives the order of their arguments."""

import ast
import re
from pathlib import Path

import numpy as np
import paddle

from differential import protocol
from differential.paddle import worker_lod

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


def run_in_program(op, inputs, attributes, outputs, order, lods):
    """For operators that cannot be called eagerly. `order` names all the inputs and attributes."""
    feeds = {}

    def variable(array, lengths):
        if isinstance(array, list):
            return [variable(each, lengths) for each in array]
        if not isinstance(array, np.ndarray):
            return array
        name, lengths = f"x{len(feeds)}", worker_lod.fitting(lengths, array)
        feeds[name] = paddle.base.create_lod_tensor(array, [lengths], paddle.CPUPlace()) if lengths else array
        return paddle.static.data(name, array.shape, array.dtype)

    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            operands = [
                variable(inputs[name], lods.get(name)) if name in inputs else attributes.get(name)
                for name in order
            ]
            results = getattr(paddle._C_ops, op)(*operands)
        results = results if isinstance(results, tuple | list) else [results]
        # The bindings leave out intermediate results.
        fetched = results if len(results) == len(outputs) else [results[index] for index in outputs]
        arrays = map(np.array, paddle.static.Executor().run(program, feeds, fetched, return_numpy=False))
    finally:
        paddle.disable_static()
    return [next(arrays) if index in outputs else None for index in range(max(outputs) + 1)], None


def run_backward(op, inputs, attributes, slots):
    """Python reaches a backward kernel only through autograd. Its inputs are the forward ones, and more."""
    given = dict(zip(slots, inputs, strict=True))
    upstream = paddle.to_tensor(given.pop("out_grad"))
    tensors = {name: paddle.to_tensor(array, stop_gradient=name != "x") for name, array in given.items()}
    result = getattr(paddle._C_ops, op)(*(argument(*each, tensors | attributes) for each in signature(op)))
    result.backward(upstream)
    return [np.array(tensors["x"].grad)], None


def run(
    op,
    inputs,
    attributes,
    wanted,
    slots,
    outputs=(0,),
    order=None,
    pairs=False,
    lod_slots=(),
    all_train=False,
    views=False,
    **unused,
):
    """`slots` names the inputs, and `outputs` lists the results that mean something.

    With `pairs`, the inputs are complex numbers with a last axis for their parts. `all_train` is for backward
    kernels that crash unless every input wants a gradient.
    """
    op, leaves = op.partition("::")[2], []
    if op.endswith("_grad"):
        return run_backward(op.removesuffix("_grad"), inputs, attributes, slots)
    # A saved program never runs the kernels that give views.
    paddle.set_flags({"FLAGS_use_stride_kernel": views})
    lods = worker_lod.lengths_by_slot(attributes, lod_slots)
    if order and f" {op}(" not in HEADER:
        attributes["place"] = paddle.CPUPlace()
        return run_in_program(op, dict(zip(slots, inputs, strict=True)), attributes, outputs, order, lods)

    def tensor(array, slot):
        if isinstance(array, list):
            return [tensor(each, slot) for each in array]
        is_fixed = len(leaves) not in wanted and not all_train
        leaves.append(None if array is None else paddle.to_tensor(array, stop_gradient=is_fixed))
        if lengths := worker_lod.fitting(lods.get(slot), array):
            leaves[-1].get_tensor().set_recursive_sequence_lengths([lengths])
        return paddle.as_complex(leaves[-1]) if pairs else leaves[-1]

    given = {
        name: each for name, each in zip(slots, map(tensor, inputs, slots), strict=False) if each is not None
    }
    given |= attributes
    if op == "unique":  # only the static form can leave its values unsorted
        del given["is_sorted"]
    parameters = list(signature(op))
    if unknown := set(given) - {name for _, name, _ in parameters}:
        raise ValueError(f"it has no {unknown}")
    arguments = [argument(*each, given) for each in parameters]
    if op in ("argmax", "argmin"):  # their bindings spell flatten as no axis
        arguments[1] = None if arguments.pop(3) else arguments[1]
    results = getattr(paddle._C_ops, op)(*arguments)
    results = results if isinstance(results, tuple) else [results]
    kept = [
        item if index in outputs else None
        for index, each in enumerate(results[: max(outputs) + 1])
        for item in (each if isinstance(each, list) else [each])
    ]
    kept = [paddle.as_real(each) if each is not None and each.is_complex() else each for each in kept]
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
