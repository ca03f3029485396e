"""A symbol that is bound to arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from opregistry.compat.mxnet import nodes, shapes
from opregistry.compat.mxnet.context import usable
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.nodes import Entry
from opregistry.compat.mxnet.operators import require
from opregistry.compat.mxnet.stages import Stages
from opregistry.compat.refusals import refusing


class _Arrays(dict[str, NDArray]):
    """Inferring shapes takes time, so it waits until an array is needed that was not given."""

    allocate: Callable[[str], None]

    def __missing__(self, name: str) -> NDArray:
        self.allocate(name)
        if name not in self:
            raise KeyError(name)
        return self[name]


class Executor:
    def __init__(
        self,
        symbol: Any,
        ctx: Any,
        arrays: Mapping[str, NDArray],
        given_shapes: Mapping[str, Any],
        given_dtypes: Mapping[str, Any],
    ) -> None:
        self._symbol, self._ctx = symbol, usable(ctx)
        self._arguments, self._states = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.shapes, self.dtypes = dict(given_shapes), dict(given_dtypes)
        self.arrays = _Arrays(arrays)
        self.arrays.allocate = self._allocate_for
        self._stages: Stages | None = None
        self._outputs: list[NDArray] = []

    def types(self) -> dict[Entry, shapes.Type]:
        known_shapes = self.shapes | {name: each.shape for name, each in self.arrays.items()}
        known_dtypes = self.dtypes | {name: each.dtype for name, each in self.arrays.items()}
        return shapes.infer(self._symbol.heads, known_shapes, known_dtypes)

    def forget(self, names: Iterable[str]) -> None:
        """These arrays and the outputs are made again, in their new shapes."""
        for name in list(names):
            del self.arrays[name]
        self._outputs = []

    def _allocate_for(self, name: str) -> None:
        if self.shapes.get(name) and name in self.dtypes:
            self.arrays[name] = NDArray(np.zeros(self.shapes[name], self.dtypes[name]), self._ctx)
        else:
            self.allocate()

    def allocate(self) -> None:
        """Gives zeros to each variable that has no array."""
        lacking = [
            node
            for node in nodes.ordered(self._symbol.heads)
            if node.is_variable and node.name not in self.arrays
        ]
        types = self.types() if lacking else {}
        for node in lacking:
            require(Entry(node, 0) in types, f"The shape of {node.name!r} cannot be inferred. Give it.")
            self.arrays[node.name] = NDArray(np.zeros(*types[Entry(node, 0)]), self._ctx)

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        return {name: self.arrays[name] for name in self._arguments}

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return {name: self.arrays[name] for name in self._states}

    @property
    def arg_arrays(self) -> list[NDArray]:
        return [self.arrays[name] for name in self._arguments]

    @property
    def aux_arrays(self) -> list[NDArray]:
        return [self.arrays[name] for name in self._states]

    @property
    def outputs(self) -> list[NDArray]:
        """The same arrays from run to run, while their shapes stay."""
        if not self._outputs:
            types = self.types()
            require(
                all(head in types for head in self._symbol.heads), "The outputs' shapes cannot be inferred."
            )
            self._outputs = [NDArray(np.zeros(*types[head]), self._ctx) for head in self._symbol.heads]
        return self._outputs

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def forward(self, is_train: bool = False, **arrays: Any) -> list[NDArray]:
        for name, array in arrays.items():
            if name not in self._arguments:
                raise TypeError(f"Unknown argument {name}")
            if self.arrays[name].shape != array.shape:
                raise ValueError(
                    f"{name} is bound to the shape {self.arrays[name].shape}, got {array.shape}."
                )
            self.arrays[name][:] = array
            self.shapes[name] = array.shape
        if self._stages is None:
            self._stages = self._compiled()
        results = self._stages(self.arrays, is_train)
        if [(each.shape, each.dtype) for each in results] != [
            (each.shape, each.dtype) for each in self._outputs
        ]:
            self._outputs = results
        else:
            for result, output in zip(results, self._outputs, strict=True):
                output[:] = result
        return self._outputs

    def _compiled(self) -> Stages:
        """Programs bind a symbol to the same weights for each size of image, which needs no new model."""
        fed = [name for name in self._arguments if name in self.shapes or name.startswith("data")]
        weights = [(name, id(each), *each.writes) for name, each in self.arrays.items() if name not in fed]
        if self._symbol.last_bound[0] != (key := (self._ctx, weights)):
            self._symbol.last_bound = key, Stages(self._symbol.heads, fed, self._ctx)
        stages: Stages = self._symbol.last_bound[1]
        return stages

    def copy_params_from(
        self, arg_params: Mapping[str, NDArray], aux_params: Any = None, allow_extra_params: bool = False
    ) -> None:
        for params, names in ((arg_params, self._arguments), (aux_params or {}, self._states)):
            for name, array in params.items():
                if name in names:
                    array.copyto(self.arrays[name])
                elif not allow_extra_params:
                    raise ValueError(f"Find name {name!r} that is not in the symbol's {len(names)} arrays")
        self._stages = None

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **new_shapes: Any
    ) -> Executor:
        """It shares the arrays whose shapes stay."""
        inferred = self._symbol.infer_shape_partial(**(self.shapes | new_shapes))[0]
        changed = [
            name
            for name, shape in zip(self._arguments, inferred, strict=True)
            if shape and shape != self.arrays[name].shape
        ]
        kept = {name: array for name, array in self.arrays.items() if name not in changed}
        dtypes = {name: array.dtype for name, array in self.arrays.items()}
        executor = Executor(self._symbol, self._ctx, kept, self.shapes | new_shapes, dtypes)
        executor.allocate()
        executor._stages = self._stages
        return executor

    backward = refusing("mxnet.executor.Executor.backward")
    set_monitor_callback = refusing("mxnet.executor.Executor.set_monitor_callback", "Use get_internals.")
