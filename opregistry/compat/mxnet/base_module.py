"""What a module does with the `forward` and the parameters that its subclass has."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from opregistry.compat.mxnet import checkpoints
from opregistry.compat.mxnet.io import DataBatch
from opregistry.compat.mxnet.nd_functions import array
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.refusals import refusing

Params = Mapping[str, NDArray]


class BaseModule:
    forward: Callable[..., None]
    get_outputs: Callable[..., list[Any]]
    init_params: Callable[..., None]
    get_params: Callable[..., tuple[Params, Params]]

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False

    def save_params(self, fname: str) -> None:
        checkpoints.save_params(fname, *self.get_params())

    def load_params(self, fname: str) -> None:
        self.set_params(*checkpoints.read_params(fname))

    def set_params(
        self,
        arg_params: Params,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        if reset:
            eval_data.reset()
        for number, batch in enumerate(eval_data):
            if number == num_batch:
                return
            self.forward(batch, is_train=False)
            yield [each[: len(each) - (batch.pad or 0)] for each in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(DataBatch([array(eval_data)]))
            return self.get_outputs()[0]
        batches = [
            [each.copy() for each in outputs]
            for outputs, *_ in self.iter_predict(eval_data, num_batch, reset)
        ]
        if not (batches and merge_batches):
            return batches
        merged = [
            NDArray(np.concatenate([each.array for each in parts]), parts[0].context)
            for parts in zip(*batches, strict=True)
        ]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    fit = refusing("mxnet.mod.Module.fit")
    backward = refusing("mxnet.mod.Module.backward")
