"""`paddle.inference.Config`, which was `AnalysisConfig`."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Any

import opregistry
from opregistry.compat.paddle.executor import graph_of_prefix
from opregistry.compat.paddle.program import Program
from opregistry.compat.refusals import FrameworkError, ignoring, no_attribute
from opregistry.compat.running import Settings, call

# These chose among Paddle's own passes, kernels and logs. The CPU computes in float32, whatever they ask.
_TUNING = frozenset(
    """collect_shape_range_info delete_pass disable_mkldnn_fc_passes disable_onednn_fc_passes enable_cinn
    enable_cudnn enable_custom_passes enable_gpu_multi_stream enable_memory_optim enable_mkldnn_bfloat16
    enable_mkldnn_int8 enable_new_executor enable_new_ir enable_onednn_bfloat16 enable_onednn_int8
    enable_ort_optimization enable_profile enable_save_optim_model enable_tensorrt_dla
    enable_tensorrt_explicit_quantization enable_tensorrt_inspector enable_tensorrt_memory_optim
    enable_tensorrt_oss enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape
    exp_disable_mixed_precision_ops exp_disable_tensorrt_ops exp_enable_mixed_precision_ops
    exp_enable_use_cutlass set_bfloat16_op set_mkldnn_cache_capacity set_mkldnn_op
    set_onednn_cache_capacity set_onednn_op set_optim_cache_dir set_optimization_level
    set_tensorrt_optimization_level set_trt_dynamic_shape_info switch_ir_debug use_optimized_model""".split()  # noqa: SIM905
)
# Switches that are only remembered: the method that reads each, and the value that it sets by default.
_SWITCHES = {
    "switch_ir_optim": ("ir_optim", True),
    "switch_use_feed_fetch_ops": ("use_feed_fetch_ops_enabled", True),
    "switch_specify_input_names": ("specify_input_name", True),
    "disable_glog_info": ("glog_info_disabled", True),
} | {
    f"{verb}_{library}": (f"{library}_enabled", verb == "enable")
    for verb in ("enable", "disable")
    for library in ("mkldnn", "onednn", "onnxruntime")
}


class PrecisionType(enum.Enum):
    Float32, Int8, Half, Bfloat16 = range(4)


class _Passes:
    append_pass = delete_pass = insert_pass = set_passes = turn_on_debug = ignoring


class Config:
    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *model: Any) -> None:
        self._folder = self._graph = self._weights = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._threads: int | None = None
        self._precision, self._uses_tensorrt = PrecisionType.Float32, False
        self._switches = {name: False for name, _ in _SWITCHES.values()}
        self._switches |= {"ir_optim": True, "use_feed_fetch_ops_enabled": True}
        if model and isinstance(model[0], Config):
            vars(self).update(vars(model[0]), _switches=dict(model[0]._switches))
        elif model:
            self.set_model(*model)

    def set_model(self, first: str, second: str | None = None) -> None:
        """A folder, a graph and its weights, or a folder and a prefix."""
        if second is None:
            self._folder = str(first)
        elif Path(first).is_dir():
            self._graph, self._weights = str(graph_of_prefix(Path(first, second))), ""
        else:
            self._graph, self._weights = str(first), str(second)

    def set_prog_file(self, path: str) -> None:
        self._graph = str(path)

    def set_params_file(self, path: str) -> None:
        self._weights = str(path)

    def set_model_buffer(self, prog: bytes, prog_size: int, params: bytes, params_size: int) -> None:
        self._buffers = bytes(prog[:prog_size]), bytes(params[:params_size])

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: PrecisionType = Float32
    ) -> None:
        self._gpu, self._precision = device_id, precision_mode

    def disable_gpu(self) -> None:
        self._gpu = None

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 0,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = Float32,
        *more: Any,
        **tuning: Any,
    ) -> None:
        self._uses_tensorrt, self._precision = self._gpu is not None, precision_mode

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        self._threads = max(count, 1)

    def pass_builder(self) -> _Passes:
        return _Passes()

    def summary(self) -> str:
        return f"{self._graph or self._folder}, served by opregistry with {self.settings()}"

    def settings(self) -> Settings:
        is_half = self._gpu is not None and self._precision is PrecisionType.Half
        return Settings(self._gpu, "float16" if is_half else "float32", self._threads)

    def load(self) -> Program:
        if self._buffers is not None:
            return Program(call(opregistry.loads, *self._buffers, format="paddle"), self._buffers[0])
        if self._graph:
            return Program.load(Path(self._graph), Path(self._weights) if self._weights else None)
        if not self._folder:
            raise FrameworkError("The Config names no model. Call set_model.")
        graph = Path(self._folder, "__model__")
        return Program.load(graph if graph.is_file() else Path(self._folder))

    def __getattr__(self, name: str) -> Any:
        if name in _TUNING:
            return ignoring
        if name in _SWITCHES:
            reader, default = _SWITCHES[name]
            return lambda x=default: self._switches.update({reader: bool(x)})
        if name.startswith("_") or name not in (readings := self._readings()):
            raise no_attribute(
                "paddle.inference.Config", name, "Models run on the CPU or with enable_use_gpu."
            )
        return lambda: readings[name]

    def _readings(self) -> dict[str, Any]:
        return self._switches | {
            "model_dir": self._folder,
            "prog_file": self._graph,
            "params_file": self._weights,
            "model_from_memory": self._buffers is not None,
            "use_gpu": self._gpu is not None,
            "use_xpu": False,
            "gpu_device_id": self._gpu or 0,
            "cpu_math_library_num_threads": self._threads or 1,
            "tensorrt_engine_enabled": self._uses_tensorrt,
            "tensorrt_precision_mode": self._precision,
        }
