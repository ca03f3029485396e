"""What is known of every legacy operator. Reading it imports neither onnx nor a lowering."""

from opregistry.catalog.entry import Attribute, Entry
from opregistry.catalog.search import entries, find, matches, resolve, suggestions
from opregistry.catalog.sources import frameworks

__all__ = ["Attribute", "Entry", "entries", "find", "frameworks", "matches", "resolve", "suggestions"]
