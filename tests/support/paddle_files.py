"""Writes a ProgramDesc of a few operators."""

from opregistry.formats.paddle.schema import ATTRIBUTE_FIELDS, DENSE_TENSOR, SCHEMA

_DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "uint8": 20, "complex64": 23}
_FIELDS = {bool: "b", int: "i", float: "f", str: "s", list: "ints"}


def op(kind, **named):
    """A capitalised keyword is a slot, of one variable or several. An output begins with Out or Fpn."""
    described = {"type": kind, "inputs": [], "outputs": [], "attrs": []}
    for name, value in named.items():
        if name[0].isupper():
            side = "outputs" if name.startswith(("Out", "Fpn")) else "inputs"
            described[side].append({"parameter": name, "arguments": value.split()})
        else:
            field = _FIELDS[type(value)]
            described["attrs"].append({"name": name, "type": ATTRIBUTE_FIELDS.index(field), field: value})
    return described


def program_desc(folder, ops, inputs, outputs="y", inner=(), **header):
    """`inputs` has a dtype, sizes and perhaps levels of LoD for each name. `inner` lists further blocks."""
    variables = [
        {
            "name": name,
            "type": {
                "type": DENSE_TENSOR,
                "dense": {
                    "tensor": {"data_type": _DTYPE_CODES[dtype], "dims": dims},
                    "lod_level": sum(levels),
                },
            },
        }
        for name, (dtype, dims, *levels) in inputs.items()
    ]
    feeds = [op("feed", Out=name, col=index) for index, name in enumerate(inputs)]
    fetches = [op("fetch", X=name, col=index) for index, name in enumerate(outputs.split())]
    blocks = [{"vars": variables, "ops": feeds + ops + fetches}, *({"ops": each} for each in inner)]
    desc = SCHEMA.new("ProgramDesc", blocks=blocks, **header)
    (folder / "model.pdmodel").write_bytes(desc.SerializeToString())
    return folder
