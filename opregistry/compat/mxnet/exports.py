"""What `mxnet` offers, by module."""

from __future__ import annotations

import re
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opregistry.compat.mxnet import (
    checkpoints,
    context,
    custom,
    gluon,
    image,
    io,
    naming,
    nd_functions,
    operators,
    randomness,
    symbol,
)
from opregistry.compat.mxnet.base_module import BaseModule
from opregistry.compat.mxnet.executor import Executor
from opregistry.compat.mxnet.feed_forward import FeedForward
from opregistry.compat.mxnet.module import Module
from opregistry.compat.mxnet.ndarray import invoke
from opregistry.compat.refusals import FrameworkError, always, refuse, refusing
from opregistry.compat.serving import public

_SHORT = {
    "nd": "ndarray",
    "sym": "symbol",
    "mod": "module",
    "img": "image",
    "init": "initializer",
    "rnd": "random",
}
_SHORT |= {"np": "numpy", "npx": "numpy_extension", "kv": "kvstore", "viz": "visualization", "mon": "monitor"}
ALIASES = {f"mxnet.{short}": f"mxnet.{name}" for short, name in _SHORT.items()}
ALIASES |= {
    f"mxnet.contrib.{each}": f"mxnet.{name}.contrib"
    for short, name in (("nd", "ndarray"), ("sym", "symbol"))
    for each in (short, name)
}


def _pause(train_mode: bool = False) -> Any:
    return refuse("mxnet.autograd.pause(train_mode=True)") if train_mode else nullcontext()


def _downloaded(url: str, file: Path) -> str:
    """MXNet kept a file that was already there."""
    if not file.is_file():
        refuse(f"Downloading {url}", f"Put the file at {file}.")
    return str(file)


def _download(url: str, fname: str | None = None, dirname: str | None = None) -> str:
    return _downloaded(url, Path(dirname or "", fname or url.rpartition("/")[2]))


def _download_to(url: str, path: str = "") -> str:
    target = Path(path).expanduser()
    return _downloaded(url, target / url.rpartition("/")[2] if target.is_dir() else target)


MODULES: dict[str, dict[str, Any]] = {
    "mxnet": {"__version__": "1.9.1"},
    "mxnet mxnet.context": public(context),
    "mxnet mxnet.base mxnet.error": {"MXNetError": FrameworkError},
    "mxnet mxnet.attribute": {"AttrScope": naming.AttrScope},
    "mxnet mxnet.util": {"is_np_array": always(False), "is_np_shape": always(False)},
    "mxnet.base": {
        "mx_real_t": np.float32,
        "string_types": (str,),
        "integer_types": (int, np.integer),
        "numeric_types": operators.NUMBERS,
    },
    "mxnet.name": {"NameManager": naming.NameManager, "Prefix": naming.Prefix},
    "mxnet.ndarray mxnet.ndarray.ndarray": nd_functions.FUNCTIONS,
    "mxnet.ndarray": {
        prefix + name: randomness.RANDOM[name] for prefix in ("", "random_") for name in ("uniform", "normal")
    },
    "mxnet.ndarray.contrib": nd_functions.CONTRIB,
    "mxnet.ndarray._internal mxnet.symbol._internal": {},
    "mxnet.random mxnet.ndarray.random": randomness.RANDOM,
    "mxnet.initializer": randomness.INITIALIZERS,
    "mxnet.symbol mxnet.symbol.symbol": symbol.FUNCTIONS,
    "mxnet.executor": {"Executor": Executor},
    "mxnet.module mxnet.module.module": {"Module": Module},
    "mxnet.module mxnet.module.base_module": {"BaseModule": BaseModule},
    "mxnet.model": public(checkpoints) | {"FeedForward": FeedForward},
    "mxnet.io mxnet.io.io": public(io),
    "mxnet.operator": public(custom),
    "mxnet.image mxnet.image.image": image.IMAGE,
    "mxnet.gluon mxnet.gluon.block mxnet.gluon.nn": {"SymbolBlock": gluon.SymbolBlock},
    "mxnet.gluon.utils": {"split_and_load": gluon.split_and_load, "download": _download_to},
    "mxnet.gluon.data.vision.transforms": image.TRANSFORMS,
    "mxnet.autograd": {"pause": _pause, "predict_mode": nullcontext}
    | dict.fromkeys(("is_training", "is_recording"), always(False)),
    "mxnet.executor_manager": {"_split_input_slice": refusing("mxnet.executor_manager._split_input_slice")},
    "mxnet.engine": {"bulk": nullcontext, "set_bulk_size": always(0)},
    "mxnet.test_utils": {"list_gpus": lambda: range(context.num_gpus()), "download": _download},
}


def _family(module: str) -> tuple[str, str] | None:
    """For mxnet.symbol.contrib, "symbol" and "contrib"."""
    match = re.fullmatch(r"mxnet\.(ndarray|symbol)\.?(\w*)", module)
    return (match[1], match[2]) if match and match[2] in operators.PREFIXES else None


def generated(module: str, name: str) -> Any:
    family = _family(module)
    if family is None or (op := operators.find(operators.PREFIXES[family[1]] + name)) is None:
        return None
    return partial(invoke, op) if family[0] == "ndarray" else partial(symbol.create, op, name)


def generated_names(module: str) -> list[str]:
    return operators.names_in(family[1]) if (family := _family(module)) else []
