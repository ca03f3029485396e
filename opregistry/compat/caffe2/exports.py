"""What `caffe2` offers, by module."""

from __future__ import annotations

from typing import Any

from opregistry.compat.caffe2 import core, messages, onnx_backend, workspace
from opregistry.compat.refusals import always, ignoring
from opregistry.compat.running import gpu_count
from opregistry.compat.serving import public

_SCOPES = ("NameScope", "DeviceScope", "CurrentNameScope", "CurrentDeviceScope")

ALIASES: dict[str, str] = {}

MODULES: dict[str, dict[str, Any]] = {
    "caffe2.proto.caffe2_pb2": messages.PB2,
    "caffe2.python.core": public(core),
    "caffe2.python.scope": {name: getattr(core, name) for name in _SCOPES} | {"_NAMESCOPE_SEPARATOR": "/"},
    "caffe2.python.core caffe2.python.workspace": {"GlobalInit": always(True)},
    "caffe2.python.workspace": public(workspace)
    | dict.fromkeys(("NumCudaDevices", "NumGpuDevices"), gpu_count)
    | {"has_hip_support": False, "GpuDeviceType": messages.PB2["CUDA"]},
    "caffe2.python.model_helper": {"ModelHelper": core.ModelHelper},
    "caffe2.python.onnx.backend": public(onnx_backend),
    "caffe2.python.utils": {"MakeArgument": messages.MakeArgument},
    # The catalog has the operators of Caffe2's own libraries. It refuses any other when a net uses it.
    "caffe2.python.dyndep": {"InitOpsLibrary": ignoring},
}


def generated(module: str, name: str) -> Any:
    """Asking for the GPUs starts their driver, which a program that forks must not do at import."""
    is_asked = module == "caffe2.python.workspace" and name in ("has_gpu_support", "has_cuda_support")
    return gpu_count() > 0 if is_asked else None


def generated_names(module: str) -> list[str]:
    return []
