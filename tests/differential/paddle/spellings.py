"""Lets one function draw for every spelling, in the names of the lowering's own parameters."""

from copy import deepcopy
from functools import partial

import numpy as np

from differential.draw import drawer, flat
from differential.paddle import ERAS
from opregistry import catalog
from opregistry.catalog.sources import legacy_record
from opregistry.formats.paddle.operands import Count, Scalar, Scalars, Sizes
from opregistry.graph.lowering import lowering_of

_DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6}


def draws(pir, program_desc=None, eras=("2.6", "1.8"), dtypes=("float64",)):
    """Without `program_desc`, the names are the same. The function finds its era in `d.era`.

    Of a ProgramDesc, the era "3" is Paddle 3's legacy mode, which gets the draws of "2.6".
    Now and then, the float32 inputs become one of `dtypes`, and another release is asked in place of 2.6 or
    3.3. The option `exactly` prevents both.
    """

    def declare(function):
        drawer("paddle")(pir)(partial(_spelled, function, "paddle", "3", dtypes))
        for era in eras:
            names = pir if program_desc is None else program_desc
            drawer("paddle.fluid")(names)(partial(_spelled, function, "paddle.fluid", era, dtypes))
        return function

    return declare


def translated(pir, program_desc=""):
    """For a PIR operator that Python cannot call, which Paddle 3 makes when it runs a ProgramDesc."""

    def draw(function, d):
        d.op, d.era = program_desc or pir, "2.6"
        drawn = function(d).differentiating()
        source = _spelled(lambda d: deepcopy(drawn), "paddle.fluid", "3", (), d)
        source.op, d.op = f"paddle.fluid::{d.op}", pir
        call = _spelled(lambda d: drawn.using(exactly=True), "paddle", "3", (), d)
        call.options = {"translated_from": vars(source)}
        return call

    def declare(function):
        drawer("paddle")(pir)(partial(draw, function))
        return function

    return declare


def in_release(function, era, d):
    """The ProgramDesc call that this release is to answer."""
    return _spelled(lambda d: function(d).using(exactly=True), "paddle.fluid", era, (), d)


def _spelled(function, framework, era, dtypes, d):
    """Attributes that this spelling does not have are dropped."""
    is_pir = framework == "paddle"
    d.era = "2.6" if era == "3" and not is_pir else era
    call, entry = function(d), catalog.find(framework, d.op)
    spelling = lowering_of(entry).function.spelling
    record = legacy_record(framework, entry.name)
    known = {"is_test"} if call.attributes.get("is_test") else set()
    known |= {*record.get("attributes", ()), *(record.get("inputs", ()) if is_pir else ())}
    known |= set() if record else set(spelling.attributes.values())
    is_exact = call.options.pop("exactly", False)
    if dtypes and d.flag(0.2) and not is_exact:
        _retype(call, d.choice(*dtypes))

    wanted = [flat(call.inputs)[index] for index in call.wanted]
    tensors = dict(zip(spelling.tensors, call.inputs, strict=False))
    operands = _attributes_as_tensors(d, spelling, call.attributes, known, is_pir)
    call.inputs = [operands.get(slot.name, tensors.get(slot.parameter)) for slot in spelling.slots]
    while call.inputs and call.inputs[-1] is None:
        call.inputs.pop()
    call.wanted = [i for i, each in enumerate(flat(call.inputs)) if any(each is other for other in wanted)]
    call.using(slots=[slot.name for slot in spelling.slots][: len(call.inputs)])

    lod = call.attributes.get("lod")
    named = {spelling.attributes.get(name, name): value for name, value in call.attributes.items()}
    call.attributes = {name: value for name, value in named.items() if name in known}
    if lod:
        call.attributes["lod"] = lod
        by_parameter = {slot.parameter: slot.name for slot in spelling.slots}
        call.using(
            lod_slots=[
                by_parameter[name] for name in spelling.reads_lod.split() if tensors.get(name) is not None
            ]
        )
    if is_pir:
        call.attributes = {name: value for name, value in call.attributes.items() if name not in operands}
        if record and (call.options.pop("in_program", False) or d.op.startswith("fusion")):
            specs = record.get("attributes", {})
            call.attributes = {k: v["default"] for k, v in specs.items() if "default" in v} | call.attributes
            call.using(order=[*record.get("inputs", ()), *specs])
        if set(call.attributes) == {"dtype", "shape", "values"}:  # which the protocol takes for an array
            call.attributes["place"] = "cpu"
        era = "3" if is_exact else _stand_in_for_3(d, call)
        if era != "3" and "era" in entry.attributes:
            call.attributes["era"] = era
        return call.using(interpreter=ERAS.index(era))
    for name in {"dtype", "out_dtype", "in_dtype"} & set(call.attributes):
        call.attributes[name] = _DTYPE_CODES[call.attributes[name]]
    era = _stand_in_for_2_6(d, call) if era == "2.6" and not is_exact else era
    call.attributes["era"] = era
    return call.using(results=[name.rstrip("*?") for name in entry.outputs], interpreter=ERAS.index(era))


def _stand_in_for_2_6(d, call):
    if "lod" not in call.attributes and d.flag(0.2):
        return "3"
    has_scalars = any(x is not None and x.ndim == 0 for x in flat(call.inputs))
    if has_scalars or not d.flag(0.45):
        return "2.6"
    return "2.4" if d.flag(0.3) else _for_outputs(call, d.choice("2.0", "2.1", "2.2", "2.3"))


def _stand_in_for_3(d, call):
    return _for_outputs(call, d.choice("3.0b", "3.0", "3.1", "3.2")) if d.flag(0.25) else "3"


def _for_outputs(call, era):
    """The tables do not avoid the faults in these releases' gradients. releases.py compares some."""
    call.differentiating()
    return era


def _retype(call, dtype):
    def converted(x):
        if isinstance(x, list):
            return [converted(each) for each in x]
        return x.astype(dtype) if x is not None and x.dtype == np.float32 else x

    call.inputs = converted(call.inputs)
    call.wanted = [i for i in call.wanted if flat(call.inputs)[i].dtype.kind == "f"]
    # Attributes stay float32.
    call.tolerance = call.tolerance or 1e-5


def _attributes_as_tensors(d, spelling, attributes, known, is_pir):
    """Some of those that a graph may compute, by slot, and all that this spelling takes only as tensors."""
    operands = {}
    for name, value in attributes.items():
        slots = [slot for slot in spelling.slots if slot.parameter == name and name in spelling.attributes]
        kind = spelling.types.get(name)
        # A ProgramDesc's slot that is named like its attribute is that attribute, holding a variable.
        slots = [slot for slot in slots if is_pir or slot.name not in known]
        may_be_tensor = (
            slots
            and kind in (Sizes, Count, Scalar, Scalars)
            and np.size(value)
            and not isinstance(value, str)
        )
        if may_be_tensor and (
            spelling.attributes[name] not in known or d.flag(0.3) or d.op == "full_with_tensor"
        ):
            slot = d.choice(*slots)
            vector = np.array(value, "int32" if kind in (Sizes, Count) else "float32").reshape(-1)
            operands[slot.name] = list(vector[:, None]) if slot.is_list else vector
    return operands
