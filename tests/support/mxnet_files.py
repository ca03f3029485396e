"""Writes MXNet's files without MXNet."""

import io
import json
import struct
import zipfile

import numpy as np

V1, V2, NUMPY_MODE = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]


class Symbol:
    """Its methods return references, which other nodes take as inputs."""

    def __init__(self):
        self.nodes = []

    def op(self, op, *inputs, name=None, subgraphs=(), **attributes):
        attrs = {key: str(value) for key, value in attributes.items()}
        name = name or f"node{len(self.nodes)}"
        self.nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": list(inputs)})
        if subgraphs:
            self.nodes[-1]["subgraphs"] = list(subgraphs)
        return [len(self.nodes) - 1, 0, 0]

    def var(self, name, **attributes):
        return self.op("null", name=name, **attributes)

    def document(self, *heads, version=10901, **settings):
        attrs = {key: ["int", value] for key, value in {"mxnet_version": version, **settings}.items()}
        variables = [index for index, node in enumerate(self.nodes) if node["op"] == "null"]
        return {"nodes": self.nodes, "arg_nodes": variables, "heads": list(heads), "attrs": attrs}

    def save(self, folder, *heads, weights=None, **settings):
        (folder / "model-symbol.json").write_text(json.dumps(self.document(*heads, **settings)))
        stored = {f"arg:{name}": dense(array) for name, array in (weights or {}).items()}
        (folder / "model-0000.params").write_bytes(params(stored))
        return folder / "model-symbol.json"


def output(reference, index):
    return [reference[0], index, 0]


def _shape(shape, code="q"):
    return struct.pack(f"<I{len(shape)}{code}", len(shape), *shape)


def _device_and_dtype(array):
    return struct.pack("<3i", 1, 0, _DTYPES.index(array.dtype.name))


def dense(array, layout=V2):
    """A layout of None is the oldest."""
    head = b"" if layout is None else struct.pack("<I", layout) + bytes(0 if layout == V1 else 4)
    return head + _shape(array.shape, "q" if layout else "I") + _device_and_dtype(array) + array.tobytes()


def sparse(shape, values, *indices):
    """Row-sparse with one list of indices, and CSR with two, where MXNet may store 0 as the values' size."""
    arrays = [np.array(each, np.int64) for each in indices]
    head = (
        struct.pack("<Ii", V2, len(arrays))
        + _shape(values.shape if len(arrays) == 1 else (0,))
        + _shape(shape)
        + _device_and_dtype(values)
    )
    types = b"".join(struct.pack("<i", 6) + _shape(each.shape) for each in arrays)
    return head + types + b"".join(each.tobytes() for each in (values, *arrays))


def params(entries):
    names = b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in entries)
    count = struct.pack("<Q", len(entries))
    return struct.pack("<QQ", 0x112, 0) + count + b"".join(entries.values()) + count + names


def archive(entries):
    """MXNet 2's params. An entry is an array, or the bytes of a file."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as folder:
        for name, entry in entries.items():
            with folder.open(f"{name}.npy", "w") as stream:
                stream.write(entry) if isinstance(entry, bytes) else np.save(stream, entry)
    return contents.getvalue()
