"""Runs a ProgramDesc of one operator in Paddle 1 or 2, or in the legacy mode of 3."""

import re

import numpy as np
import paddle

from differential import protocol
from differential.paddle import worker_lod

if paddle.__version__ < "2.6":
    from paddle import fluid as base
else:
    from paddle import base
if paddle.__version__.startswith("2"):
    paddle.enable_static()

PLACE = base.CPUPlace()
IS_EARLY_2 = "2" <= paddle.__version__ < "2.5"
# Kernels read these, though their operators do not list them.
UNDECLARED = (
    {"is_test", "round_type", "fuse_alpha", "fuse_beta"} if paddle.__version__ >= "2.3" else {"is_test"}
)
# What a Paddle does that is too old to have these attributes.
IMPLIED = {"only_observer": False, "Include_self": True}
# Outputs that must be the very variables of these inputs.
IN_PLACE = {f"{name}Out": name for name in ("Mean", "Variance", "StatPos", "StatNeg", "Centers")}
IN_PLACE["inplace_abn", "Y"] = IN_PLACE["depend", "Out"] = "X"


def declared(block, name, array, lod=None, trains=False):
    return block.create_var(
        name=name, shape=array.shape, dtype=array.dtype, lod_level=int(bool(lod)), stop_gradient=not trains
    )


def as_array(tensor):
    """Paddle 1.8 gives any empty tensor to NumPy as float64 of one axis. 2.4 loses its shape and type."""
    array = np.array(tensor)
    if array.size or paddle.__version__ >= "2.6":
        return array
    if IS_EARLY_2:
        return None
    return np.empty(tensor.shape(), base.data_feeder.convert_dtype(tensor._dtype()))


def evaluate(program, feeds, variables):
    with base.scope_guard(base.core.Scope()):
        results = base.Executor(PLACE).run(program, feeds, variables, return_numpy=False)
        arrays = [as_array(each) for each in results]
    return [np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in arrays]


def run(
    op,
    inputs,
    attributes,
    wanted,
    slots,
    results,
    outputs=(0,),
    counts=None,
    lod_slots=(),
    pairs=False,
    all_train=False,
    becomes=None,
    **unused,
):
    """`slots` and `results` name the inputs and the outputs, and `counts` the length of a list of outputs.

    `becomes` is the PIR operator into which Paddle 3 must translate this one.
    """
    op = op.partition("::")[2]
    proto = base.framework.OpProtoHolder.instance().get_op_proto(op)
    attributes.pop("era", None)
    lods = worker_lod.lengths_by_slot(attributes, lod_slots)
    lods["Updates"] = lods.get("Ids")  # of sequence_scatter
    unknown = set(attributes) - {each.name for each in proto.attrs} - UNDECLARED
    unknown -= {name for name, value in IMPLIED.items() if attributes.get(name) == value}
    unknown |= {s for s, x in zip(slots, inputs) if x is not None} - {each.name for each in proto.inputs}  # noqa: B905
    if unknown:
        raise ValueError(f"it has no {unknown}")

    program, feeds, leaves, operands = base.Program(), {}, [], {}
    block = program.global_block()
    for slot, given in zip(slots, inputs):  # noqa: B905
        for array in given if isinstance(given, list) else [given]:
            array = array[..., 0] + 1j * array[..., 1] if pairs else array
            name, own_lod = f"x{len(leaves)}", worker_lod.fitting(lods.get(slot), array)
            leaves.append(
                None
                if array is None
                else declared(block, name, array, own_lod, all_train or len(leaves) in wanted)
            )
            if array is not None:
                operands.setdefault(slot, []).append(leaves[-1])
                feeds[name] = base.create_lod_tensor(array, [own_lod], PLACE) if own_lod else array
    made, lists = {}, [each.name for each in proto.outputs if each.duplicable]
    for slot in (each.name for each in proto.outputs):
        count = counts if counts and slot in lists else 1
        made[slot] = [block.create_var(name=f"{slot}{i}", dtype="float32") for i in range(count)]
        source = IN_PLACE.get(slot) or IN_PLACE.get((op, slot))
        if source:
            made[slot] = operands[source]
    block.append_op(type=op, inputs=operands, outputs=made, attrs=attributes)
    if becomes:
        translation = re.findall(r"pd_op\.(\w+)", str(paddle.pir.translate_to_pir(program.desc)))
        if becomes not in translation:
            raise ValueError(f"it is translated as {translation}")

    kept = [
        each if index in outputs else None
        for index, slot in enumerate(results[: max(outputs) + 1])
        for each in made.get(slot, [None])
    ]
    arrays = iter(evaluate(program, feeds, [each for each in kept if each is not None]))
    values = [None if each is None else next(arrays) for each in kept]
    try:
        return values, gradients(program, feeds, kept, values, [leaves[index] for index in wanted])
    except Exception:
        return values, None


def gradients(program, feeds, variables, values, leaves):
    floats = [i for i, each in enumerate(values) if each is not None and each.dtype.kind == "f"]
    if not (leaves and floats):
        return None
    heads = []
    for i in floats:
        feeds[f"head{i}"] = protocol.upstream(i, values[i].shape, values[i].dtype)
        heads.append(declared(program.global_block(), f"head{i}", feeds[f"head{i}"]))
        variables[i].desc.set_shape(values[i].shape)
        variables[i].desc.set_dtype(heads[-1].dtype)
    with base.program_guard(program):
        found = base.gradients([variables[i] for i in floats], leaves, heads)
    arrays = iter(evaluate(program, feeds, [each for each in found if each is not None]))
    results = [None if each is None else next(arrays) for each in found]
    # Paddle 2.4 gives some gradients a batch axis, and leaves others flat.
    return [x if x is None or not IS_EARLY_2 else x.reshape(leaf.shape) for x, leaf in zip(results, leaves)]  # noqa: B905
