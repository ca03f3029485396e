"""Records the torch functions that a module applies to its input."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from opregistry.backends.torch.twins.tensors import tensors_in

# The names of each function's arguments.
_SIGNATURES = {
    r"conv\dd": "input weight bias stride padding dilation groups",
    r"conv_transpose\dd": "input weight bias stride padding output_padding groups dilation",
    r"linear|prelu": "input weight bias",
    r"matmul|add|sub|mul|div": "input other",
    r"addmm": "bias input other",
    r"batch_norm": "input running_mean running_var weight bias training momentum eps",
    r"layer_norm": "input normalized_shape weight bias eps",
    r"group_norm": "input num_groups weight bias eps",
    r"getitem": "weight input",
    r"lstm|gru|rnn": "input weight hidden_weight bias",
    r"pad": "input pad",
    r"max_pool\dd": "input kernel_size stride padding dilation ceil_mode",
    r"avg_pool\dd": "input kernel_size stride padding ceil_mode count_include_pad",
}


@dataclass(eq=False)
class Call:
    function: str
    # By name, for the functions above.
    arguments: dict[str, Any]
    output: Tensor
    # The calls that made its inputs, and those that read its results.
    sources: list[Call]
    readers: list[Call] = field(default_factory=list)
    # The path of the module that made the call, where the recorder is told.
    place: str = ""


class Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, inputs: Iterable[Tensor], keep_results: bool) -> None:
        """`keep_results` turns `inplace` off, so that no recorded tensor is overwritten."""
        super().__init__()
        self.calls = [Call("input", {}, each, []) for each in inputs]
        self.places = [""]
        # The paths of the module's own tensors, in the order of their first use.
        self.used: dict[str, Tensor] = {}
        self._keep_results, self._is_paused = keep_results, False
        # Tensors hash by identity.
        self.makers = {call.output: call for call in self.calls}
        self._stored = {
            tensor: path for path, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        self._origins = {tensor: [path] for tensor, path in self._stored.items()}

    def origins(self, tensor: Tensor) -> list[str]:
        """The paths of the stored tensors that this one is computed from, with no input."""
        return self._origins.get(tensor, [])

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if self._keep_results and "inplace" in options:
            options["inplace"] = False
        result = func(*args, **options)
        if not self._is_paused:
            self._note(getattr(func, "__name__", "").strip("_"), args, options, result)
        return result

    def as_one_call(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            self._is_paused = True
            result = function(*args, **kwargs)
            self._is_paused = False
            self._note(function.__name__, args, kwargs, result)
            return result

        return recorded

    def _note(self, function: str, args: Any, kwargs: Mapping[str, Any], result: Any) -> None:
        inputs, outputs = list(tensors_in([args, kwargs])), list(tensors_in(result))
        if not outputs:
            return
        self.used |= {self._stored[each]: each for each in inputs if each in self._stored}
        sources = [self.makers[each] for each in inputs if each in self.makers]
        # A layer may read what comes from no input: positions, or a first state of zeros.
        is_lookup = function == "getitem" and len(inputs) == 2 and inputs[0] in self._stored
        if not sources and not is_lookup and function != "linear":
            origins = list(dict.fromkeys(path for each in inputs for path in self.origins(each)))
            self._origins |= dict.fromkeys(outputs, origins)
            return
        names = next(
            (each for pattern, each in _SIGNATURES.items() if re.fullmatch(pattern, function)), "input"
        )
        arguments = dict(zip(names.split(), args, strict=False)) | dict(kwargs)
        self.calls.append(call := Call(function, arguments, outputs[0], sources, place=self.places[-1]))
        self.makers |= dict.fromkeys(outputs, call)
        for source in sources:
            source.readers.append(call)
