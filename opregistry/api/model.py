"""A legacy model: load it, run it, port it. What `run` does not need is imported where it is used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from opregistry.backends.onnxruntime.session import Provider
from opregistry.execution.engine import Engine
from opregistry.execution.feeds import checked_arrays, explaining
from opregistry.execution.runner import Settings, examples_of, require_torch
from opregistry.formats import reading
from opregistry.formats.mappings import Mappings
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, lower
from opregistry.graph.serialization import to_proto
from opregistry.graph.target import Precision, Target
from opregistry.io.files import StrPath

if TYPE_CHECKING:
    import torch

    from opregistry.api.benchmark import Timing
    from opregistry.api.inputs import Feeds, InputReader
    from opregistry.api.inspection import Inspection
    from opregistry.api.porting import FilePrecision, Shapes
    from opregistry.api.saving import Port
    from opregistry.api.verification import Verification
    from opregistry.images.options import Numbers

Inputs = Mapping[str, Any]


class Model:
    """`native` is True for core kernels wherever they apply, False for none, None for the faster choice."""

    def __init__(self, source: LegacyGraph) -> None:
        self._source = source
        self._engines: dict[tuple[bool | None, str], Engine] = {}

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
        """The outputs, in the order of `output_names`, in float32 with no TF32. Threads may share a model.

        device: "cpu", or a device of PyTorch's. Without PyTorch, "cuda" takes onnxruntime's CUDA provider.
        """
        return self._engine(native, device)._run(feeds)

    def compile(
        self,
        example_inputs: Inputs,
        *,
        device: str = "cpu",
        precision: Precision = "float32",
        threads: int | None = None,
        providers: Sequence[Provider] | None = None,
        native: bool | None = None,
    ) -> Engine:
        """The fastest way to run inputs like the example, which can take a minute to find on a GPU.

        precision: on a GPU, "tf32" and "float16" trade digits in convolutions and products for speed.
        threads: for the CPU. The default is one for each core.
        providers: runs the model in onnxruntime, on these, each a name or a name and its options.
        """
        listed = [providers] if isinstance(providers, str) else providers or ()
        engine = Engine(self._source, native, Settings(str(device), precision, threads, listed))
        engine._tune(example_inputs)
        return engine

    def bench(
        self,
        example_inputs: Inputs | None = None,
        *,
        shapes: Shapes | None = None,
        device: str = "cpu",
        threads: int | None = None,
        seconds: float = 1,
    ) -> list[Timing]:
        """Times `run` and `compile`, each for about `seconds`. Inputs that are not given are random."""
        from opregistry.api.benchmark import benchmark

        settings = Settings(device, threads=threads)
        return list(benchmark(self._source, self._arrays(example_inputs), shapes or {}, settings, seconds))

    def core_nodes(self, feeds: Inputs, *, native: bool | None = None, device: str = "cpu") -> list[str]:
        """The operator of each node that `run` would give to a core kernel."""
        return self._engine(native, device)._core_nodes(feeds)

    def input_reader(
        self,
        *,
        size: int | Sequence[int] | None = None,
        channels: str | None = None,
        mean: Numbers = None,
        scale: Numbers = None,
    ) -> InputReader:
        """Reads inputs from arrays and images, as in `model.run(model.input_reader().read("cat.jpg"))`.

        A pixel from 0 to 255 becomes `(pixel - mean) * scale`. With no argument, the pre-processing file
        beside a Paddle model decides.

        size: a height and a width. The default is the size that the model declares, or the image's own.
        channels: "rgb", "bgr", "gray", "rgba" or "bgra". The default is bgr for Caffe2, and otherwise rgb.
        """
        from opregistry.api.inputs import InputReader
        from opregistry.images.options import checked_options

        return InputReader(self._source, checked_options(size, channels, mean, scale))

    def class_names(self, file: StrPath | None = None) -> list[str]:
        """From `file`, one a line, or else from the synset.txt or Paddle configuration beside the graph."""
        from opregistry.images.classes import class_names

        return class_names(self._source, None if file is None else Path(file))

    def draw(
        self,
        feeds: Feeds,
        path: StrPath,
        outputs: Sequence[np.ndarray] | None = None,
        *,
        class_names: Sequence[str] = (),
        threshold: float = 0.5,
        native: bool | None = None,
        device: str = "cpu",
    ) -> str:
        """Writes the image that `feeds` was read from, with its boxes, masks or classes. Says what it drew.

        outputs: what `run` gave for `feeds`, which saves running it again.
        threshold: the lowest score of a box that is drawn.
        """
        from opregistry.api.inputs import draw_results

        run = partial(self.run, native=native, device=device)
        return draw_results(feeds, Path(path), outputs, run, class_names, threshold)

    def inspect(self, example_inputs: Inputs | None = None, *, shapes: Shapes | None = None) -> Inspection:
        """The inputs, outputs and operators, and every blocker at once. The arguments are `to_onnx`'s."""
        from opregistry.api.inspection import inspect

        return inspect(self._source, self._examples(example_inputs), shapes or {})

    def verify(
        self,
        recording: StrPath | Mapping[str, np.ndarray],
        *,
        rtol: float = 1e-3,
        atol: float | None = None,
        native: bool | None = None,
        device: str = "cpu",
    ) -> Verification:
        """Compares the outputs, and any inner tensors, with those that the old framework gave.

        recording: the .npz that the script of `opregistry recorder` writes, or its arrays.
        atol: the default is scaled to each tensor.
        """
        from opregistry.api.comparison import Tolerance
        from opregistry.api.verification import verify

        def run(source: LegacyGraph, feeds: Inputs) -> list[np.ndarray]:
            return Model(source).run(feeds, native=native, device=device)

        return verify(self._source, recording, Tolerance(rtol, atol), run)

    def to_onnx(
        self,
        example_inputs: Inputs | None = None,
        native: bool = False,
        *,
        opset: int | None = None,
        shapes: Shapes | None = None,
        precision: FilePrecision = "float32",
        calibration: Iterable[Inputs] | None = None,
        static: bool = False,
    ) -> onnx.ModelProto:
        """Standard ONNX. With `native`, core operators stay as nodes that need `ort_library_path()`.

        example_inputs: lend their dtypes and ranks. Their sizes stay free.
        opset: 11 or later. The default is 17, or an ONNX file's own.
        shapes: for an input, a number for each size to fix and a name for each to leave free.
        precision: "float16" or "int8" for the layers. The inputs and outputs keep their types.
        calibration: for int8, feeds like those that the model will get.
        static: fixes every size, from the example. Results are padded at the end, and their counts follow.
        """
        from opregistry.api.porting import Form, port

        form = Form(bool(native), opset, shapes or {}, precision, calibration, bool(static))
        if self._source.original and form.keeps_a_valid_file:
            return self._source.original.whole_proto()
        return to_proto(port(self._source, self._arrays(example_inputs), form).model)

    def to_torch(
        self,
        example_inputs: Inputs | None = None,
        native: bool | None = None,
        losses: bool = False,
        *,
        nested: bool = False,
    ) -> torch.nn.Module:
        """A trainable module that takes the inputs in order.

        losses: keeps loss heads, and adds their labels to the inputs.
        nested: repeated blocks become classes, in stages. It loads the flat module's state dict too.
        """
        from opregistry.formats.paddle.layer_names import layer_names

        require_torch("to_torch")
        from opregistry.backends.torch.module import to_module

        examples = self._examples(example_inputs)
        with explaining(self._source, examples):
            lowered = lower(self._source, Target("torch", native, losses, ported=native is False), examples)
        return to_module(lowered, nested, layer_names(self._source) if nested else None)

    def save(
        self,
        path: StrPath,
        example_inputs: Inputs | None = None,
        native: bool = False,
        *,
        opset: int | None = None,
        shapes: Shapes | None = None,
        precision: FilePrecision = "float32",
        calibration: Iterable[Inputs] | None = None,
        static: bool = False,
    ) -> Port:
        """Writes what `to_onnx` gives. Past 2 GB, the weights go beside it, to `<path>.data`."""
        from opregistry.api.porting import Form, port
        from opregistry.api.saving import save_onnx

        form = Form(bool(native), opset, shapes or {}, precision, calibration, bool(static))
        return save_onnx(self._source, port(self._source, self._arrays(example_inputs), form), Path(path))

    def save_torch(
        self,
        folder: StrPath,
        example_inputs: Inputs | None = None,
        native: bool = False,
        losses: bool = False,
        *,
        shapes: Shapes | None = None,
        overwrite: bool = False,
        nested: bool = False,
    ) -> Port:
        """Writes `model.py` and `weights.safetensors`, which need opregistry only with `native`.

        overwrite: replaces those two even if someone else wrote them, or they have changed since.
        """
        from opregistry.api.saving import save_torch

        target, arrays = Target("torch", bool(native), losses, ported=True), self._arrays(example_inputs)
        return save_torch(self._source, Path(folder), arrays, target, shapes or {}, overwrite, nested)

    def __repr__(self) -> str:
        return f"<model {self._source.graph.name}: {self.input_names} -> {self.output_names}>"

    def __getstate__(self) -> bytes:
        """The graph and its weights, for another process of the same installation. It compiles anew."""
        from opregistry.graph import pickling

        return pickling.dumps(self._source)

    def __setstate__(self, state: bytes) -> None:
        from opregistry.graph import pickling

        self._source, self._engines = pickling.loads(state), {}

    def _engine(self, native: bool | None, device: str) -> Engine:
        key = native, str(device)
        return self._engines.get(key) or self._engines.setdefault(
            key, Engine(self._source, native, Settings(key[1]))
        )

    def _arrays(self, given: Inputs | None) -> dict[str, np.ndarray]:
        return checked_arrays(self._source, {} if given is None else given, complete=False)

    def _examples(self, given: Inputs | None) -> Examples:
        return examples_of(self._arrays(given))


def load(
    path: StrPath | bytes,
    weights: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    mappings: Mappings | None = None,
    era: str | None = None,
    weights_optional: bool = False,
) -> Model:
    """Reads a graph file, the folder or archive that holds one, or the bytes of an ONNX file.

    weights: a file or named arrays, where they do not lie beside the graph.
    outputs: the tensors to give in place of the graph's own outputs.
    mappings: for an ONNX file, the operator that each home-made node type stands for.
    era: for a Paddle file that does not tell, the release that wrote it, such as "2.3" or "3.0b".
    weights_optional: reads a graph whose weights are missing, which then serves only for `inspect`.
    """
    stored = weights if weights is None or isinstance(weights, Mapping) else Path(weights)
    wanted = [outputs] if isinstance(outputs, str) else outputs
    source = bytes(path) if isinstance(path, bytes | bytearray | memoryview) else Path(path)
    return Model(reading.read(source, Request(stored, wanted, weights_optional, mappings, era=era)))


def load_weights(path: StrPath) -> dict[str, np.ndarray]:
    """The arrays of a weights file, by name. It needs no graph."""
    return reading.read_weights(Path(path))
