"""Turns dumps of the legacy frameworks' registries into the catalog's tables.

    python tools/import_legacy_tables.py FOLDER

FOLDER holds caffe2-ops.json (Caffe2 of torch 1.8.1), mxnet-ops.json (MXNet 1.9.1) and paddle-ops.json
(Paddle 1.8.5, 2.6.2 and 3.3.1). Only names, types and defaults are kept.
"""

from __future__ import annotations

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any

from opregistry.catalog.sources import DATA

Table = dict[str, dict[str, Any]]

TYPES = {
    "bool": "bool boolean",
    "int": "int long int64_t size_t",
    "float": "float double float64 real_t",
    "str": "str string enum",
    "int[]": "ints longs int[] Shape Shape(tuple) IntArray vector<int> vector<int64_t> tuple_of_<long>",
    "float[]": "floats float64s float[] vector<float> vector<double> tuple_of_<float> tuple_of_<double>",
    "str[]": "strings vector<string>",
}
TYPE_NAMES = {spelling: name for name, spellings in TYPES.items() for spelling in spellings.split()}

# Before 0.9.5 these were compiled in from the examples, with no prefix.
MXNET_0_9_ALIASES = [
    (f"_contrib_{name}", name) for name in ("MultiBoxDetection", "MultiBoxTarget", "Proposal")
]

# What MXNet 2.0.0b1 added to the names of 1.9.1. It also has `_npx_` before these, less their `_contrib_`.
MXNET_2_NPX = """
    _contrib_bipartite_matching _contrib_box_decode _contrib_box_encode _contrib_box_iou _contrib_box_nms
    _contrib_interleaved_matmul_encdec_qk _contrib_interleaved_matmul_encdec_valatt
    _contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt
    _contrib_intgemm_fully_connected _contrib_intgemm_maxabsolute _contrib_intgemm_prepare_data
    _contrib_intgemm_prepare_weight _contrib_intgemm_take_weight _contrib_quantized_act
    _contrib_quantized_conv _contrib_quantized_elemwise_add _contrib_quantized_elemwise_mul
    _contrib_quantized_embedding _contrib_quantized_flatten _contrib_quantized_fully_connected
    _contrib_quantized_pooling _contrib_quantized_reshape _contrib_quantized_transpose _contrib_requantize
    _contrib_round_ste _contrib_sign_ste _contrib_sldwin_atten_context _contrib_sldwin_atten_mask_like
    _contrib_sldwin_atten_score _image_random_crop add_n broadcast_greater broadcast_like digamma
    masked_log_softmax masked_softmax norm slice_like softsign
"""
MXNET_2_ALIASES = {
    "BlockGrad": "_npx_stop_gradient",
    "CTCLoss": "_npx_ctc_loss",
    "GroupNorm": "_npx_group_norm",
    "InstanceNorm": "_npx_instance_norm",
    "Pad": "_npx_pad",
    "SequenceLast": "_npx_sequence_last",
    "SequenceReverse": "_npx_sequence_reverse",
    "SliceChannel": "_npx_slice_channel",
    "_contrib_BatchNormWithReLU": "_npx_batch_norm_with_relu",
    "_contrib_DeformableConvolution": "_npx_deformable_convolution",
    "_contrib_ModulatedDeformableConvolution": "_npx_modulated_deformable_convolution",
    "_contrib_SyncBatchNorm": "_npx_sync_batch_norm",
    "_contrib_quantize": "_npx_contrib_quantize",
    "_contrib_quantize_v2": "_npx_contrib_quantize_v2",
    "_npi_max": "_npi_amax",
    "_npi_min": "_npi_amin",
    "_split_v2": "_npi_array_split",
    "_unravel_index": "_npi_unravel_index",
} | {
    name: f"_npi_{name}" for name in ("all_finite", "amp_cast", "amp_multicast", "multi_all_finite", "repeat")
}
# Names that NumPy mode had in 1.6.
MXNET_1_6_ALIASES = {
    "_npi_broadcast_to": "_np_broadcast_to",
    "ones_like": "_np_ones_like",
    "zeros_like": "_np_zeros_like",
}
MXNET_2_LEFT_OUT = "_npx_cond _npx_foreach _npx_while_loop _sg_onednn_selfatt_qk _sg_onednn_selfatt_valatt"


