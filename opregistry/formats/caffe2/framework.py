"""How Caffe2 spells attributes."""

from __future__ import annotations

from opregistry.graph import Framework

# The model helpers put these on operators of every kind. They choose an engine or a workspace.
# `order` is among them, and an operator that reads it declares it.
_HINTS = frozenset(
    {"use_cudnn", "cudnn_exhaustive_search", "exhaustive_search", "ws_nbytes_limit", "deterministic"}
    | {"cudnn_state", "shared_buffer", "enable_tensor_core", "float16_compute", "engine", "init_params"}
    | {"force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad", "algo", "net_pos"}
    | {"convolution_transform_strategy", "use_gpu_engine", "order"}
)

caffe2 = Framework("caffe2", _HINTS.__contains__)
