"""`mxnet.model.FeedForward`, which came before Module."""

from __future__ import annotations

from typing import Any

import numpy as np

from opregistry.compat.mxnet import checkpoints
from opregistry.compat.mxnet.io import DataBatch, NDArrayIter
from opregistry.compat.mxnet.module import Module
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.symbol import Symbol
from opregistry.compat.refusals import no_attribute, refusing


class FeedForward:
    def __init__(
        self,
        symbol: Symbol,
        ctx: Any = None,
        *,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **for_training: Any,
    ) -> None:
        self.symbol, self.ctx, self.numpy_batch_size = symbol, ctx, numpy_batch_size
        self.arg_params, self.aux_params = arg_params, aux_params
        self.allow_extra_params, self.begin_epoch = allow_extra_params, begin_epoch
        self._module: Module | None = None

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        symbol, arg_params, aux_params = checkpoints.load_checkpoint(prefix, epoch)
        return FeedForward(
            symbol, ctx, arg_params=arg_params, aux_params=aux_params, begin_epoch=epoch, **kwargs
        )

    def save(self, prefix: str, epoch: int) -> None:
        checkpoints.save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params)

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        if isinstance(X, np.ndarray) and len(X) <= self.numpy_batch_size and not return_data:
            module = self._bound([("data", X.shape)])
            module.forward(DataBatch([NDArray(np.ascontiguousarray(X, np.float32))]))
            return _joined([[each.array for each in module.get_outputs()]])
        if isinstance(X, np.ndarray | NDArray):
            X = NDArrayIter(X, np.zeros(len(X)), min(len(X), self.numpy_batch_size))
        outputs, data, labels = [], [], []
        for results, _, batch in self._bound(X.provide_data).iter_predict(X, num_batch, reset):
            real = X.batch_size - (batch.pad or 0)
            outputs.append([each.asnumpy()[:real] for each in results])
            if return_data:
                data.append([each.asnumpy()[:real] for each in batch.data])
                labels.append([each.asnumpy()[:real] for each in batch.label])
        return (_joined(outputs), _joined(data), _joined(labels)) if return_data else _joined(outputs)

    def _bound(self, provide_data: Any) -> Module:
        if self._module is None:
            if not self.allow_extra_params and (
                extra := self.arg_params.keys() - set(self.symbol.list_arguments())
            ):
                raise ValueError(f"The symbol has no argument {min(extra)!r}. Pass allow_extra_params=True.")
            names = [each[0] for each in provide_data]
            others = [name for name in self.symbol.list_arguments() if name not in (*names, *self.arg_params)]
            module = Module(self.symbol, names, others, context=self.ctx)
            module.bind(provide_data, for_training=False)
            module.set_params(self.arg_params, self.aux_params, allow_missing=True)
            self._module = module
        return self._module

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_module": None}

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("mxnet.model.FeedForward", name)

    fit = refusing("mxnet.model.FeedForward.fit")
    create = refusing("mxnet.model.FeedForward.create, which trains,")


def _joined(batches: list[list[np.ndarray]]) -> Any:
    arrays = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    return arrays[0] if len(arrays) == 1 else arrays
