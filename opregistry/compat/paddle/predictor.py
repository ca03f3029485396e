"""Predictors, with the handles of Paddle 2 and the `PaddleTensor` of Paddle 1."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from opregistry.compat.paddle.config import Config
from opregistry.compat.paddle.lod import Levels, LoDTensor
from opregistry.compat.paddle.program import Program
from opregistry.compat.paddle.tensor import Tensor
from opregistry.compat.refusals import FrameworkError, ignoring, no_attribute
from opregistry.compat.running import Settings, require_gpu


class DataType(enum.Enum):
    FLOAT32, INT64, INT32, UINT8, INT8, FLOAT16, BOOL, FLOAT64 = range(8)


class Handle(LoDTensor):
    def __init__(self, name: str, program: Program) -> None:
        super().__init__()
        self._name, self._program = name, program

    def name(self) -> str:
        return self._name

    def reshape(self, shape: Sequence[int]) -> None:
        """The array that is copied in brings its own shape."""

    def copy_from_cpu(self, data: np.ndarray) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, got {type(data).__name__}.")
        self.array = data.copy()

    def share_external_data(self, data: Tensor | LoDTensor) -> None:
        self.array = data.array

    def copy_to_cpu(self) -> np.ndarray:
        if self.array is None:
            raise FrameworkError(f"The tensor {self._name!r} holds nothing yet. Run the predictor first.")
        return np.array(self.array)

    def type(self) -> DataType:
        holder = self._program.declared[self._name] if self.array is None else self.array
        return DataType[np.dtype(holder.dtype).name.upper()]


class PaddleBuf:
    def __init__(self, data: Any = ()) -> None:
        self.reset(data)

    def reset(self, data: Any) -> None:
        self.array = np.array(data).reshape(-1)

    def tolist(self, dtype: str | None = None) -> list[Any]:
        if dtype is not None and self.array.dtype != dtype:
            raise FrameworkError(f"The buffer holds {self.array.dtype}, and is read as {dtype}.")
        return list(self.array.tolist())

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")

    def length(self) -> int:
        return self.array.nbytes

    def empty(self) -> bool:
        return not self.array.size


class PaddleTensor:
    def __init__(
        self, data: np.ndarray | None = None, name: str = "", lod: Levels = (), copy: bool = True
    ) -> None:
        array = np.zeros(0, np.float32) if data is None else data
        self.name, self.lod, self.shape = name, list(lod), list(array.shape)
        self.data, self.dtype = PaddleBuf(array), DataType[array.dtype.name.upper()]

    def as_ndarray(self) -> np.ndarray:
        return self.data.array.astype(self.dtype.name.lower(), copy=False).reshape(self.shape)


class Predictor:
    def __init__(self, program: Program, settings: Settings, goes_by_name: bool) -> None:
        self._program, self._settings, self._goes_by_name = program, settings, goes_by_name
        self._inputs = {name: Handle(name, program) for name in program.feed_names}
        self._outputs = {name: Handle(name, program) for name in program.fetch_names}

    def get_input_names(self) -> list[str]:
        return list(self._program.feed_names)

    def get_output_names(self) -> list[str]:
        return list(self._program.fetch_names)

    def get_input_handle(self, name: str) -> Handle:
        if name not in self._inputs:
            raise FrameworkError(f"The model has no input {name!r}. Its inputs are {list(self._inputs)}.")
        return self._inputs[name]

    def get_output_handle(self, name: str) -> Handle:
        """An inner tensor is kept from the next run on."""
        return self._outputs.setdefault(name, Handle(name, self._program))

    get_input_tensor, get_output_tensor = get_input_handle, get_output_handle

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {name: list(self._program.var(name).shape) for name in self._inputs}

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        if inputs is None:
            return self.zero_copy_run()
        names = self._program.feed_names
        if len(inputs) != len(names):
            raise FrameworkError(f"The model takes {names}, got {len(inputs)} inputs.")
        if all(isinstance(each, Tensor) for each in inputs):
            feeds = {name: LoDTensor(each.array) for name, each in zip(names, inputs, strict=True)}
            return [Tensor(each.array) for each in self._run(feeds)]
        names = [each.name for each in inputs] if self._goes_by_name else names
        feeds = {
            name: LoDTensor(each.as_ndarray(), each.lod) for name, each in zip(names, inputs, strict=True)
        }
        results = zip(self._program.fetch_names, self._run(feeds), strict=True)
        return [PaddleTensor(each.array, name, each.lod()) for name, each in results]

    def _run(self, feeds: dict[str, LoDTensor]) -> list[LoDTensor]:
        return self._program.run(feeds, self._program.fetch_names, self._settings)

    def zero_copy_run(self) -> bool:
        feeds = {name: handle for name, handle in self._inputs.items() if handle.array is not None}
        results = self._program.run(feeds, list(self._outputs), self._settings)
        for handle, result in zip(self._outputs.values(), results, strict=True):
            handle.array = result.array
            handle.set_lod(result.lod())
        return True

    def clone(self, stream: Any = None) -> Predictor:
        """It has handles of its own, and shares the compiled model."""
        return Predictor(self._program, self._settings, self._goes_by_name)

    clear_intermediate_tensor = try_shrink_memory = ignoring

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("paddle.inference.Predictor", name)


def create_predictor(config: Config) -> Predictor:
    if config.use_gpu():
        require_gpu(config.gpu_device_id())
    return Predictor(config.load(), config.settings(), config.specify_input_name())


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        first = create_predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve
