"""`mxnet.mod.Module`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opregistry.compat.mxnet import checkpoints, nodes
from opregistry.compat.mxnet.base_module import BaseModule, Params
from opregistry.compat.mxnet.executor import Executor
from opregistry.compat.mxnet.io import DataDesc
from opregistry.compat.mxnet.nd_functions import concatenate
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.operators import require
from opregistry.compat.mxnet.randomness import Uniform
from opregistry.compat.mxnet.symbol import Symbol
from opregistry.compat.refusals import no_attribute, refuse

_DEFAULT_INITIALIZER = Uniform(0.01)


class Module(BaseModule):
    """With several contexts, the first runs the whole batch."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        self.symbol = self._symbol = symbol
        self.data_names, self.label_names = list(data_names or ()), list(label_names or ())
        self.output_names, self._state_names = symbol.list_outputs(), list(state_names or ())
        self._context = context if isinstance(context, list | tuple) else [context]
        arguments = symbol.list_arguments()
        if unknown := [name for name in self.data_names + self._state_names if name not in arguments]:
            raise ValueError(f"The symbol has no argument {unknown[0]!r}. Set data_names.")
        inputs = {*self.data_names, *self.label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names = symbol.list_auxiliary_states()
        self._params: dict[str, NDArray] = {}
        self._is_opened = False

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        symbol, arg_params, aux_params = checkpoints.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        stored = arg_params | aux_params
        module._params = {
            name: stored[name] for name in module._param_names + module._aux_names if name in stored
        }
        module.params_initialized = True
        return module

    def save_checkpoint(self, prefix: str, epoch: int, save_optimizer_states: bool = False) -> None:
        checkpoints.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        if self.binded and not force_rebind:
            return
        if shared_module is not None:
            self._params, self.params_initialized = dict(shared_module._params), True
        self._executor = Executor(self.symbol, self._context, self._params, {}, {})
        self.binded, self.for_training = True, for_training
        self.reshape(data_shapes, label_shapes)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        _require_state(self.binded, "bind")
        self.data_shapes, self.label_shapes = _described(data_shapes), _described(label_shapes or ()) or None
        if sorted(each.name for each in self.data_shapes) != sorted(self.data_names):
            raise ValueError(f"data_shapes {self.data_shapes} do not match data_names {self.data_names}.")
        described = self.data_shapes + (self.label_shapes or [])
        executor = self._executor
        executor.shapes = dict.fromkeys(self.label_names + self._state_names) | dict(described)
        executor.dtypes = {each.name: each.dtype for each in described}
        executor.forget(executor.arrays.keys() - self._params.keys())

    @property
    def _exec_group(self) -> Module:
        """Programs reach past the module, to write into its arrays. These then stop being the batch's own."""
        if not self._is_opened:
            self._is_opened, arrays = True, self._executor.arrays
            arrays.update({name: arrays[name].copy() for name in self._executor.shapes if name in arrays})
        return self

    _data_shapes = property(lambda self: self.data_shapes)
    _arg_params = property(lambda self: self.get_params()[0])
    _aux_params = property(lambda self: self.get_params()[1])
    execs = property(lambda self: [self._executor])

    @property
    def data_arrays(self) -> list[list[tuple[slice, NDArray]]]:
        return [[(slice(0, shape[0]), self._executor.arrays[name])] for name, shape in self.data_shapes]

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        types = self._executor.types()
        return [(head.name, types[head].shape) for head in self.symbol.heads]

    def init_params(
        self,
        initializer: Any = _DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        _require_state(self.binded, "bind")
        missing, found = list[str](), dict[str, NDArray]()
        for names, given in ((self._param_names, arg_params), (self._aux_names, aux_params)):
            absent = [name for name in names if name not in (given or ())]
            require(given is None or allow_missing or not absent, f"{''.join(absent[:1])} is not presented")
            missing += absent
            found |= {name: given[name] for name in names if given and name in given}
        self._store(found)
        if missing and initializer is not None:
            self._initialize(missing, initializer)
        self.params_initialized = True

    def _store(self, params: Params) -> None:
        """A parameter takes the dtype that the data's implies, as when it is copied into a bound array."""
        executor = self._executor
        dtypes = {np.dtype(each) for each in (*executor.dtypes.values(), *(x.dtype for x in params.values()))}
        types = {} if dtypes == {np.dtype(np.float32)} else executor.types()
        implied = {entry.name: each.dtype for entry, each in types.items() if entry.node.is_variable}
        for name, value in params.items():
            if name in executor.arrays:
                self._params[name] = value.copyto(executor.arrays[name])
            else:
                self._params[name] = value.astype(implied.get(name, value.dtype))
        executor.arrays.update(self._params)

    def _initialize(self, names: list[str], initializer: Any) -> None:
        for node in nodes.ordered(self.symbol.heads):
            if node.is_variable and node.name in names:
                if "__init__" in node.attrs:
                    refuse(f"Initializing {node.name!r} by its own `init`", "Give its value in arg_params.")
                self._params[node.name] = self._executor.arrays[node.name]
                initializer(node.name, self._params[node.name])

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        _require_state(self.params_initialized, "set_params")
        arrays = self._executor.arrays if self.binded else self._params
        return {name: arrays[name].copy() for name in self._param_names}, {
            name: arrays[name].copy() for name in self._aux_names
        }

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        _require_state(self.binded and self.params_initialized, "bind and set_params")
        data, labels = data_batch.data, getattr(data_batch, "label", None) or ()
        if [each.shape for each in data] != [each.shape for each in self.data_shapes]:
            self.reshape(_resized(self.data_shapes, data), _resized(self.label_shapes or [], labels))
        for desc, value in (
            *zip(self.data_shapes, data, strict=True),
            *zip(self.label_shapes or (), labels, strict=False),
        ):
            if self._is_opened:
                self._executor.arrays[desc.name][:] = value
            else:
                self._executor.arrays[desc.name] = value.astype(desc.dtype, copy=False)
        self._executor.forward(self.for_training if is_train is None else is_train)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        outputs, count = self._executor.outputs, len(self._context)
        if merge_multi_context:
            return list(outputs)
        return [[NDArray(part, base=each) for part in np.array_split(each.array, count)] for each in outputs]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        states = [self._executor.arrays[name] for name in self._state_names]
        return states if merge_multi_context else [[each] for each in states]

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        for index, target in enumerate(self.get_states()):
            given = value if states is None else states[index]
            target[:] = concatenate(given) if isinstance(given, list) else given

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("mxnet.mod.Module", name)


def _require_state(holds: bool, first: str) -> None:
    if not holds:
        raise AssertionError(f"Call {first} first.")


def _described(shapes: Any) -> list[DataDesc]:
    descs = [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes]
    return [DataDesc(each.name, tuple(each.shape), each.dtype, each.layout) for each in descs]


def _resized(descs: list[DataDesc], arrays: Sequence[NDArray]) -> list[DataDesc]:
    return [
        DataDesc(each.name, x.shape, each.dtype, each.layout) for each, x in zip(descs, arrays, strict=False)
    ]
