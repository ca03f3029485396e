"""The part of Gluon that runs an exported network."""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from opregistry.compat.mxnet import checkpoints, nd_functions, symbol
from opregistry.compat.mxnet.context import Context, usable
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.operators import require
from opregistry.compat.mxnet.stages import Stages
from opregistry.compat.mxnet.symbol import Group, Symbol
from opregistry.compat.refusals import ignoring, no_attribute, refuse


class Parameter:
    def __init__(self, name: str) -> None:
        self.name, self.grad_req = name, "null"
        self.value: NDArray | None = None

    def data(self, ctx: Context | None = None) -> NDArray:
        if self.value is None:
            raise RuntimeError(f"Parameter {self.name!r} has not been initialized. Load the parameters.")
        return self.value

    def set_data(self, data: Any) -> None:
        if self.value is None:
            self.value = nd_functions.array(data)
        else:
            nd_functions.array(data).copyto(self.value)

    def _load_init(self, data: NDArray, ctx: Any, **casting: Any) -> None:
        self.value = data.copyto(usable(ctx))

    def reset_ctx(self, ctx: Any) -> None:
        self.value = None if self.value is None else self.value.as_in_context(usable(ctx))

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self.value is None else self.value.shape

    @property
    def dtype(self) -> type:
        return np.float32 if self.value is None else self.value.dtype

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("mxnet.gluon.Parameter", name)


class ParameterDict(dict[str, Parameter]):
    def load(
        self,
        filename: str,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        stored = nd_functions.load(filename) or {}
        self.load_dict(
            {restore_prefix + _bare(name): each for name, each in stored.items()},
            ctx,
            allow_missing,
            ignore_extra,
        )

    def load_dict(
        self, param_dict: Any, ctx: Any = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        stored = {_bare(name): each for name, each in param_dict.items()}
        if not allow_missing and (missing := self.keys() - stored.keys()):
            raise AssertionError(
                f"Parameter {min(missing)!r} is missing. Set allow_missing=True to ignore it."
            )
        if not ignore_extra and (extra := stored.keys() - self.keys()):
            raise AssertionError(
                f"The block has no parameter {min(extra)!r}. Set ignore_extra=True to ignore it."
            )
        for name in self.keys() & stored.keys():
            self[name]._load_init(stored[name], ctx)

    def save(self, filename: str) -> None:
        nd_functions.save(filename, {name: each.data() for name, each in self.items()})

    def reset_ctx(self, ctx: Any) -> None:
        for each in self.values():
            each.reset_ctx(ctx)

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Programs call it before they load. A parameter that is never loaded is an error when it is read."""
        if force_reinit:
            refuse("mxnet.gluon.ParameterDict.initialize(force_reinit=True)", "Load the parameters.")

    def setattr(self, name: str, value: Any) -> None:
        for each in self.values():
            setattr(each, name, value)

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("mxnet.gluon.ParameterDict", name)


def _bare(name: str) -> str:
    return re.sub("^(arg|aux):", "", name)


class SymbolBlock:
    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        self._symbol = outputs if isinstance(outputs, Symbol) else Group(outputs)
        self._inputs = [each.name for each in inputs]
        names = [name for name in self._symbol.list_inputs() if name not in self._inputs]
        self.params = ParameterDict(
            {name: (params or ParameterDict()).get(name) or Parameter(name) for name in names}
        )
        self._stages: dict[Context, Stages] = {}

    @staticmethod
    def imports(
        symbol_file: str,
        input_names: str | Sequence[str],
        param_file: str | None = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol.load(symbol_file), list(map(symbol.var, names)))
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra)
        return block

    def collect_params(self, select: str | None = None) -> ParameterDict:
        return ParameterDict(
            {name: each for name, each in self.params.items() if re.match(select or "", name)}
        )

    def load_parameters(
        self,
        filename: str,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        **casting: Any,
    ) -> None:
        self.params.load(filename, ctx, allow_missing, ignore_extra)

    load_params = load_parameters

    def save_parameters(self, filename: str) -> None:
        self.params.save(filename)

    def export(self, path: str, epoch: int = 0) -> None:
        groups = self._symbol.list_arguments(), self._symbol.list_auxiliary_states()
        arguments, states = (
            {name: self.params[name].data() for name in names if name in self.params} for names in groups
        )
        checkpoints.save_checkpoint(path, epoch, self._symbol, arguments, states)

    initialize = ParameterDict.initialize

    def reset_ctx(self, ctx: Any) -> None:
        self.params.reset_ctx(ctx)

    hybridize = ignoring

    def forward(self, *inputs: Any) -> Any:
        require(
            len(inputs) == len(self._inputs), f"The block takes {self._inputs}, got {len(inputs)} inputs."
        )
        given = dict(zip(self._inputs, inputs, strict=True))
        if isinstance(inputs[0], Symbol):
            return self._symbol(**given)
        if not all(isinstance(each, NDArray) for each in inputs):
            raise AssertionError("The inputs of a block must be NDArrays. Use mxnet.nd.array.")
        ctx = inputs[0].context
        if ctx not in self._stages:
            for each in self.params.values():
                each.data()
            self._stages[ctx] = Stages(self._symbol.heads, self._inputs, ctx)
        values = map(attrgetter("value"), self.params.values())
        outputs = self._stages[ctx](dict(zip(self.params, values, strict=True)) | given, False)
        return outputs[0] if len(outputs) == 1 else outputs

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stages": {}}

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("mxnet.gluon.SymbolBlock", name)


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    whole = nd_functions.array(data).array
    parts = (np.split if even_split else np.array_split)(whole, len(ctx_list), batch_axis)
    return [NDArray(part.copy(), usable(ctx)) for part, ctx in zip(parts, ctx_list, strict=True)]
