"""The protobuf messages of `__model__` and `.pdmodel` files, and of the headers of stored tensors."""

from __future__ import annotations

from opregistry.io.protos import Schema

DENSE_TENSOR = 7
TENSOR_ARRAY = 13

SCHEMA = Schema(
    "paddle",
    {
        "ProgramDesc": "1 blocks BlockDesc*, 4 version Version, 5 op_version_map OpVersions",
        "OpVersions": "1 pair OpVersion*",
        "OpVersion": "1 op_name string",
        "Version": "1 version int64",
        "BlockDesc": "1 idx int32, 2 parent_idx int32, 3 vars VarDesc*, 4 ops OpDesc*",
        "VarDesc": "1 name string, 2 type VarType, 3 persistable bool",
        "VarType": "1 type int32, 3 dense DenseDesc, 4 tensor_array DenseDesc",
        "DenseDesc": "1 tensor TensorDesc, 2 lod_level int32",
        "TensorDesc": "1 data_type int32, 2 dims int64*",
        "OpDesc": "1 inputs Slot*, 2 outputs Slot*, 3 type string, 4 attrs Attr*",
        "Slot": "1 parameter string, 2 arguments string*",
        "Attr": """1 name string, 2 type int32, 3 i int32, 4 f float, 5 s string, 6 ints int32*,
            7 floats float*, 8 strings string*, 10 b bool, 11 bools bool*, 12 block_idx int32, 13 l int64,
            14 blocks_idx int32*, 15 longs int64*, 16 float64s double*, 17 var_name string,
            18 vars_name string*, 19 float64 double, 20 scalar Scalar, 21 scalars Scalar*""",
        "Scalar": "1 type int32, 2 b bool, 3 i int64, 4 r double, 5 c Complex",
        "Complex": "1 r double, 2 i double",
    },
)

# The field that holds an attribute's value, by its type.
ATTRIBUTE_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs"),
    *("float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)
