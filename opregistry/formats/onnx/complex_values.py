"""Splits the complex tensors between ATen nodes into two real ones each, since runtimes have no such type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import onnx

from opregistry.formats.onnx import aten_nodes
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind

_TRANSFORMS = {f"fft_{kind}{end}" for kind in ("fft", "ifft", "rfft", "irfft") for end in ("", "2", "n")}
# They treat both parts alike. Only their first operand, which may be a list, is complex.
_LINEAR = {
    *("alias", "cat", "chunk", "clone", "contiguous", "cumsum", "detach", "expand", "fft_fftshift", "t"),
    *("fft_ifftshift", "flatten", "flip", "gather", "index", "index_select", "mean", "narrow", "neg"),
    *("permute", "repeat", "reshape", "resolve_conj", "resolve_neg", "roll", "select", "slice", "split"),
    *("split_with_sizes", "squeeze", "stack", "sum", "transpose", "unbind", "unsqueeze", "view"),
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "Identity", "Neg", "ReduceMean"),
    *("ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_PRODUCTS = {"mul", "matmul", "mm", "bmm", "einsum", "Mul", "MatMul", "Einsum"}
_SUMS = {"add", "sub", "Add", "Sub"}
_QUOTIENTS = {"div", "true_divide", "Div"}
_MEASURES = {"size", "numel", "Shape", "Size"}
# The arguments of stft before the one that says whether its result is complex.
_BEFORE_RETURN_COMPLEX = {"self", "n_fft", "hop_length", "win_length", "window", "normalized", "onesided"}


class _Parts(NamedTuple):
    real: str
    imaginary: str


def split(root: FileGraph, file: OnnxFile) -> None:
    if any(map(aten_nodes.is_aten, root.all_nodes())):
        _Splitter(root, file).rewrite(root)


class _Splitter:
    def __init__(self, root: FileGraph, file: OnnxFile) -> None:
        self._file = file
        self._parts: dict[str, _Parts] = {}
        self._written: list[FileNode] = []
        self._numbers = count()
        self._constants: dict[str, Any] = {tensor.name: tensor for tensor in file.proto.graph.initializer}
        for node in root.all_nodes():
            if node.op_type == "Constant" and node.outputs:
                self._constants[node.outputs[0]] = next(iter(node.attributes.values()), None)
            elif node.op_type in ("Identity", "Cast") and node.inputs and node.outputs:
                self._constants[node.outputs[0]] = self._constants.get(node.inputs[0])

    def rewrite(self, graph: FileGraph) -> None:
        written: list[FileNode] = []
        for node in graph.nodes:
            for inner in node.graphs:
                self.rewrite(inner)
            self._written = written
            if len(node.outputs) < 1 or not self._rewritten(node):
                self._refuse(node.inputs, f"which {_function(node) or node} cannot take")
                written.append(node)
        self._written = written
        self._refuse([each.name for each in graph.proto.output], "and an output must be real")
        graph.nodes[:] = written

    def _refuse(self, names: list[str], why: str) -> None:
        for name in dict.fromkeys(each for each in names if each in self._parts):
            node = FileNode("aten", "complex", name, list(self._parts.pop(name)), [name])
            node.kind, node.blocker = Kind.ATEN, f"{name!r} holds complex numbers, {why}"
            self._written.append(node)

    def _rewritten(self, node: FileNode) -> bool:
        function, result = _function(node), node.outputs[0]
        places = [place for place, name in enumerate(node.inputs) if name in self._parts]
        if function in _TRANSFORMS and set(places) <= {0}:
            self._transform(node, gives_complex="irfft" not in function)
        elif function == "stft" and not places and self._returns_complex(node):
            self._transform(node, gives_complex=True)
        elif function == "istft" and places == [0]:
            self._copy(node, {0: self._stacked(node.inputs[0])}, node.outputs)
        elif not places:
            return self._made(function, node.inputs, result)
        elif function in _MEASURES:
            self._copy(node, {0: self._parts[node.inputs[0]].real}, node.outputs)
        elif function in _LINEAR:
            return self._linear(node, places)
        elif function in _PRODUCTS and len(places) <= 2:
            self._product(node, places)
        elif function in _SUMS and max(places) <= 1 and len(node.inputs) >= 2:
            self._both(node, {place: self._parts_of(node.inputs[place]) for place in (0, 1)})
        elif function in _QUOTIENTS and len(node.inputs) >= 2 and not any(node.inputs[2:]):
            self._quotient(node.inputs[0], node.inputs[1], result)
        else:
            return places == [0] and self._taken_apart(function, node.inputs[0], result)
        return True

    def _made(self, function: str, inputs: list[str], result: str) -> bool:
        if function == "view_as_complex" and len(inputs) == 1:
            self._unstack(inputs[0], result)
        elif function == "complex" and len(inputs) == 2:
            zeros = self._call("mul", *(self._call("zeros_like", each) for each in inputs))
            self._parts[result] = _Parts(*(self._call("expand_as", each, zeros) for each in inputs))
        elif function == "polar" and len(inputs) == 2:
            self._parts[result] = self._polar(*inputs)
        else:
            return False
        return True

    def _taken_apart(self, function: str, name: str, result: str) -> bool:
        real, imaginary = self._parts[name]
        reals: dict[str, Callable[[], str]] = {
            "real": lambda: real,
            "imag": lambda: imaginary,
            "view_as_real": lambda: self._stacked(name),
            "angle": lambda: self._call("atan2", imaginary, real),
            **dict.fromkeys(("abs", "Abs"), lambda: self._call("hypot", real, imaginary)),
        }
        if function in reals:
            self._written.append(FileNode("aten", "alias", result, [reals[function]()], [result]))
        elif function in ("conj", "_conj", "conj_physical"):
            self._parts[result] = _Parts(real, self._call("neg", imaginary))
        elif function in ("exp", "Exp"):
            self._parts[result] = self._polar(self._call("exp", real), imaginary)
        else:
            return False
        return True

    def _transform(self, node: FileNode, gives_complex: bool) -> None:
        is_complex = bool(node.inputs) and node.inputs[0] in self._parts
        operands = {0: self._stacked(node.inputs[0])} if is_complex else {}
        [pairs] = self._copy(node, operands, None if gives_complex else node.outputs)[:1]
        if is_complex:
            self._written[-1].attributes["is_complex"] = True
        if gives_complex:
            self._unstack(pairs, node.outputs[0])

    def _linear(self, node: FileNode, places: list[int]) -> bool:
        first = node.input_lists[0] if node.input_lists else None
        data = range(len(node.inputs) if node.op_type == "Concat" else first or 1)
        if not set(places) <= set(data):
            return False
        self._both(node, {place: self._parts_of(node.inputs[place]) for place in data})
        return True

    def _both(self, node: FileNode, operands: dict[int, _Parts]) -> None:
        reals, imaginaries = (
            self._copy(node, {place: parts[half] for place, parts in operands.items()}) for half in (0, 1)
        )
        halves = zip(node.outputs, reals, imaginaries, strict=True)
        self._parts |= {name: _Parts(real, imaginary) for name, real, imaginary in halves if name}

    def _product(self, node: FileNode, places: list[int]) -> None:
        factors = {place: self._parts[node.inputs[place]] for place in places}
        if len(places) == 1:
            return self._both(node, factors)
        (left, (a, b)), (right, (c, d)) = factors.items()
        ac, bd, ad, bc = (
            self._copy(node, {left: x, right: y})[0] for x, y in ((a, c), (b, d), (a, d), (b, c))
        )
        self._parts[node.outputs[0]] = _Parts(self._call("sub", ac, bd), self._call("add", ad, bc))
        return None

    def _quotient(self, dividend: str, divisor: str, result: str) -> None:
        call, (a, b) = self._call, self._parts_of(dividend)
        if divisor in self._parts:
            # Dividing twice by the magnitude cannot overflow as its square would.
            magnitude = call("hypot", *self._parts[divisor])
            c, d = (call("div", part, magnitude) for part in self._parts[divisor])
            a, b = (
                call("add", call("mul", a, c), call("mul", b, d)),
                call("sub", call("mul", b, c), call("mul", a, d)),
            )
            divisor = magnitude
        self._parts[result] = _Parts(call("div", a, divisor), call("div", b, divisor))

    def _polar(self, magnitude: str, angle: str) -> _Parts:
        return _Parts(*(self._call("mul", magnitude, self._call(wave, angle)) for wave in ("cos", "sin")))

    def _parts_of(self, name: str) -> _Parts:
        return self._parts.get(name) or _Parts(name, self._call("zeros_like", name))

    def _stacked(self, name: str) -> str:
        stacked = self._call("stack", *self._parts[name], dim=-1)
        self._written[-1].input_lists = (2,)
        return stacked

    def _unstack(self, pairs: str, name: str) -> None:
        self._parts[name] = _Parts(*(self._call("select", pairs, dim=-1, index=half) for half in (0, 1)))

    def _returns_complex(self, node: FileNode) -> bool:
        # Arguments that are attributes have no place among the inputs.
        place = len(_BEFORE_RETURN_COMPLEX - node.attributes.keys())
        if "return_complex" in node.attributes or not any(node.inputs[place : place + 1]):
            return bool(node.attributes.get("return_complex"))
        stored = self._constants.get(node.inputs[place])
        if stored is None:
            node.blocker = "return_complex must be a constant"
        return bool(self._file.array(stored).all() if isinstance(stored, onnx.TensorProto) else stored)

    def _new_name(self) -> str:
        return f"complex part/{next(self._numbers)}"

    def _call(self, function: str, *inputs: str, **attributes: Any) -> str:
        name = self._new_name()
        self._written.append(FileNode("aten", function, name, list(inputs), [name], attributes))
        return name

    def _copy(self, node: FileNode, operands: dict[int, str], outputs: list[str] | None = None) -> list[str]:
        """The node with other operands at these places."""
        inputs = [operands.get(place, name) for place, name in enumerate(node.inputs)]
        outputs = outputs or [name and self._new_name() for name in node.outputs]
        name = f"{node.name}/{next(self._numbers)}"
        self._written.append(
            replace(node, name=name, inputs=inputs, outputs=outputs, attributes=dict(node.attributes))
        )
        return outputs


def _function(node: FileNode) -> str:
    """An ATen function's name, or a standard node's type."""
    if aten_nodes.is_aten(node):
        return aten_nodes.function_of(node).removesuffix("_")
    return "" if node.domain else node.op_type