def dumps(records: dict[str, dict[str, Any]]) -> str:
    """One operator to a line, so that diffs stay readable."""
    lines = [
        json.dumps(name) + ":" + json.dumps({k: v for k, v in record.items() if v}, separators=(",", ":"))
        for name, record in sorted(records.items())
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def type_name(legacy: str) -> str:
    bare = re.sub(r" or None| \(non-negative\)|\|tensor", "", legacy)
    return TYPE_NAMES.get(bare.replace(" ", "_"), bare)


def literal(text: str, kind: str) -> Any:
    """A default that was dumped as Python or C++ text."""
    python = re.sub(r"(?<=[\d.])f\b", "", text).replace("{", "[").replace("}", "]")
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(python, python))
    except (ValueError, SyntaxError):
        return text
    if value is None or (kind == "str" and not isinstance(value, str)):
        return None if value is None else text
    return {"bool": bool, "float": float}.get(kind, lambda same: same)(value)


def caffe2(dump: dict[str, Any]) -> Table:
    table = {}
    for name, op in dump["ops"].items():
        attributes = {arg: {} for arg in op.get("args", []) + op.get("args_seen_in_corpus", [])}
        arguments = op.get("torch_schema", "").partition(") ->")[0]
        for kind, arg in re.findall(r"\b((?:bool|int|float|str)(?:\[\])?) (\w+)", arguments):
            attributes[arg] = {"type": kind}
        table[name] = {"inputs": op.get("inputs"), "outputs": op.get("outputs"), "attributes": attributes}
    return table


def mxnet(dump: dict[str, Any]) -> Table:
    def attribute(spec: dict[str, Any]) -> dict[str, Any]:
        kind = type_name(spec["type"])
        value = {"default": literal(spec["default"], kind)} if "default" in spec else {"required": True}
        return {"type": kind} | value | ({"choices": spec["values"]} if "values" in spec else {})

    table: Table = {
        name: {
            "aliases": op["aliases"],
            "inputs": [
                each + "*" * ("input_count_attr" in op and len(op["inputs"]) == 1) for each in op["inputs"]
            ],
            "attributes": {key: attribute(spec) for key, spec in op["attrs"].items()},
        }
        for name, op in dump["ops"].items()
    }
    added = {name: "_npx_" + name.removeprefix("_contrib_") for name in MXNET_2_NPX.split()}
    for name, alias in (*(added | MXNET_2_ALIASES | MXNET_1_6_ALIASES).items(), *MXNET_0_9_ALIASES):
        table.setdefault(name, {"aliases": []})["aliases"].append(alias)
    return table | {name: {} for name in MXNET_2_LEFT_OUT.split()}


def paddle_operator(op: dict[str, Any], defaults_are_text: bool) -> dict[str, Any]:
    attributes = {}
    for older in [*op.get("older", {}).values(), op]:
        for key, (legacy_type, *default) in older.get("attrs", {}).items():
            kind = type_name(legacy_type)
            values = [literal(each, kind) if defaults_are_text else each for each in default]
            attributes[key] = {"type": kind} | ({"default": values[0]} if values else {})
    # A ProgramDesc may give these attributes as variables.
    variable = [f"{key}*?" for key, (kind, *_) in op["attrs"].items() if kind.endswith("|tensor")]
    return {
        "inputs": [slot.replace("~", "") for slot in op["inputs"]] + variable,
        "outputs": [slot.replace("~", "") for slot in op["outputs"]],
        "attributes": attributes,
    }


def paddle(dump: dict[str, Any]) -> Table:
    """PIR's operators, and the kernels that neither PIR nor ProgramDesc has a name for.

    An in-place form that takes the same operands is an alias.
    """
    table: Table = {name: {} for name in dump["phi_kernels"] if name not in dump["program_desc"]}
    for name, op in dump["pir"].items():
        table[name.removeprefix("pd_op.")] = {"aliases": [name]} | paddle_operator(op, defaults_are_text=True)
    for name in [name for name in table if name.endswith("_")]:
        plain = table.get(name[:-1], {})
        if plain.get("aliases") and plain["inputs"] == table[name]["inputs"]:
            plain["aliases"] += [name, *table.pop(name)["aliases"]]
    return table


def fluid(dump: dict[str, Any]) -> Table:
    return {name: paddle_operator(op, defaults_are_text=False) for name, op in dump["program_desc"].items()}


def main(folder: Path) -> None:
    for framework, convert in {
        "caffe2": caffe2,
        "mxnet": mxnet,
        "paddle": paddle,
        "paddle.fluid": fluid,
    }.items():
        dump = json.loads((folder / f"{framework.partition('.')[0]}-ops.json").read_text())
        (DATA / f"{framework}.json").write_text(dumps(convert(dump)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
