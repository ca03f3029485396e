"""Settles the sizes that a symbol leaves to be inferred backwards, as in `_zeros(shape=(0, 16))`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from opregistry.formats.mxnet.families import keeps_shape, wants_equal_shapes
from opregistry.formats.mxnet.symbol import Node, Reference, Symbol

# A tensor, and one of its axes.
Place = tuple[Reference, int]

_FILLS = ("_zeros", "_ones", "_full", "_npi_full", "_npi_zeros", "_npi_ones", "_zeros_without_dtype")
_KEEP_BATCH = ("FullyConnected", "Convolution", "Deconvolution", "Pooling", "Flatten")


def settle_open_sizes(symbol: Symbol) -> None:
    """Each such tensor is made with sizes of 1, and then broadcast like one that it is combined with.

    A size that nothing tells becomes -1, which the operator refuses.
    """
    unknown = -1 if symbol.numpy_mode else 0
    _open_ranges(symbol, unknown)
    readers = symbol.readers()
    for index, node in enumerate(list(symbol.nodes)):
        shape = list(node.ints("shape"))
        if node.op not in _FILLS or unknown not in shape:
            continue
        made = symbol.add(fill := Node(node.op, node.name, dict(node.attributes), []))
        symbol.nodes[index] = Node("_copy", node.name, {}, [made])
        for axis in [axis for axis, size in enumerate(shape) if size == unknown]:
            partners = _partners(symbol, readers, ((index, 0), axis))
            found = next((each for each in partners if index not in symbol.ancestry([each[0][0]])), None)
            shape[axis] = 1 if found else -1
            if found:
                axes = {"lhs_axes": str(axis), "rhs_axes": str(found[1])}
                made = symbol.add(Node("broadcast_like", node.name, axes, [made, found[0]]))
                symbol.nodes[index].inputs = [made]
        fill.attributes["shape"] = str(tuple(shape))


def _open_ranges(symbol: Symbol, unknown: int) -> None:
    """An _arange that infers its stop becomes a range as long as a tensor of an open size."""
    for index, node in enumerate(list(symbol.nodes)):
        if node.op == "_arange" and node.value("infer_range") and node.value("stop") is None:
            fill = {"shape": f"({unknown},)", "dtype": node.attributes.get("dtype", "float32")}
            steps = {key: text for key, text in node.attributes.items() if key in ("start", "step", "repeat")}
            like = symbol.add(Node("_zeros", node.name, fill, []))
            symbol.nodes[index] = Node("_contrib_arange_like", node.name, steps, [like])


def _partners(
    symbol: Symbol, readers: dict[Reference, list[tuple[int, int]]], start: Place
) -> Iterator[Place]:
    """The places whose size must equal that of `start`, nearest first."""
    queue, seen = deque([start]), {start}
    while queue:
        tensor, axis = queue.popleft()
        for index, slot in readers.get(tensor, ()):
            node = symbol.nodes[index]
            if (node.op == "RNN" and slot in (2, 3) and axis == 1) or (
                node.op == "_foreach" and slot and axis == 0
            ):
                yield node.inputs[0], 1
            elif _ties_inputs(node, axis):
                yield from ((other, axis) for other in node.inputs if other != tensor)
            after = _axis_after(node, slot, axis)
            if after is not None and ((index, 0), after) not in seen:
                seen.add(((index, 0), after))
                queue.append(((index, 0), after))


def _ties_inputs(node: Node, axis: int) -> bool:
    if node.op == "Concat":
        return bool(node.value("dim", 1) != axis)
    return wants_equal_shapes(node) or node.op in ("stack", "where")


def _axis_after(node: Node, slot: int, axis: int) -> int | None:
    if node.op in ("expand_dims", "stack"):
        added = node.value("axis", 0)
        return axis + (0 <= added <= axis) if isinstance(added, int) else None
    if node.op in ("SliceChannel", "slice_axis"):
        cut = node.value("axis", 1)
        if cut == axis or not isinstance(cut, int):
            return None
        return axis - (bool(node.value("squeeze_axis")) and 0 <= cut < axis)
    if node.op == "_contrib_arange_like":
        return axis if node.value("axis") is None else None
    kept = _ties_inputs(node, axis) or (
        slot == 0 and (keeps_shape(node) or (axis == 0 and node.op in _KEEP_BATCH))
    )
    return axis if kept else None
