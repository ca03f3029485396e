"""`caffe2.python.core`: scopes, operators and nets, as messages."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import opregistry
from opregistry.compat.caffe2.messages import (
    PB2,
    DeviceOptionDef,
    MakeArgument,
    NetDef,
    OperatorDef,
    serialized,
)
from opregistry.compat.refusals import no_attribute, refusing

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "ScopedBlobReference",
    "ScopedName",
]

_NAME_SCOPE = ContextVar("name_scope", default="")
_DEVICE_SCOPE = ContextVar[Any]("device_scope", default=None)
_NET_NAMES: set[str] = set()

DataType = type("DataType", (), dict(PB2["TensorProto"].DataType.items()))
CurrentNameScope, CurrentDeviceScope = _NAME_SCOPE.get, _DEVICE_SCOPE.get


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def NameScope(prefix: str, reset: bool = False) -> Any:
    return _setting(_NAME_SCOPE, ("" if reset else _NAME_SCOPE.get()) + (f"{prefix}/" if prefix else ""))


def DeviceScope(scope: Any, node_name: str | None = None) -> Any:
    return _setting(_DEVICE_SCOPE, scope)


def DeviceOption(device_type: int, device_id: int = 0, random_seed: int | None = None, **more: Any) -> Any:
    return DeviceOptionDef(device_type=device_type, device_id=device_id, random_seed=random_seed, **more)


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (PB2["CUDA"], PB2["HIP"])


def IsOperator(op_type: str) -> bool:
    try:
        return opregistry.lookup(f"caffe2::{op_type}").name == op_type
    except opregistry.UnknownOperatorError:
        return False


def ScopedName(name: str) -> str:
    return _NAME_SCOPE.get() + name


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


class BlobReference:
    def __init__(self, name: Any, net: Net | None = None) -> None:
        self._name, self._net = name.decode() if isinstance(name, bytes) else str(name), net

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | BlobReference) and self._name == str(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __add__(self, other: str) -> BlobReference:
        return BlobReference(self._name + other, self._net)

    def __radd__(self, other: str) -> BlobReference:
        return BlobReference(other + self._name, self._net)

    def GetUnscopedName(self) -> str:
        return self._name.rpartition("/")[2]

    def __getattr__(self, op_type: str) -> Any:
        """An operator that takes this blob first."""
        if op_type.startswith("_") or self._net is None:
            raise AttributeError(op_type)
        add = getattr(self._net, op_type)
        return lambda inputs=(), *args, **kwargs: add([self, *_listed(inputs)], *args, **kwargs)


def _listed(blobs: Any) -> list[Any]:
    return [blobs] if isinstance(blobs, str | bytes | BlobReference) else list(blobs)


def _names(blobs: Any) -> list[str]:
    """Text is put in the current scope, and a reference is taken as it is."""
    return [
        str(each) if isinstance(each, BlobReference) else ScopedName(str(BlobReference(each)))
        for each in _listed(blobs)
    ]


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: Any = None,
    arg: Sequence[Any] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> Any:
    op = OperatorDef(
        type=operator_type, name=name, input=_names(inputs), output=_names(outputs), engine=engine, arg=arg
    )
    if (device := _DEVICE_SCOPE.get() if device_option is None else device_option) is not None:
        op.device_option.CopyFrom(device)
    if "random_seed" in kwargs:
        op.device_option.random_seed = kwargs.pop("random_seed")
    op.arg.extend(MakeArgument(key, value) for key, value in kwargs.items() if value is not None)
    return op


class Net:
    def __init__(self, name_or_proto: Any) -> None:
        is_name = isinstance(name_or_proto, str)
        self._net = NetDef(name=name_or_proto) if is_name else NetDef.FromString(serialized(name_or_proto))
        base = "/".join(filter(None, self._net.name.split("/")))
        candidates = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(1)))
        self._net.name = next(name for name in candidates if name not in _NET_NAMES)
        _NET_NAMES.add(self._net.name)
        self._made = itertools.count()

    def Proto(self) -> Any:
        return self._net

    def Name(self) -> str:
        return str(self._net.name)

    __str__ = Name

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_output]

    def AddExternalInput(self, *inputs: Any) -> Any:
        self._net.external_input.extend(map(str, inputs))
        added = self.external_inputs[-len(inputs) :]
        return added[0] if len(added) == 1 else added

    def AddExternalOutput(self, *outputs: Any) -> None:
        self._net.external_output.extend(map(str, outputs))

    AddExternalInputs, AddExternalOutputs = AddExternalInput, AddExternalOutput

    def BlobIsDefined(self, blob: Any) -> bool:
        return str(blob) in self._net.external_input or any(str(blob) in op.output for op in self._net.op)

    def Clone(self, name: str) -> Net:
        proto = NetDef.FromString(serialized(self))
        proto.name = name
        return Net(proto)

    def AppendNet(self, net: Net) -> Net:
        self._net.external_input.extend(
            [str(each) for each in net.external_inputs if not self.BlobIsDefined(each)]
        )
        self._net.external_output.extend(
            [str(each) for each in net.external_outputs if each not in self.external_outputs]
        )
        self._net.op.extend(net.Proto().op)
        return self

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        self._net.device_option.CopyFrom(DeviceOption(PB2["CUDA"], gpu_id))

    def _add(self, op_type: str, inputs: Any, outputs: Any = 1, **kwargs: Any) -> Any:
        if outputs is None or isinstance(outputs, int):
            count = 1 if outputs is None else outputs
            name = f"{self._net.name}_blob_{next(self._made)}"
            outputs = [name + (f":{index}" if index else "") for index in range(count)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        self._net.external_input.extend(
            [name for name in dict.fromkeys(op.input) if not self.BlobIsDefined(name)]
        )
        self._net.op.append(op)
        results = tuple(BlobReference(name, self) for name in op.output)
        return results[0] if len(results) == 1 else results or None

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_") or not IsOperator(op_type):
            raise no_attribute("caffe2.python.core.Net", op_type, "There is no operator of that name either.")
        return partial(self._add, op_type)

    AddGradientOperators = refusing("caffe2.python.core.Net.AddGradientOperators")


class ModelHelper:
    """A net and its init net. Programs put loaded ones in it."""

    def __init__(self, name: str | None = None, init_params: bool = True, **for_layers: Any) -> None:
        self.name, self.init_params = name or "model", init_params
        self.net, self.param_init_net = Net(self.name), Net(f"{self.name}_init")

    def Proto(self) -> Any:
        return self.net.Proto()

    def InitProto(self) -> Any:
        return self.param_init_net.Proto()

    def __getattr__(self, name: str) -> Any:
        if name == "net":
            raise AttributeError(name)
        return getattr(self.net, name)
