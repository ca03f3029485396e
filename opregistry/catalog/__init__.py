"""What is known of every legacy operator. Reading it imports neither onnx nor a lowering."""

from opregistry.catalog.entry import Attribute, Entry, SourceName
from opregistry.catalog.search import entries, find, matches, resolve, suggestions
from opregistry.catalog.sources import frameworks

__all__ = [
    "Attribute",
    "Entry",
    "SourceName",
    "entries",
    "find",
    "frameworks",
    "matches",
    "resolve",
    "suggestions",
]
