"""Lets one function draw for every spelling, in the names of the lowering's own parameters."""

from functools import partial

from differential.draw import drawer, flat
from opregistry import catalog
from opregistry.catalog.sources import legacy_record
from opregistry.graph.lowering import lowering_of

_DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6}


def draws(pir, program_desc=None, eras=("2.6", "1.8")):
    """Without `program_desc`, the names are the same. The function finds its era in `d.era`."""

    def declare(function):
        drawer("paddle")(pir)(partial(_spelled, function, "paddle", "3"))
        for era in eras:
            names = pir if program_desc is None else program_desc
            drawer("paddle.fluid")(names)(partial(_spelled, function, "paddle.fluid", era))
        return function

    return declare


def _spelled(function, framework, era, d):
    """Attributes that this spelling does not have are dropped."""
    d.era = era
    call, entry = function(d), catalog.find(framework, d.op)
    spelling = lowering_of(entry).function.spelling
    record = legacy_record(framework, entry.name)
    known = {"is_test"} if call.attributes.get("is_test") else set()
    known |= {*record.get("attributes", ()), *(record.get("inputs", ()) if era == "3" else ())}

    wanted = [flat(call.inputs)[index] for index in call.wanted]
    tensors = dict(zip(spelling.tensors, call.inputs, strict=False))
    call.inputs = [tensors.get(slot.parameter) for slot in spelling.slots]
    while call.inputs and call.inputs[-1] is None:
        call.inputs.pop()
    call.wanted = [i for i, each in enumerate(flat(call.inputs)) if any(each is other for other in wanted)]
    slots = [slot.name for slot in spelling.slots][: len(call.inputs)]

    lod = call.attributes.get("lod")
    named = {spelling.attributes.get(name, name): value for name, value in call.attributes.items()}
    call.attributes = {name: value for name, value in named.items() if name in known}
    if era == "3":
        return call.using(slots=slots, interpreter=0)
    for name in {"dtype", "out_dtype"} & set(call.attributes):
        call.attributes[name] = _DTYPE_CODES[call.attributes[name]]
    call.attributes["era"] = era
    if lod:
        call.attributes["lod"] = lod
        call.using(
            lod_slot=next(slot.name for slot in spelling.slots if slot.parameter == spelling.reads_lod)
        )
    results = [name.rstrip("*?") for name in entry.outputs]
    return call.using(slots=slots, results=results, interpreter=1 if era == "1.8" else 2)
