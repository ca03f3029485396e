"""onnxruntime's InferenceSession, for files that it refuses."""

from __future__ import annotations

import copy
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.backends.onnx_file.writer import LARGEST_MESSAGE, write_onnx
from opregistry.backends.onnxruntime import empty_sequences
from opregistry.backends.onnxruntime.failures import also_ours, translated
from opregistry.core import ort_library_path
from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.formats.mappings import Mappings
from opregistry.formats.onnx.file import OnnxFile, open_file
from opregistry.formats.onnx.plan import Plan, make_plan
from opregistry.formats.onnx.to_legacy import to_legacy
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import ExampleNeeded, Examples, Lowered, lower, refuse_blockers
from opregistry.graph.serialization import to_proto
from opregistry.graph.target import Target
from opregistry.graph.variants import Variants
from opregistry.io import onnxruntime_package
from opregistry.io.files import StrPath
from opregistry.passes import pipelines
from opregistry.passes.kernel_types import type_named
from opregistry.passes.naming import name_sizes

if TYPE_CHECKING:
    import onnxruntime
else:
    onnxruntime = onnxruntime_package.onnxruntime()

_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_TARGET = Target("onnx")


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """Takes onnxruntime's arguments. A valid file is handed over as it is. Any other is repaired in memory.

    mappings: the operators that home-made nodes stand for, as in `load`.

    `repairs` lists what was changed, and `notes` what the file could not tell.
    A failure raises an error that is both opregistry's and onnxruntime's.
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
        self.notes: list[str] = []
        self._given_options = sess_options
        self._arguments = {"providers": providers, "provider_options": provider_options, **kwargs}
        # For a file that can be repaired only once its input sizes are known.
        self._by_input_sizes: Variants[onnxruntime.InferenceSession] | None = None
        self._folders: list[tempfile.TemporaryDirectory[str]] = []

        # Weights that the options supply, and that no file holds.
        self._supplied: list[onnx.TensorProto] = []
        self._latest: onnxruntime.InferenceSession | None = None

        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        if _is_for_onnxruntime_alone(source, sess_options):
            self._start(path_or_bytes, sess_options)
            return
        if isinstance(source, Path) and not source.exists():
            missing = onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile
            raise also_ours(FileError, missing, (f"Cannot read {source}: No such file or directory.",))
        folder = _entry(sess_options, _DATA_FOLDER_KEY)
        file = open_file(source)
        file.folder = Path(folder) if folder else file.folder
        if sess_options is not None:
            self._supplied = _as_inputs(file)
        plan = make_plan(file, mappings)
        self.repairs, self.notes = plan.repairs, plan.notes
        try:
            if plan.only_lacks_operators or plan.runs_as_it_is:
                path_or_bytes = self._with_checks(file) or path_or_bytes
            if not plan.runs_as_it_is:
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
        return self._call("run", output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        return self._call("run_with_ort_values", output_names, input_dict_ort_values, run_options)

    def run_async(
        self, output_names: Any, input_feed: Any, callback: Any, user_data: Any, run_options: Any = None
    ) -> Any:
        return self._call("run_async", output_names, input_feed, callback, user_data, run_options)

    def end_profiling(self) -> Any:
        return self._latest.end_profiling() if self._latest else super().end_profiling()

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        with _failing_clearly():
            super().set_providers(providers, provider_options)
        self._arguments |= {"providers": providers, "provider_options": provider_options}
        if self._by_input_sizes is not None:
            self._by_input_sizes.forget()

    def _call(self, method: str, output_names: Any, feeds: Mapping[str, Any], *rest: Any) -> Any:
        try:
            if self._by_input_sizes is None:
                return getattr(super(), method)(output_names, feeds, *rest)
            self._validate_input(list(feeds))
            session = self._latest = self._by_input_sizes.for_inputs(self._examples(feeds))
            return getattr(session, method)(output_names, feeds, *rest)
        except Error:
            raise
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise also_ours(Error, type(error), error.args) from None

    def _examples(self, feeds: Mapping[str, Any]) -> Examples:
        """onnxruntime converts a list to the declared type, and refuses an array of another."""
        examples = {}
        for each in self.get_inputs():
            value = feeds[each.name]
            shape = value.shape() if isinstance(value, onnxruntime.OrtValue) else np.shape(value)
            examples[each.name] = type_named(each.type), shape
        return examples

    def _start(self, model: StrPath | bytes, options: onnxruntime.SessionOptions | None) -> None:
        with _failing_clearly():
            super().__init__(model, options, **self._arguments)

    def _with_checks(self, file: OnnxFile) -> bytes | None:
        """None if the file needs none, or cannot be put into one message."""
        if self._supplied or not empty_sequences.needs_checks(file.proto):
            return None
        external = sum(4 * math.prod(tensor.dims) for tensor in file.external_tensors())
        if external + file.proto.ByteSize() > LARGEST_MESSAGE // 2 or (external and file.folder is None):
            return None
        return _checked(file.whole_proto())

    def _start_repaired(self, plan: Plan, untouched: StrPath | bytes) -> None:
        legacy = to_legacy(plan, keep_unknown=self._given_options is not None)
        refuse_blockers(needed_nodes(legacy.graph), _TARGET)
        try:
            lowered = lower(legacy, _TARGET, {})
        except ExampleNeeded:
            # The caller's options are for the real sessions, and may ask for a profile or an optimised file.
            quiet = onnxruntime.SessionOptions()
            quiet.log_severity_level = 4
            self._by_input_sizes = Variants(legacy, _TARGET, partial(self._session_for, legacy))
            self._start(_interface_only(plan, legacy, self._supplied), quiet)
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
        pipelines.for_any_provider(lowered)
        for tensor in self._supplied:
            [value] = [each for each in graph.inputs if each.name == tensor.name]
            graph.inputs.remove(value)
            value.const_value = ir.serde.deserialize_tensor(tensor)
            graph.register_initializer(value)
        name_sizes(graph, legacy.size_names)
        weights = [value.const_value for value in graph.initializers.values()]
        if (
            self._supplied
            or sum(tensor.nbytes for tensor in weights if tensor is not None) < LARGEST_MESSAGE // 2
        ):
            return _checked(to_proto(lowered.model))
        # Windows removes no file that onnxruntime still has mapped.
        self._folders.append(tempfile.TemporaryDirectory(prefix="opregistry-", ignore_cleanup_errors=True))
        return write_onnx(lowered.model, Path(self._folders[-1].name, "model.onnx"))[0]


def _checked(model: onnx.ModelProto) -> bytes:
    empty_sequences.add_checks(model)
    return bytes(model.SerializeToString())


def _entry(options: onnxruntime.SessionOptions | None, key: str) -> str:
    with suppress(RuntimeError):  # which says that there is no such entry
        return str(options.get_session_config_entry(key)) if options else ""
    return ""


def _is_for_onnxruntime_alone(source: Path | bytes, options: onnxruntime.SessionOptions | None) -> bool:
    """Whether the model is in onnxruntime's own format."""
    if chosen := _entry(options, "session.load_model_format"):
        return chosen == "ORT"
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.suffix == ".ort"


