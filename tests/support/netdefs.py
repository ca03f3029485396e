"""Writes small Caffe2 models."""

import struct

import numpy as np
from google.protobuf import text_format

import opregistry
from opregistry.formats.caffe2.netdef import SCHEMA

_FILLS = {"float32": "GivenTensorFill", "int32": "GivenTensorIntFill", "int64": "GivenTensorInt64Fill"}


def _argument(name, value):
    if hasattr(value, "DESCRIPTOR"):
        return SCHEMA.new("Argument", name=name, n=value)
    is_list = isinstance(value, list | tuple)
    items = [each.encode() if isinstance(each, str) else each for each in (value if is_list else [value])]
    fields = {float: ("f", "floats"), int: ("i", "ints"), bytes: ("s", "strings")}[type([*items, 0][0])]
    return SCHEMA.new("Argument", name=name, **{fields[is_list]: items if is_list else items[0]})


def op(kind, inputs, outputs, /, *, engine="", is_gradient_op=False, **arguments):
    """Blob names are separated by spaces."""
    return SCHEMA.new(
        "OperatorDef",
        type=kind,
        input=inputs.split(),
        output=outputs.split(),
        arg=[_argument(*each) for each in arguments.items()],
        engine=engine or None,
        is_gradient_op=is_gradient_op or None,
    )


def net(*ops, inputs="", outputs=""):
    return SCHEMA.new(
        "NetDef", name="net", op=ops, external_input=inputs.split(), external_output=outputs.split()
    )


def fills(**arrays):
    return [
        op(_FILLS[array.dtype.name], "", name, shape=array.shape, values=array.ravel().tolist())
        for name, array in arrays.items()
    ]


def write(path, message):
    is_text = path.suffix.endswith("txt")
    path.write_bytes(
        text_format.MessageToString(message).encode() if is_text else message.SerializeToString()
    )
    return path


def load(folder, predict, init=(), **options):
    if init:
        write(folder / "init_net.pb", net(*init))
    return opregistry.load(write(folder / "predict_net.pb", predict), **options)


def minidb(path, *blobs):
    """Each blob is the fields of a BlobProto."""
    records = [
        (each["name"].encode() + b"#%0", SCHEMA.new("BlobProto", **each).SerializeToString())
        for each in blobs
    ]
    path.write_bytes(
        b"".join(struct.pack("<ii", len(key), len(value)) + key + value for key, value in records)
    )
    return path


def tensor_blob(name, array):
    return {
        "name": name,
        "tensor": {"dims": array.shape, "data_type": 1, "float_data": array.ravel().tolist()},
    }


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
