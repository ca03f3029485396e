"""onnxruntime's InferenceSession, for files that it refuses."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime

from opregistry.backends.onnx_file.writer import LARGEST_MESSAGE, write_onnx
from opregistry.backends.onnxruntime.session import translated
from opregistry.core import ort_library_path
from opregistry.errors import Error, UnsupportedError
from opregistry.execution.runner import examples_of
from opregistry.formats.mappings import Mappings
from opregistry.formats.onnx.file import open_file
from opregistry.formats.onnx.plan import Plan, make_plan
from opregistry.formats.onnx.to_legacy import to_legacy
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import ExampleNeeded, Lowered, lower, refuse_blockers
from opregistry.graph.serialization import to_proto
from opregistry.graph.target import Target
from opregistry.graph.variants import Variants
from opregistry.io.files import StrPath
from opregistry.passes.naming import name_sizes

_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_TARGET = Target("onnx")


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """Takes onnxruntime's arguments. A valid file is handed over as it is. Any other is repaired in memory.

    mappings: the operators that home-made nodes stand for, as in `load`.

    `repairs` lists what was changed. A failure raises an error that is both opregistry's and onnxruntime's.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        mappings: Mappings | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise Error(f"Give the model as a path or as bytes, not as {type(path_or_bytes).__name__}.")
        self.repairs: list[str] = []
        self._given_options = sess_options
        self._arguments = {"providers": providers, "provider_options": provider_options, **kwargs}
        # For a file that can be repaired only once its input sizes are known.
        self._by_input_sizes: Variants[onnxruntime.InferenceSession] | None = None
        self._folders: list[tempfile.TemporaryDirectory[str]] = []

        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        if source[4:8] == b"ORTM" if isinstance(source, bytes) else source.suffix == ".ort":
            self._start(path_or_bytes, sess_options)
            return
        plan = make_plan(open_file(source, _data_folder(sess_options)), mappings)
        self.repairs = plan.repairs
        try:
            if plan.repairs:
                self._start_repaired(plan, path_or_bytes)
            else:
                self._start(path_or_bytes, sess_options)
        except Error:
            # Unknown nodes were left to onnxruntime, as the options may bring a library that has them.
            if plan.unknown_nodes:
                refuse_blockers(needed_nodes(to_legacy(plan).graph), _TARGET)
            raise

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        try:
            if self._by_input_sizes is None:
                return super().run(output_names, input_feed, run_options)
            self._validate_input(list(input_feed))
            arrays = {each.name: np.asarray(input_feed[each.name]) for each in self.get_inputs()}
            return self._by_input_sizes.for_inputs(examples_of(arrays)).run(
                output_names, input_feed, run_options
            )
        except Error:
            raise
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise _also_ours(error, *error.args) from None

    def _start(self, model: StrPath | bytes, options: onnxruntime.SessionOptions | None) -> None:
        with _failing_clearly():
            super().__init__(model, options, **self._arguments)

    def _start_repaired(self, plan: Plan, untouched: StrPath | bytes) -> None:
        legacy = to_legacy(plan, keep_unknown=self._given_options is not None)
        refuse_blockers(needed_nodes(legacy.graph), _TARGET)
        try:
            lowered = lower(legacy, _TARGET, {})
        except ExampleNeeded:
            self._by_input_sizes = Variants(legacy, _TARGET, lambda each: self._session_for(legacy, each))
            self._start(_interface_only(plan, legacy), self._options(with_library=False))
        except UnsupportedError as refusal:
            # A lowering needs to know ranks, which may depend on the data. The library's kernels do not.
            if not plan.only_lacks_operators:
                raise
            try:
                self._start(untouched, self._options(with_library=True))
            except Error:
                raise refusal from None
        else:
            self._start(self._stored(legacy, lowered), self._options(bool(lowered.core_nodes)))

    def _session_for(self, legacy: LegacyGraph, lowered: Lowered) -> onnxruntime.InferenceSession:
        model, options = self._stored(legacy, lowered), self._options(bool(lowered.core_nodes))
        with _failing_clearly():
            return onnxruntime.InferenceSession(model, options, **self._arguments)

    def _options(self, with_library: bool) -> onnxruntime.SessionOptions | None:
        if not with_library:
            return self._given_options
        options = self._given_options or onnxruntime.SessionOptions()
        options.register_custom_ops_library(ort_library_path())
        return options

    def _stored(self, legacy: LegacyGraph, lowered: Lowered) -> bytes | Path:
        graph = lowered.model.graph
        name_sizes(graph, legacy.size_names)
        weights = [value.const_value for value in graph.initializers.values()]
        if sum(tensor.nbytes for tensor in weights if tensor is not None) < LARGEST_MESSAGE // 2:
            return to_proto(lowered.model).SerializeToString()
        self._folders.append(tempfile.TemporaryDirectory(prefix="opregistry-"))
        return write_onnx(lowered.model, Path(self._folders[-1].name, "model.onnx"))[0]


def _data_folder(options: onnxruntime.SessionOptions | None) -> Path | None:
    with suppress(RuntimeError):  # which says that there is no such entry
        return Path(options.get_session_config_entry(_DATA_FOLDER_KEY)) if options else None
    return None


def _interface_only(plan: Plan, legacy: LegacyGraph) -> bytes:
    """A model that describes the inputs and outputs. Running it, through an IO binding, fails by name."""
    source, make_node = plan.file.proto.graph, onnx.helper.make_node
    inputs = [info for info in source.input if info.name in legacy.input_names()]
    nodes = [
        make_node(
            "Constant", [], ["/reason"], value_string="this model depends on its input sizes: use run()"
        ),
        make_node(
            "Cast", ["/reason"], ["/failure"], "this model depends on its input sizes: use run()", to=1
        ),
        make_node("Cast", ["/failure"], ["/size"], to=onnx.TensorProto.INT64),
        make_node("NonZero", ["/size"], ["/found"]),
        make_node("Squeeze", ["/found"], ["/unknown"]),
    ]
    nodes += [
        make_node("Cast", ["/unknown"], [info.name], to=info.type.tensor_type.elem_type or 1)
        for info in source.output
        if info.name not in legacy.input_names()
    ]
    graph = onnx.helper.make_graph(nodes, source.name or "model", inputs, source.output)
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _also_ours(error: Exception, *arguments: Any) -> Exception:
    """An error that code written for onnxruntime catches, and code written for opregistry too."""
    base = ValueError if isinstance(error, UnicodeError) else type(error)
    kind = type(type(error).__name__, (Error, base), {"__module__": __name__})
    return cast(Exception, kind(*arguments))


@contextmanager
def _failing_clearly() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _also_ours(error, str(translated(error))) from None
