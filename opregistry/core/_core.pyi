from collections.abc import Callable, Sequence
from typing import Any

WITH_CUDA: bool

class Port:
    name: str
    optional: bool
    variadic: bool
    image: bool
    omitted_by: str
    dtypes: list[str]

class AttributeSpec:
    name: str
    type: str
    default: Any
    choices: list[str]
    aliases: list[str]

class Schema:
    inputs: list[Port]
    outputs: list[Port]
    attributes: list[AttributeSpec]
    aliases: list[str]
    quirk: str
    onnx: str
    torch: str
    prefers_half: bool
    computes_on_host: bool

class Operator:
    framework: str
    name: str
    schema: Schema
    # It has no schema, only what its legacy macros said.
    is_open: bool
    # Of its inputs, outputs and attributes.
    legacy_names: tuple[list[str], list[str], list[str]]
    legacy_defaults: dict[str, Any]
    lists_all_attributes: bool
    def declare(
        self, attributes: Sequence[str] | None, infer: Callable[..., Any] | None, gradient: Any, /
    ) -> None: ...
    def dtypes(self, device: str, /) -> list[str]: ...
    def bind(self, attributes: dict[str, Any], /) -> dict[str, Any]: ...
    def infer(
        self,
        inputs: Sequence[tuple[int, Sequence[Any]] | None],
        attributes: dict[str, Any],
        unknown: Callable[[], Any],
        /,
    ) -> list[tuple[int, list[Any]] | None]: ...
    def gradient_steps(
        self, attributes: dict[str, Any], wanted: Sequence[bool], output_count: int, /
    ) -> list[tuple[str, list[str], list[str], dict[str, Any]]]: ...
    # The headers in csrc/python describe these, and the functions from `use_numpy` on.
    def run_on_arrays(
        self,
        inputs: list[Any],
        attributes: dict[str, Any],
        empty: Callable[..., Any],
        channels_last: bool,
        /,
    ) -> list[Any]: ...
    def run_on_tensors(
        self, inputs: Sequence[Any], attributes: dict[str, Any], out: Sequence[Any], /
    ) -> list[Any]: ...
    def run_with_autograd(self, inputs: Sequence[Any], attributes: dict[str, Any], /) -> list[Any]: ...
    def save(
        self, ctx: Any, attributes: dict[str, Any], inputs: Sequence[Any], outputs: Sequence[Any], /
    ) -> None: ...
    def try_call(self, inputs: tuple[Any, ...], attributes: dict[str, Any], /) -> Any: ...
    def in_front_of(self, dispatcher: Callable[..., Any], /) -> Callable[..., Any]: ...

class NodeState:
    """Keeps alive the state that plugins' nodes share by this name."""

    def __init__(self, name: str, /) -> None: ...
    def clear(self) -> None: ...

def find_operator(framework: str, name: str, /) -> Operator | None: ...
def all_operators() -> list[Operator]: ...
def open_plugin(path: str, /) -> list[Operator]: ...
def register_plugin(path: str, /) -> None: ...
def cpu_isa() -> str: ...
def use_numpy(dtypes: dict[int, Any], /) -> None: ...
def use_torch(
    internals: object,
    exchange: object,
    dtypes: dict[int, Any],
    refuse: Callable[..., None],
    multiply: Callable[..., None] | None,
    /,
) -> None: ...
def use_autograd(
    internals: object,
    apply: Callable[..., Any],
    encoded_types: Callable[..., Any],
    step: Callable[..., Any],
    through_lowering: Callable[..., Any],
    without_derivative: Callable[..., Any],
    /,
) -> None: ...
def is_watched(inputs: Sequence[Any], /) -> bool: ...
def forward(ctx: Any, /, *inputs: Any) -> tuple[Any, ...]: ...
def backward(ctx: Any, /, *upstream: Any) -> tuple[Any, ...]: ...
