"""Retells onnxruntime's errors."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import checks

# A C++ file and function, with which most of onnxruntime's messages begin.
_SOURCE_LOCATION = r"/\S+:\d+ .*?\) (?:const )?(?:\[with .*?\] )?"


class MissingKernel(UnsupportedError):
    """onnxruntime does not have an operator for one of the graph's types."""


class NodeFailure(Error):
    """`node` is onnxruntime's name for it, which holds the name of its legacy node."""

    def __init__(self, message: str, node: str = "", cause: str = "") -> None:
        super().__init__(message)
        self.node, self.cause = node, cause


def translated(error: Exception) -> Error:
    """Cuts onnxruntime's message down to the node and the cause."""
    message = " ".join(str(error).split())
    if "NOT_IMPLEMENTED" in message:
        return MissingKernel("onnxruntime cannot run this graph: " + message.rpartition(" : ")[2])
    # A failure in a subgraph is wrapped in that of the node that ran it.
    *_, inner = message.split("Non-zero status code")
    node = re.search(r"Name:'(.*?)' Status Message: (.*)", inner)
    cause = re.sub(_SOURCE_LOCATION, "", node[2] if node else message.rpartition(" : ")[2], count=1)
    cause = cause.rpartition(" was false. ")[2] or cause
    if node is None:
        return Error(f"onnxruntime failed: {cause}")
    cause = checks.message_in(node[1]) or cause
    return NodeFailure(f"Node {node[1].rpartition('/')[0] or node[1]!r} failed: {cause}", node[1], cause)


def also_ours(ours: Any, theirs: Any, arguments: tuple[Any, ...]) -> Exception:
    """An error that code written for onnxruntime catches, and code written for opregistry too."""
    return _joined(ours, ValueError if issubclass(theirs, UnicodeError) else theirs)(*arguments)


@cache
def _joined(ours: type[Error], theirs: type[Exception]) -> type[Exception]:
    members = {"__module__": "opregistry", "__reduce__": lambda self: (also_ours, (ours, theirs, self.args))}
    return type(theirs.__name__, (ours, theirs), members)
