"""`mxnet.operator`: operators that a program writes in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.operators import require

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

REGISTERED: dict[str, Callable[..., CustomOpProp]] = {}


class CustomOp:
    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """A subclass writes its results into `out_data`."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req != "null":
            dst[:] = dst + src if req == "add" else src


class CustomOpProp:
    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        return in_shape, (in_shape[0],) * len(self.list_outputs()), ()

    def infer_type(self, in_type: Any) -> Any:
        return (
            in_type,
            in_type[:1] * len(self.list_outputs()),
            in_type[:1] * len(self.list_auxiliary_states()),
        )

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[type[CustomOpProp]], type[CustomOpProp]]:
    def add(prop_class: type[CustomOpProp]) -> type[CustomOpProp]:
        REGISTERED[reg_name] = prop_class
        return prop_class

    return add


def get_all_registered_operators() -> list[str]:
    return list(REGISTERED)


class UserOperator:
    """One use of a registered operator. Its attributes reach it as text."""

    def __init__(self, op_type: str, attributes: Mapping[str, str]) -> None:
        own = {key: text for key, text in attributes.items() if key != "op_type" and not key.startswith("__")}
        self.prop = REGISTERED[op_type](**own)
        self.states, self.outputs = list(self.prop.list_auxiliary_states()), list(self.prop.list_outputs())
        self.inputs = [*self.prop.list_arguments(), *self.states]
        self._count = len(self.inputs) - len(self.states)
        self._made_for: Any = None

    def shapes(self, given: Sequence[Sequence[int]]) -> tuple[list[Any], list[Any]]:
        """Those of the inputs and states, and of the outputs. An empty shape is unknown."""
        inputs, outputs, *states = self.prop.infer_shape([list(shape) for shape in given[: self._count]])
        return [*inputs, *(states[0] if states else ())], list(outputs)

    def output_dtypes(self, given: Sequence[Any]) -> list[Any]:
        return list(self.prop.infer_type([np.dtype(each).type for each in given[: self._count]])[1])

    def __call__(self, inputs: Sequence[NDArray], is_train: bool) -> list[NDArray]:
        require(
            len(inputs) == len(self.inputs), f"The operator takes {self.inputs}, got {len(inputs)} inputs."
        )
        shapes, dtypes = [list(each.shape) for each in inputs], [each.dtype for each in inputs]
        ctx = inputs[0].context if inputs else None
        types = zip(self.shapes(shapes)[1], self.output_dtypes(dtypes), strict=True)
        outputs = [NDArray(np.zeros(tuple(map(int, shape)), dtype), ctx) for shape, dtype in types]
        if self._made_for != (shapes, dtypes):
            self._op, self._made_for = self.prop.create_operator(ctx, shapes, dtypes), (shapes, dtypes)
        arguments, states = list(inputs[: self._count]), list(inputs[self._count :])
        self._op.forward(is_train, ["write"] * len(outputs), arguments, list(outputs), states)
        return outputs
