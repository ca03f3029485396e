"""Calls onnxruntime's quantiser, and runs a graph as it is."""

from __future__ import annotations

import importlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.backends.onnxruntime.failures import translated
from opregistry.io import onnxruntime_package

Arrays = Mapping[str, np.ndarray]


def quantize(
    proto: onnx.ModelProto, samples: Sequence[Arrays], nodes: list[str], symmetric: bool
) -> ir.Model:
    """QDQ nodes around the named ones. `symmetric` is for TensorRT, whose zero points must be 0."""
    onnxruntime_package.onnxruntime()
    quantization = importlib.import_module("onnxruntime.quantization")
    waiting = iter(samples)
    with tempfile.TemporaryDirectory() as folder, _quietly():
        source, target = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        # The mark says that batch norm is folded. Without it, the quantiser logs advice to fold it.
        marked = onnx.ModelProto()
        marked.CopyFrom(proto)
        quantization.quant_utils.add_pre_process_metadata(marked)
        onnx.save(marked, source)
        quantization.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(waiting, None)),
            op_types_to_quantize=sorted({node.op_type for node in proto.graph.node if node.name in nodes}),
            nodes_to_quantize=nodes,
            per_channel=True,
            # Without VNNI, x86 adds pairs of products in 16 bits, which full-range weights overflow.
            reduce_range=True,
            extra_options={"ActivationSymmetric": symmetric},
        )
        result = onnx.load(target)
    result.producer_name, result.producer_version = proto.producer_name, proto.producer_version
    onnx.helper.set_model_props(result, {each.key: each.value for each in proto.metadata_props})
    return ir.from_proto(result)


@contextmanager
def _quietly() -> Iterator[None]:
    """It warns through the root logger of each bias that it clips. The check of the port tells the effect."""

    def is_not_its_own(record: logging.LogRecord) -> bool:
        return "quantization" not in Path(record.pathname).parts

    logging.root.addFilter(is_not_its_own)
    try:
        yield
    finally:
        logging.root.removeFilter(is_not_its_own)


def runner(proto: onnx.ModelProto) -> Callable[[Arrays], list[np.ndarray]]:
    """With no optimisation, so that every node computes what ONNX says."""
    onnxruntime = onnxruntime_package.onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no narrower base
        raise translated(error) from None

    def run(feeds: Arrays) -> Any:
        try:
            return session.run(None, feeds)
        except Exception as error:
            raise translated(error) from None

    return run
