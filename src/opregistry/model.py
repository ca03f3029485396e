"""A legacy model: load it, run it, port it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from opregistry import formats
from opregistry.backends.onnxruntime.export import to_proto
from opregistry.core.arrays import dense
from opregistry.errors import Error
from opregistry.files import StrPath, replacing
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, lower
from opregistry.graph.tape import Target
from opregistry.runner import ArrayRunner, examples_of, require_torch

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
        return self._runner(native, device)(self._arrays(feeds, complete=True))

    def core_nodes(self, feeds: Inputs, *, native: bool | None = None, device: str = "cpu") -> list[str]:
        """The operator of each node that `run` would give to a core kernel."""
        compiled = self._runner(native, device).compiled(self._arrays(feeds, complete=True))
        return [node.op_type for node in compiled.lowered.core_nodes]

    def to_onnx(self, example_inputs: Inputs | None = None, native: bool = False) -> onnx.ModelProto:
        """Standard ONNX. With `native`, core operators stay as nodes that need `ort_library_path()`."""
        return to_proto(lower(self._source, Target("onnx", native), self._examples(example_inputs)).model)

    def to_torch(
        self, example_inputs: Inputs | None = None, native: bool | None = None, losses: bool = False
    ) -> torch.nn.Module:
        """A trainable module that takes the inputs in order. `losses` keeps loss heads, and adds labels."""
        require_torch("to_torch")
        from opregistry.backends.torch.module import to_module

        return to_module(lower(self._source, Target("torch", native, losses), self._examples(example_inputs)))

    def save(self, path: StrPath, example_inputs: Inputs | None = None, native: bool = False) -> None:
        """Writes what `to_onnx` gives."""
        proto = self.to_onnx(example_inputs, native)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(proto.SerializeToString())

    def __repr__(self) -> str:
        return f"<model {self._source.graph.name}: {self.input_names} -> {self.output_names}>"

    def _runner(self, native: bool | None, device: str) -> ArrayRunner:
        if (native, device) not in self._runners:
            self._runners[native, device] = ArrayRunner(self._source, native, device)
        return self._runners[native, device]

    def _examples(self, given: Inputs | None) -> Examples:
        return examples_of(self._arrays(given or {}, complete=False))

    def _arrays(self, given: Inputs, complete: bool) -> dict[str, np.ndarray]:
        names = self.input_names
        if not isinstance(given, Mapping):
            raise Error(f"Give the inputs as a dict, with the keys {names}.")
        if unknown := [name for name in given if name not in self._source.input_names(losses=True)]:
            raise Error(f"The model has no input {unknown[0]!r}. Its inputs are {names}.")
        if complete and (missing := [name for name in names if name not in given]):
            raise Error(f"The input {missing[0]!r} is missing. The model's inputs are {names}.")
        wanted = names if complete else list(given)
        return {name: dense(_on_host(given[name]), f"The input {name!r}") for name in wanted}


def _on_host(value: Any) -> Any:
    return value.detach().cpu() if hasattr(value, "detach") else value


def load(
    path: StrPath,
    weights: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    outputs: Sequence[str] | None = None,
) -> Model:
    """Reads a graph file, or the folder that holds one.

    weights: a file or named arrays, where they do not lie beside the graph.
    outputs: the tensors to give in place of the graph's own outputs.
    """
    stored = weights if weights is None or isinstance(weights, Mapping) else Path(weights)
    wanted = [outputs] if isinstance(outputs, str) else outputs
    return Model(formats.read(Path(path), formats.Request(stored, wanted)))


def load_weights(path: StrPath) -> dict[str, np.ndarray]:
    """The arrays of a weights file, by name. It needs no graph."""
    return formats.read_weights(Path(path))
