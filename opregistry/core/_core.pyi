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
    def run(
        self,
        inputs: list[tuple[Any, int, tuple[int, ...]] | None],
        attributes: dict[str, Any],
        allocate: Callable[[int, tuple[int, ...], int], Any],
        given: tuple[int, ...],
        channels_last: bool,
        device: int,
        stream: int,
        threads: int,
        multiply: Callable[..., None] | None,
        /,
    ) -> list[Any]: ...

class NodeState:
    """Keeps alive the state that plugins' nodes share by this name."""

    def __init__(self, name: str, /) -> None: ...
    def clear(self) -> None: ...

def find_operator(framework: str, name: str, /) -> Operator | None: ...
def all_operators() -> list[Operator]: ...
def open_plugin(path: str, /) -> list[Operator]: ...
def register_plugin(path: str, /) -> None: ...
def cpu_isa() -> str: ...
