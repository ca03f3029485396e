"""A legacy model: load it, run it, port it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from opregistry.api.porting import Ported, Shapes, port
from opregistry.backends.onnx_file.writer import write_onnx
from opregistry.execution.feeds import checked_arrays, checked_examples, explaining
from opregistry.execution.runner import ArrayRunner, examples_of, require_torch
from opregistry.formats import reading
from opregistry.formats.mappings import Mappings
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, lower
from opregistry.graph.serialization import to_proto
from opregistry.graph.target import Target
from opregistry.io.files import StrPath

if TYPE_CHECKING:
    import torch

Inputs = Mapping[str, Any]


class Model:
    """`native` is True for core kernels wherever they apply, False for none, None for the faster choice."""

    def __init__(self, source: LegacyGraph) -> None:
        self._source = source
        self._runners: dict[tuple[bool | None, str], ArrayRunner] = {}

    @property
    def input_names(self) -> list[str]:
        return self._source.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._source.output_names

    @property
    def notes(self) -> list[str]:
        """What is worth knowing about how the files were read."""
        return list(self._source.notes)

    @property
    def repairs(self) -> list[str]:
        """What was wrong with an ONNX file, and was changed."""
        return list(self._source.repairs)

    @property
    def files(self) -> list[Path]:
        """Every file that was read, the graph's first."""
        return list(self._source.files)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The stored arrays, under their legacy names."""
        stored = self._source.graph.initializers.items()
        return {name: value.const_value.numpy() for name, value in stored if value.const_value is not None}

    def run(self, feeds: Inputs, *, native: bool | None = None, device: str = "cpu") -> list[np.ndarray]:
        """The outputs, in the order of `output_names`. A device other than the CPU needs PyTorch."""
        arrays = checked_arrays(self._source, feeds, complete=True)
        with explaining(self._source, examples_of(arrays)):
            return self._runner(native, device)(arrays)

    def core_nodes(self, feeds: Inputs, *, native: bool | None = None, device: str = "cpu") -> list[str]:
        """The operator of each node that `run` would give to a core kernel."""
        arrays = checked_arrays(self._source, feeds, complete=True)
        with explaining(self._source, examples_of(arrays)):
            compiled = self._runner(native, device).compiled(arrays)
        return [node.op_type for node in compiled.lowered.core_nodes]

    def to_onnx(
        self,
        example_inputs: Inputs | None = None,
        native: bool = False,
        *,
        opset: int | None = None,
        shapes: Shapes | None = None,
    ) -> onnx.ModelProto:
        """Standard ONNX. With `native`, core operators stay as nodes that need `ort_library_path()`.

        example_inputs: lend their dtypes and ranks. Their sizes stay free.
        opset: 11 or later. The default is 17, or an ONNX file's own.
        shapes: for an input, a number for each size to fix and a name for each to leave free.
        """
        if self._source.original and opset is None and not shapes:
            return self._source.original.whole_proto()
        return to_proto(self._port(example_inputs, native, opset, shapes).model)

    def to_torch(
        self, example_inputs: Inputs | None = None, native: bool | None = None, losses: bool = False
    ) -> torch.nn.Module:
        """A trainable module that takes the inputs in order. `losses` keeps loss heads, and adds labels."""
        require_torch("to_torch")
        from opregistry.backends.torch.module import to_module

        examples = self._examples(example_inputs)
        with explaining(self._source, examples):
            lowered = lower(self._source, Target("torch", native, losses), examples)
        return to_module(lowered)

    def save(
        self,
        path: StrPath,
        example_inputs: Inputs | None = None,
        native: bool = False,
        *,
        opset: int | None = None,
        shapes: Shapes | None = None,
    ) -> None:
        """Writes what `to_onnx` gives. Past 2 GB, the weights go beside it, to `<path>.data`."""
        write_onnx(self._port(example_inputs, native, opset, shapes).model, Path(path), self._source.files)

    def __repr__(self) -> str:
        return f"<model {self._source.graph.name}: {self.input_names} -> {self.output_names}>"

    def _runner(self, native: bool | None, device: str) -> ArrayRunner:
        if (native, device) not in self._runners:
            self._runners[native, device] = ArrayRunner(self._source, native, device)
        return self._runners[native, device]

    def _examples(self, given: Inputs | None) -> Examples:
        return checked_examples(self._source, {} if given is None else given)

    def _port(self, given: Inputs | None, native: bool, opset: int | None, shapes: Shapes | None) -> Ported:
        return port(self._source, self._examples(given), bool(native), opset, shapes or {})


def load(
    path: StrPath,
    weights: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    mappings: Mappings | None = None,
) -> Model:
    """Reads a graph file, or the folder that holds one.

    weights: a file or named arrays, where they do not lie beside the graph.
    outputs: the tensors to give in place of the graph's own outputs.
    mappings: for an ONNX file, the operator that each home-made node type stands for.
    """
    stored = weights if weights is None or isinstance(weights, Mapping) else Path(weights)
    wanted = [outputs] if isinstance(outputs, str) else outputs
    return Model(reading.read(Path(path), Request(stored, wanted, mappings=mappings)))


def load_weights(path: StrPath) -> dict[str, np.ndarray]:
    """The arrays of a weights file, by name. It needs no graph."""
    return reading.read_weights(Path(path))