def _as_inputs(file: OnnxFile) -> list[onnx.TensorProto]:
    """Makes inputs of the weights whose file is missing, since Python cannot read what the options hold."""
    graph, absent = file.proto.graph, []
    for tensor in list(graph.initializer):
        if tensor.data_location == tensor.EXTERNAL and not (file.folder and file.locate(tensor).is_file()):
            absent.append(copy.copy(tensor))
            if all(info.name != tensor.name for info in graph.input):
                graph.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
            graph.initializer.remove(tensor)
    return absent


def _interface_only(plan: Plan, legacy: LegacyGraph, supplied: list[onnx.TensorProto]) -> bytes:
    """A model that describes the inputs and outputs. Running it, through an IO binding, fails by name."""
    source, make_node = plan.file.proto.graph, onnx.helper.make_node
    fed = set(legacy.input_names()) - {tensor.name for tensor in supplied}
    inputs = [info for info in source.input if info.name in fed]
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
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    for field in ("producer_name", "domain", "model_version", "doc_string"):
        setattr(model, field, getattr(plan.file.proto, field))
    model.metadata_props.extend(plan.file.proto.metadata_props)
    return model.SerializeToString()


@contextmanager
def _failing_clearly() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise also_ours(Error, type(error), (str(translated(error)),)) from None
