"""Stored blobs, from a minidb checkpoint or a Detectron pickle."""

from __future__ import annotations

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opregistry.core.arrays import text_array
from opregistry.errors import Error, FileError
from opregistry.formats.caffe2.dtypes import NUMBERS, dtype_of
from opregistry.formats.caffe2.netdef import SCHEMA, Net, head, net_of, text
from opregistry.io.files import read_bytes
from opregistry.io.pickles import read_pickle

_META_NET = "!!META_NET_DEF"

# An Int8 blob's scale and zero point.
Grid = tuple[float, int]


@dataclass
class Weights:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    grids: dict[str, Grid] = field(default_factory=dict)
    # The blobs that an init net makes and that have no dependable contents, each with the reason.
    unavailable: dict[str, str] = field(default_factory=dict)
    # Those that look like the dummies which exporters put in place of a net's inputs.
    placeholders: set[str] = field(default_factory=set)

    def key_of(self, blob: str) -> str | None:
        """Detectron saves a blob without its device's scope, and starts a head's copy of a layer from it."""
        bare = unscoped(blob)
        candidates = (blob, bare, "gpu_0/" + bare, "cpu_0/" + bare, re.sub(r"^_\[\w+\]_", "", bare))
        return next((name for name in candidates if name in self.arrays), None)


def unscoped(blob: str) -> str:
    return re.sub(r"^(gpu|cpu)_\d+/", "", blob)


def is_pickle(file: Path) -> bool:
    return file.suffix.lower() in (".pkl", ".pickle") and file.is_file()


def read_detectron(file: Path) -> Weights:
    """Detectron nests the arrays under "blobs" and detectron2 under "model". Older files are flat."""
    contents = read_pickle(file)
    if isinstance(contents, Mapping):
        contents = contents.get("blobs", contents.get("model", contents))
    items = contents.items() if isinstance(contents, Mapping) else ()
    arrays = {
        text(name): array.astype(np.float32) if array.dtype == np.float64 else array
        for name, array in items
        if isinstance(name, str | bytes) and isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    }
    if not arrays:
        raise FileError(f"{file} holds no named arrays.")
    return Weights(arrays)


def is_minidb(file: Path) -> bool:
    """It has no magic, but the first record's key is text, and a BlobProto's name follows."""
    start = head(file)
    length = int.from_bytes(start[:4], "little")
    key = start[8 : 8 + length]
    return 0 < length < 4096 and re.search(rb"[\x00-\x1f]", key) is None and start[8 + length :][:1] == b"\n"


def _blobs(file: Path) -> Iterator[Any]:
    contents, position = memoryview(read_bytes(file)), 0
    while position < len(contents):
        lengths = struct.unpack_from("<II", contents, position) if position + 8 <= len(contents) else (0, 0)
        start = position + 8 + lengths[0]
        position = start + lengths[1]
        if position > len(contents):
            raise FileError(f"{file} is damaged or cut short.")
        yield SCHEMA.parse("BlobProto", contents[start:position], file)


def read_minidb(file: Path) -> Weights:
    """Blobs that are not tensors or indexes, such as mutexes, are passed over, and so is binary text."""
    weights, chunks, frozen = Weights(), defaultdict(list), set()
    for blob in _blobs(file):
        if blob.HasField("qtensor"):
            weights.grids[text(blob.name)] = float(np.float32(blob.qtensor.scale)), int(blob.qtensor.bias)
            chunks[text(blob.name)].append(blob.qtensor)
        elif blob.HasField("tensor"):
            chunks[text(blob.name)].append(blob.tensor)
            if "IndexBase" in text(blob.type) and blob.content.endswith(b" 1"):
                frozen.add(text(blob.name))
    for name, parts in chunks.items():
        try:
            array = _quantized(parts[0]) if name in weights.grids else _tensor(parts)
            weights.arrays[name] = array.reshape(array.size, 1) if name in frozen else array
        except (Error, ValueError) as error:
            if parts[0].data_type == NUMBERS["STRING"]:
                weights.unavailable[name] = "is not a tensor of UTF-8 text"
                continue
            raise FileError(f"{file} has a blob {name!r} that cannot be read: {error}.") from None
    return weights


def _quantized(message: Any) -> np.ndarray:
    return (
        np.array(message.data, np.int32).astype(dtype_of(message.data_type or "int32")).reshape(message.dims)
    )


def _tensor(chunks: list[Any]) -> np.ndarray:
    shape, kind = tuple(chunks[0].dims), chunks[0].data_type or "float"
    dtype = np.dtype(object) if kind == NUMBERS["STRING"] else dtype_of(kind)
    parts, position = [], 0
    for chunk in sorted(chunks, key=lambda each: each.segment.begin):
        if chunk.segment.begin != position:
            raise ValueError("its chunks leave a gap or overlap")
        parts.append(_elements(chunk, dtype))
        position += parts[-1].size
    if position != math.prod(shape) or min(shape, default=0) < 0:
        raise ValueError(f"its {position} values do not fill the shape {list(shape)}")
    return np.concatenate(parts).reshape(shape)


def _elements(chunk: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.hasobject:
        return text_array(list(chunk.string_data), "it")
    if raw := chunk.raw_data or chunk.byte_data:
        return np.frombuffer(raw, dtype)
    if dtype == np.float16:
        return np.array(chunk.int32_data, np.int32).astype(np.uint16).view(dtype)
    listed = chunk.float_data or chunk.double_data or chunk.int64_data or chunk.int32_data
    return np.array(listed).astype(dtype, copy=False)


def exported_nets(file: Path) -> tuple[Net, Net]:
    """The net that the predictor exporter stored in a minidb, and the one that runs before it."""
    stored = next((blob.content for blob in _blobs(file) if blob.name == _META_NET), None)
    if stored is None:
        raise FileError(f"{file} holds weights but no net. Load the net, and name this file as its weights.")
    meta = SCHEMA.parse("MetaNetDef", stored, file)
    nets = {each.key: net_of(each.value, file) for each in meta.nets}
    blobs = {each.key: list(map(text, each.value)) for each in meta.blobs}
    if "PREDICT_NET_TYPE" not in nets:
        raise FileError(f"{file} holds no predict net.")
    net = nets["PREDICT_NET_TYPE"]
    net.inputs = list(dict.fromkeys(blobs.get("INPUTS_BLOB_TYPE", []) + net.inputs))
    net.outputs = blobs.get("OUTPUTS_BLOB_TYPE") or net.outputs
    # That net also zeroes the inputs and outputs, only to reserve their memory.
    interface = {*blobs.get("INPUTS_BLOB_TYPE", []), *net.outputs}
    before = nets.get("PREDICT_INIT_NET_TYPE", Net([]))
    return net, Net([op for op in before.ops if interface.isdisjoint(op.outputs)])
