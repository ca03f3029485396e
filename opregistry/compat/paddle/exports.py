"""What `paddle` offers, by module."""

from __future__ import annotations

import importlib
from contextlib import ContextDecorator, nullcontext
from types import SimpleNamespace
from typing import Any

from opregistry.compat.paddle import executor, functional, functions, jit, places, predictor, transforms
from opregistry.compat.paddle import generated as plain_functions
from opregistry.compat.paddle.config import Config, PrecisionType
from opregistry.compat.paddle.lod import LoDTensor, create_lod_tensor
from opregistry.compat.paddle.tensor import DType, Tensor
from opregistry.compat.refusals import always, ignoring
from opregistry.compat.running import gpu_count
from opregistry.compat.serving import public, table

_VERSION = "2.6.2"
_IS_DYNAMIC = [True]

ALIASES: dict[str, str] = {}


class no_grad(nullcontext[None], ContextDecorator):
    """Nothing records gradients. It is a context or a decorator, with or without parentheses."""

    def __new__(cls, function: Any = None) -> Any:
        return function or super().__new__(cls)


def _switching_to(is_dynamic: bool) -> Any:
    return lambda place=None: _IS_DYNAMIC.__setitem__(0, is_dynamic)


def _unchanged(function: Any = None, **options: Any) -> Any:
    return function or _unchanged


def _inert(*args: Any) -> executor.Inert:
    return executor.Inert()


def _guard(*args: Any, **kwargs: Any) -> Any:
    return no_grad()


_BUILD = {
    f"is_compiled_with_{kind}": always(False)
    for kind in ("rocm", "xpu", "npu", "mlu", "ipu", "cinn", "custom_device")
}
_BUILD |= {"is_compiled_with_cuda": lambda: gpu_count() > 0}
_PLACES = {"CPUPlace": places.CPUPlace, "CUDAPlace": places.CUDAPlace}
_CORE = "paddle.fluid.core paddle.fluid.core_avx paddle.base.core"
_STATIC = "paddle.fluid paddle.base paddle.static"

MODULES: dict[str, dict[str, Any]] = {
    "paddle": functions.TOP
    | {each.value: each for each in DType}
    | {"__version__": _VERSION, "Tensor": Tensor, "dtype": DType, "get_default_dtype": always("float32")}
    | {"enable_static": _switching_to(False), "disable_static": _switching_to(True)}
    | {"in_dynamic_mode": lambda: _IS_DYNAMIC[0], "disable_signal_handler": ignoring, "__git_commit__": ""}
    | {"no_grad": no_grad, "set_grad_enabled": _guard, "is_grad_enabled": always(False)},
    "paddle.version": {
        "full_version": _VERSION,
        "commit": "",
        "cuda": always("False"),
        "cudnn": always("False"),
    }
    | dict(zip(("major", "minor", "patch"), _VERSION.split("."), strict=True)),
    "paddle paddle.fluid paddle.base": {"set_flags": ignoring},
    f"paddle paddle.device paddle.fluid paddle.base {_CORE}": _BUILD,
    f"paddle paddle.framework paddle.fluid paddle.base {_CORE}": _PLACES,
    "paddle paddle.device": {"set_device": places.set_device, "get_device": places.get_device},
    "paddle.device": {"get_all_custom_device_type": list, "get_available_custom_device": list},
    "paddle.device paddle.device.cuda": {"synchronize": ignoring, "empty_cache": ignoring},
    "paddle.device.cuda": {"device_count": gpu_count},
    "paddle.distributed": {"get_rank": always(0), "get_world_size": always(1)}
    | {"ParallelEnv": lambda: SimpleNamespace(rank=0, local_rank=0, nranks=1, world_size=1, dev_id=0)},
    "paddle.vision.transforms paddle.vision.transforms.transforms": public(transforms),
    "paddle.utils": {"try_import": lambda module_name, err_msg=None: importlib.import_module(module_name)},
    "paddle.utils paddle.fluid": {"require_version": ignoring},
    "paddle.nn.functional": functional.FUNCTIONS,
    "paddle.amp": {"auto_cast": _guard},
    "paddle.linalg": {"norm": functions.norm},
    "paddle.vision.ops": {"nms": functional.nms},
    "paddle.jit": {"load": jit.load, "TranslatedLayer": jit.TranslatedLayer}
    | dict.fromkeys(("to_static", "not_to_static"), _unchanged),
    "paddle.inference": {
        "Config": Config,
        "PrecisionType": PrecisionType,
        "DataType": predictor.DataType,
        "Predictor": predictor.Predictor,
        "PredictorPool": predictor.PredictorPool,
        "Tensor": predictor.Handle,
        "create_predictor": predictor.create_predictor,
        "get_version": always(f"version: {_VERSION}\n"),
        "get_trt_compile_version": always((0, 0, 0)),
        "get_trt_runtime_version": always((0, 0, 0)),
    },
    _CORE: {
        "AnalysisConfig": Config,
        "create_paddle_predictor": predictor.create_predictor,
        "PaddleTensor": predictor.PaddleTensor,
        "PaddleBuf": predictor.PaddleBuf,
        "PaddleDType": predictor.DataType,
        "get_cuda_device_count": gpu_count,
    },
    f"paddle.fluid paddle.base {_CORE}": {"LoDTensor": LoDTensor},
    f"{_STATIC} {_CORE}": {"Scope": executor.Inert},
    f"{_STATIC} paddle.fluid.executor": {
        "Executor": executor.Executor,
        "scope_guard": _guard,
        "global_scope": _inert,
    },
    f"{_STATIC} paddle.fluid.framework": {"program_guard": _guard}
    | dict.fromkeys(("Program", "default_main_program", "default_startup_program"), _inert),
    f"{_STATIC} paddle.fluid.compiler": {"CompiledProgram": lambda program, build_strategy=None: program}
    | dict.fromkeys(("BuildStrategy", "ExecutionStrategy"), _inert),
    _STATIC: {
        "cpu_places": lambda device_count=1: [places.CPUPlace()] * device_count,
        "cuda_places": lambda device_ids=None: list(
            map(places.CUDAPlace, device_ids or range(gpu_count() or 1))
        ),
    },
    "paddle.fluid paddle.base": {"create_lod_tensor": create_lod_tensor, "DataFeeder": executor.DataFeeder},
    "paddle.fluid.dygraph": {"guard": _guard, "no_grad": no_grad}
    | {"to_variable": lambda value, name=None: functions.to_tensor(value)},
    "paddle.fluid.io": {"load_inference_model": executor.load_from_folder},
    "paddle.static paddle.static.io": {"load_inference_model": executor.load_from_prefix},
}


def generated(module: str, name: str) -> Any:
    if module == "paddle.nn":
        return plain_functions.layer(name) if name in table("paddle")[module].split() else None
    return plain_functions.function(module, name) if module in plain_functions.MODULES else None


def generated_names(module: str) -> list[str]:
    """The table of modules has them all."""
    return []
