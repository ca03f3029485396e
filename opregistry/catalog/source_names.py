"""From a name as source code spells it, such as gluon.nn.BatchNorm or RoIAlignOp, to operators.

A function that a framework generated for an operator is known by a rule. The others are in
data/source_names/, which tools/survey_frameworks writes. It is read only for a name that no operator has.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from opregistry.catalog import sources
from opregistry.catalog.entry import Entry, SourceName

Find = Callable[[str, str], Entry | None]

# Spellings of one name, in the order that they are reduced to the tables' own.
_SAME = [
    (r"^mx\.", "mxnet."),
    (r"^(mxnet\.)?contrib\.(nd|ndarray|sym|symbol)\.", "mxnet.ndarray.contrib."),
    (
        r"^(mxnet\.)?((nd|ndarray|sym|symbol)\.)+((op|_internal|NDArray|Symbol)\.)?|^(NDArray|Symbol)\.",
        "mxnet.ndarray.",
    ),
    (r"^F\.(?=contrib|image|linalg|random|npx?\.)", "mxnet.ndarray."),
    (r"^(mxnet\.(ndarray\.)?)?(npx|numpy_extension)\.", "mxnet.numpy_extension."),
    (r"^(mxnet\.(ndarray\.)?)?(np|_npi)\.|^mxnet\.ndarray\.numpy\.", "mxnet.numpy."),
    (r"^mxnet\.img\.", "mxnet.image."),
    (r"^(paddle\.)?(tensor(\.[a-z]+)?|Tensor)\.", "paddle."),
    (r"^(paddle\.)?base\.", "paddle.fluid."),
    (r"(?<=layers\.)(nn|tensor|detection|ops|loss|control_flow|sequence_lod|rnn)\.|(?<=dygraph\.)nn\.", ""),
    (r"^(model|model_helper)\.(?=[A-Z])", "CNNModelHelper."),
]

# The path of a generated function, and its operator's framework and name.
_GENERATED = [
    (r"(mxnet\.ndarray\.|F\.)(\w+)", "mxnet", r"\2"),
    (r"(mxnet\.ndarray\.)?(contrib|linalg|image|random|sparse)\.(\w+)", "mxnet", r"_\2_\3"),
    (r"mxnet\.numpy_extension\.(\w+)", "mxnet", r"_npx_\1"),
    (r"mxnet\.numpy_extension\.image\.(\w+)", "mxnet", r"_image_\1"),
    (r"mxnet\.numpy\.(linalg\.|random\.)?(\w+)", "mxnet", r"_npi_\2"),
    (r"mxnet\.numpy\.(\w+)", "mxnet", r"_np_\1"),
    (r"(.*\.)?(_C_ops|pd_op|_pir_ops)\.(\w+)", "paddle", r"\3"),
    (r"(.*\.)?(_C_ops|_legacy_C_ops|core\.ops|core\.eager\.ops\.legacy)\.(\w+?)_?", "paddle.fluid", r"\3"),
    (r"(.*\.)?(\w*[nN]et|CNNModelHelper|_caffe2|workspace\.C|Functional)\.([A-Z]\w*)", "caffe2", r"\3"),
]
# The last resort, for a function's name alone.
_BARE = ("_contrib_", "_npx_", "_linalg_", "_image_", "_npi_", "_np_", "_")

_CLASS = (
    r"((?P<space>\w+)::(\w+::)*)?(Cudnn|CuDNN|CUDA|CPU|GPU)?(?P<name>\w+?)(CPU|GPU|CUDA|Cuda)?"
    r"(Op(CPU|GPU|CUDA)?(Kernel|Maker|Base)?|Kernel|Operator|Prop|Param)(<.*>)?"
)
_NAMESPACES = {"caffe2": "caffe2", "mxnet": "mxnet", "paddle": "paddle", "phi": "paddle"}


def matches(query: str, find: Find) -> list[Entry]:
    """Empty if the name stands for no operator. The main operator of a function comes first."""
    path = query.removesuffix("()")
    for pattern, replacement in _SAME:
        path = re.sub(pattern, replacement, path)
    found = [*_listed(path, find), *_generated(path, find)] or _bare(path, find) or list(_of_class(query))
    if not found and (match := re.fullmatch(r"paddle\.(\w+?)_?", path)):
        # An in-place form, or a function that the top level has from linalg.
        found = list(_listed(f"paddle.{match[1]}", find)) or list(_listed(f"paddle.linalg.{match[1]}", find))
    first = {entry.qualified_name: entry for entry in reversed(found)}
    return [first[name] for name in dict.fromkeys(entry.qualified_name for entry in found)]


def _listed(path: str, find: Find) -> Iterator[Entry]:
    """A name may lack its leading modules. Of each framework's, the shortest that ends so is meant."""
    ending = re.sub(r"^F\.", "functional.", path)
    for framework in _NAMESPACES.keys() & {path.partition(".")[0]} or ("caffe2", "mxnet", "paddle"):
        names = [name for name in _table(framework) if f".{name}".endswith(f".{ending}")]
        if not names:
            continue
        name = min(names, key=lambda each: (".fluid." in each, ".static." in each, each.count(".")))
        operators, signature, *defaults = _table(framework)[name]
        for qualified in operators.split():
            if entry := find(*qualified.split("::")):
                own = defaults[0].get(qualified, {}) if defaults else {}
                yield _as_called(entry, name, signature, tuple(operators.split()), own)


def _as_called(
    entry: Entry, name: str, signature: str, operators: tuple[str, ...], own: dict[str, Any]
) -> Entry:
    defaults = {key: tuple(value) if isinstance(value, list) else value for key, value in own.items()}
    attributes = {
        key: replace(each, default=defaults[key], required=False) if key in defaults else each
        for key, each in entry.attributes.items()
    }
    return replace(entry, attributes=attributes, source=SourceName(name, signature, operators, defaults))


def _generated(path: str, find: Find) -> Iterator[Entry]:
    for pattern, framework, template in _GENERATED:
        if (match := re.fullmatch(pattern, path)) and (entry := find(framework, match.expand(template))):
            yield entry
            return


def _bare(name: str, find: Find) -> list[Entry]:
    return [entry for prefix in _BARE if (entry := find("mxnet", prefix + name))][:1]


def _of_class(query: str) -> Iterator[Entry]:
    """A C++ class has its operator's name, in some case and with a suffix. The very spelling is preferred."""
    if not (match := re.fullmatch(_CLASS, query)):
        return
    families = [_NAMESPACES[match["space"]]] if match["space"] in _NAMESPACES else _NAMESPACES.values()
    near = [
        (framework, spelling, main)
        for framework in sources.frameworks()
        if framework.partition(".")[0] in families
        for spelling, main in sources.spellings(framework).items()
        if loose_key(spelling) == loose_key(match["name"])
    ]
    exact = [each for each in near if each[1].removeprefix("_contrib_") == match["name"]]
    yield from (sources.entry(framework, main) for framework, _, main in exact or near)


def loose_key(name: str) -> str:
    return name.lower().replace("_contrib_", "").replace("_", "")


@cache
def _table(framework: str) -> dict[str, list[Any]]:
    return dict(json.loads((sources.DATA / "source_names" / f"{framework}.json").read_bytes()))
