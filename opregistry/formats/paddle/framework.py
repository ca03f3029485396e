"""Lets one function serve an operator's PIR and ProgramDesc spellings.

    @op("sum", "reduce_sum dim=axis keep_dim=keepdim", onnx="ReduceSum", torch="torch.sum")
    def sum_(g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False) -> Value: ...

A spelling is a name, then `legacy=parameter` pairs, and perhaps `-> Slot Slot` if the function's results are
not in the order of the legacy outputs. Commas separate several spellings.

Each legacy input goes to the parameter that a pair names, or else to the one of its own name, whatever the
case and underscores and less a `Tensor` or `TensorList` ending. Failing that, the first input goes to the
first parameter. An input that goes to a keyword parameter replaces that attribute (see operands.py); of
several, the last pair wins. One that goes nowhere is refused when it is given. A list of tensors is a
`list[Value]`, in the results too.

A function that has the keyword `behaviour` gets that of the release which the attribute `era` names (see
releases.py). Results take the LoD of the first input if they have as many rows, and a 0-d result becomes [1]
in the releases that had no 0-d tensors.
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from opregistry.catalog.lists import flat
from opregistry.catalog.sources import legacy_record
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import complexes, computed_axes, lod
from opregistry.formats.paddle.operands import ATTRIBUTE_TYPES, Sizes, dtype_of, from_tensors
from opregistry.formats.paddle.releases import Behaviour, Era, behaviour_of
from opregistry.graph import Builder, DType, Framework, Ints, Value
from opregistry.graph.lowering import Function
from opregistry.graph.target import Runtime

# Bookkeeping, choices of kernel, and the statistics that quantisation tools leave on float operators.
_HINTS = frozenset(
    """op_role op_role_var op_callstack op_namescope op_device struct_name stop_gradient persistable trainable
    place place_type force_cpu name is_test use_mkldnn use_onednn use_cudnn use_quantizer use_addto use_gpudnn
    mkldnn_data_type onednn_data_type workspace_size_MB exhaustive_search force_fp32_output x_data_format
    y_data_format with_quant_attr out_threshold skip_quant quantization_type bit_length activation_bits
    weight_bits weight_quant_axis enable_int8 fuse_brelu_threshold fuse_alpha fuse_beta origin_id
    inplace callstack""".split()  # noqa: SIM905
)


def _is_hint(name: str) -> bool:
    return name in _HINTS or name.startswith(("Scale_", "@", "__")) or bool(re.search(r"\d_threshold$", name))


def _is_idle_fusion(name: str, value: Any) -> bool:
    return name.startswith("fuse") and (value == 1 if name == "fuse_activation_scale" else not value)


paddle = Framework("paddle", _is_hint, idle=_is_idle_fusion)
fluid = Framework("paddle.fluid", _is_hint, idle=_is_idle_fusion)


def op(
    pir: str,
    program_desc: str = "",
    *,
    onnx: str,
    torch: str,
    ignore: Collection[str] = (),
    kernel_wins_in: Collection[Runtime] = ("onnx", "torch"),
    reads_lod: str = "",
) -> Callable[[Function], Function]:
    """Either argument may be empty. The function comes back as it is, for other lowerings to call.

    reads_lod: the parameters whose LoD a direct call may give, as the lengths in an attribute `lod`.
    """

    def declare(function: Function) -> Function:
        for framework, spellings in ((paddle, pir), (fluid, program_desc)):
            for text in filter(str.strip, spellings.split(",")):
                spelling = Spelling(function, framework, text, reads_lod)
                framework.op(
                    spelling.name,
                    onnx=onnx,
                    torch=torch,
                    outputs=spelling.outputs,
                    ignore=ignore,
                    kernel_wins_in=kernel_wins_in,
                )(spelling.lowering())
        return function

    return declare


@dataclass
class _Slot:
    name: str
    parameter: str | None
    is_list: bool


@cache
def _declared(function: Callable[..., Any]) -> tuple[dict[str, Any], dict[str, inspect.Parameter]]:
    """Its types and its parameters after the builder, read once for all of its spellings."""
    parameters = list(inspect.signature(function).parameters.items())[1:]
    return typing.get_type_hints(function, include_extras=True), dict(parameters)


class Spelling:
    """How one legacy operator's inputs and attributes reach a function's parameters."""

    def __init__(self, function: Callable[..., Any], framework: Framework, text: str, reads_lod: str) -> None:
        words, _, outputs = text.partition("->")
        self.name, *pairs = words.split()
        self.outputs = outputs.split()
        self._function, self._is_pir = function, framework is paddle
        self._default_era: Era = "3" if self._is_pir else "2.6"
        self.reads_lod = reads_lod
        self._record = legacy_record(framework.name, self.name)
        self.types, self._parameters = _declared(function)
        self.tensors = [name for name, each in self._parameters.items() if each.kind is not each.KEYWORD_ONLY]
        self._renamed = dict(pair.split("=") for pair in pairs)
        self.slots = self._match_slots()
        # From each parameter that is an attribute to its legacy name.
        slot_names = {slot.name for slot in self.slots}.difference(self._record.get("attributes", ()))
        legacy_names = {
            new: old for old, new in self._renamed.items() if self._is_pir or old not in slot_names
        }
        self.attributes = {
            name: legacy_names.get(name, name.removesuffix("_"))
            for name in self._parameters
            if name not in self.tensors and name != "behaviour"
        }

    def lowering(self) -> Callable[..., Any]:
        def lower(g: Builder, *inputs: Any, **attributes: Any) -> list[Any]:
            return self._lower(g, inputs, {name[:-1]: value for name, value in attributes.items()})

        parameters = [inspect.Parameter("g", inspect.Parameter.POSITIONAL_ONLY), *self._legacy_parameters()]
        lower.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        lower.__annotations__ = {each.name: each.annotation for each in parameters[1:]}
        lower.__module__, lower.__doc__ = self._function.__module__, self._function.__doc__
        lower.spelling = self  # type: ignore[attr-defined]
        return lower

    def _match_slots(self) -> list[_Slot]:
        listed = {slot.rstrip("*?"): "*" in slot for slot in self._record.get("inputs", ())}
        listed |= {
            old: False
            for old in self._renamed
            if old[0].isupper() and old not in (*listed, *self._record.get("attributes", ()))
        }
        by_key = {_key(name): name for name in self._parameters}
        slots = []
        for name, is_list in listed.items():
            bare = _key(name).removesuffix("list").removesuffix("tensor")
            parameter = self._renamed.get(name) or by_key.get(_key(name)) or by_key.get(bare)
            slots.append(_Slot(name, parameter, is_list))
        taken = {slot.parameter for slot in slots}
        if slots and self.tensors and slots[0].parameter is None and self.tensors[0] not in taken:
            slots[0].parameter = self.tensors[0]
        if not self._record:
            taken = {slot.parameter for slot in slots}
            slots += [_Slot(name, name, False) for name in self.tensors if name not in taken]
        return slots

    def _legacy_parameters(self) -> list[inspect.Parameter]:
        """Attributes end in an underscore, which `Signature` drops, as a PIR operand may share their name."""
        parameters = []
        for slot in self.slots:
            optional = list[Value] | None if slot.is_list else Value | None
            annotation = self.types[slot.parameter] if slot.parameter in self.tensors else optional
            parameters.append(
                inspect.Parameter(slot.name, inspect.Parameter.POSITIONAL_ONLY, annotation=annotation)
            )
        recorded = {} if self._is_pir else self._record.get("attributes", {})
        operands = {slot.parameter for slot in self.slots}
        for name, legacy in self.attributes.items():
            annotation = ATTRIBUTE_TYPES.get(self.types[name], self.types[name])
            default = recorded.get(legacy, {}).get("default", self._parameters[name].default)
            if isinstance(default, DType):
                default = default.numpy().name
            if default is inspect.Parameter.empty and name in operands:
                default = None
            parameters.append(_keyword(legacy, annotation, default))
        parameters += [_keyword("lod", Ints, ())] * bool(self.reads_lod)
        if not self._is_pir or "behaviour" in self._parameters:
            # A reader gives several eras where a file does not tell which release wrote it.
            parameters.append(_keyword("era", Era | tuple[Era, ...], self._default_era))
        return parameters

    def _lower(self, g: Builder, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> list[Any]:
        behaviour = behaviour_of(attributes.get("era") or self._default_era)
        arguments: dict[str, Any] = dict.fromkeys(self.tensors) | self._attribute_values(attributes)
        if "behaviour" in self._parameters:
            arguments["behaviour"] = behaviour
        order = list(self._renamed)
        given = [(slot, value) for slot, value in zip(self.slots, inputs, strict=True) if _is_given(value)]
        fed_axis = None
        for slot, value in sorted(
            given, key=lambda each: order.index(each[0].name) if each[0].name in order else -1
        ):
            if slot.parameter is None:
                raise UnsupportedError(f"input {slot.name} is not supported")
            is_axis = slot.parameter in ("axis", "dim") and self.types[slot.parameter] != Sizes
            if is_axis and computed_axes.is_computed(value):
                fed_axis = slot.parameter
            elif slot.parameter not in self.tensors:
                value = from_tensors(g, slot.name, value, self.types[slot.parameter])
                fed_axis = None if slot.parameter == fed_axis else fed_axis
            arguments[slot.parameter] = value
        for name, legacy in self.attributes.items():
            if name not in arguments and self._parameters[name].default is inspect.Parameter.empty:
                raise Error(f"attribute {legacy} is required")
        if lengths := attributes.get("lod"):
            named = {name: arguments[name] for name in self.reads_lod.split() if arguments[name] is not None}
            arguments |= lod.given_lengths(g, named, lengths)
        first = given[0][1] if given else None
        results = self._along_fed_axis(g, arguments, fed_axis) if fed_axis else self._results(g, arguments)
        allows_0d = self._is_pir or behaviour.has_0d_tensors or self._gives_0d(behaviour, first, attributes)
        return [_finished(g, each, first, allows_0d) for each in results]

    def _results(self, g: Builder, arguments: dict[str, Any]) -> list[Any]:
        results = complexes.dispatch(g, self.name, self._function, arguments)
        return list(results) if isinstance(results, tuple) else [results]

    def _along_fed_axis(self, g: Builder, arguments: dict[str, Any], name: str) -> list[Any]:
        def along(axes: Ints) -> list[Any]:
            if self.types[name] is int and len(axes) != 1:
                raise Error(f"{name} must have one element, got {len(axes)}")
            return self._results(g, arguments | {name: axes[0] if self.types[name] is int else axes})

        operands = flat([arguments[self.tensors[0]]])
        complexes.refuse(operands)
        return computed_axes.for_each_axis(g, arguments[name], operands[0].rank if operands else 0, along)

    def _gives_0d(self, behaviour: Behaviour, first_input: Any, attributes: dict[str, Any]) -> bool:
        """In a release without 0-d tensors, a few operators make them anyway, and the others pass them on."""
        if self.name in behaviour.operators_giving_0d:
            return not attributes.get("flatten")
        return isinstance(first_input, Value) and first_input.dims == () and self.name != "size"

    def _attribute_values(self, given: dict[str, Any]) -> dict[str, Any]:
        recorded = {} if self._is_pir else self._record.get("attributes", {})
        values = {}
        for name, legacy in self.attributes.items():
            value = given.get(legacy, recorded.get(legacy, {}).get("default"))
            if self.types[name] in (DType, DType | None):
                value = dtype_of(value)
            if value is not None:
                is_list = typing.get_origin(self.types[name]) is tuple
                values[name] = (
                    tuple(value if isinstance(value, list | tuple) else [value]) if is_list else value
                )
        return values


def _key(name: str) -> str:
    return name.lower().replace("_", "")


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name + "_", inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _is_given(operand: Any) -> bool:
    return bool(operand) if isinstance(operand, list) else operand is not None


def _finished(g: Builder, result: Any, first_input: Any, allows_0d: bool) -> Any:
    if isinstance(result, list):
        return [_finished(g, each, first_input, allows_0d) for each in result]
    if not isinstance(result, Value) or result.dims is None or isinstance(result, complexes.Complex):
        return result
    if not result.dims:
        return result if allows_0d else g.unsqueeze(result, [0])
    source = first_input[0] if isinstance(first_input, list) else first_input
    lengths = lod.lengths_of(source) if isinstance(source, Value) else None
    if lengths is not None and lod.lengths_of(result) is None and (source.dims or ())[:1] == result.dims[:1]:
        return lod.with_lengths(result, lengths)
    return result
