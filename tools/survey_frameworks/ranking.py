"""From what a probe saw in a function to the operators that it stands for, the main one first."""

import re
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from opregistry import catalog
from opregistry.formats.mxnet.framework import parse

# Functions call these to prepare their arguments.
PREPARING = re.compile(
    r"(?i)_*(npi_)?(cast|assign(_value)?|fill_constant|full(_like|_int_array)?|shape(64)?|(un)?squeeze2?|reshape2?"
    r"|transpose2?|expand_dims|zeros|ones|array|empty|copy(to)?|numel|(npu_)?identity|swapaxis|data|rnn_param_concat)_?"
)
NO_OPERATORS = re.compile(r"(set|get|is|in|enable|disable|save|load|create)(_.*)?|summary|flops|[A-Z]\w+Aug")
MOST_OPERATORS = 6


def entry_of(path, record):
    """[operators, signature, defaults by operator], or None if the name stands for no operator."""
    name = path.rpartition(".")[2]
    depths = {}
    calls = record["calls"]
    if re.fullmatch(r"paddle\.nn\.(LSTM|GRU|SimpleRNN)", path):
        calls = [("paddle", "rnn", 0)]  # they reach it through a method, which the probe does not follow
    if path.startswith("mxnet.ndarray.contrib."):
        calls = [("mxnet", f"_{name}", 0), *calls]  # a symbol's control flow, which arrays run in Python
    for dialect, spelling, depth in calls:
        for entry in _entries(dialect, spelling):
            depths[entry.qualified_name] = min(depth, depths.get(entry.qualified_name, depth))
    if NO_OPERATORS.fullmatch(name):
        depths = {each: depth for each, depth in depths.items() if _likeness(name, each) == 1}
    main = {
        each: depth for each, depth in depths.items() if _likeness(name, each) == 1 or not _prepares(each)
    }
    kept = main or {each: depth for each, depth in depths.items() if depth == 0}
    if not kept and name.islower():
        kept = {each: depth for each, depth in depths.items() if depth == 1}
    if not kept:
        return None
    nearest = [each for each in kept if kept[each] == min(kept.values()) or _likeness(name, each) == 1]
    if any(each.startswith("paddle::") for each in nearest):
        nearest = [each for each in nearest if each.startswith("paddle::")]
    if rank_word := re.search(r"[23]d", name.lower()):
        nearest = [each for each in nearest if not re.search(rf"(?!{rank_word[0]})[23]d", each)] or nearest
    words = [value.lower() for value in record.get("defaults", {}).values() if isinstance(value, str)]

    def rank(qualified):
        likeness = _likeness(name, qualified)
        is_default = any(qualified.partition("::")[2].startswith(word + "_") for word in words)
        return likeness < 1, not (is_default and likeness > 0.3), -likeness * (likeness > 0.5)

    ranked = sorted(nearest, key=rank)[:MOST_OPERATORS]
    # A parameter means the same only to the main operator, and to its variants.
    variants = [
        each for each in ranked if each.split("_")[-1] == ranked[0].split("_")[-1] or "settings" in record
    ]
    defaults = {each: found for each in variants if (found := _own_defaults(each, record))}
    return [" ".join(ranked), record["signature"], *([defaults] if defaults else [])]


def _entries(dialect, spelling):
    if "*" in spelling:
        return [
            each
            for each in catalog.entries(dialect)
            if len(spelling) > 4 and fnmatchcase(each.name, spelling)
        ]
    others = [spelling.replace("_npi_", "_np_"), spelling.rstrip("_"), spelling + "_"]
    return [entry for each in (spelling, *others) if (entry := catalog.find(dialect, each))][:1]


def _prepares(qualified):
    return PREPARING.fullmatch(qualified.partition("::")[2])


def _likeness(name, qualified):
    entry = catalog.resolve(qualified)
    keys = [
        re.sub(r"_contrib_|_np[ix]?_|_image_|_v\d$|_", "", each).lower()
        for each in (entry.name, *entry.aliases)
    ]
    return max(SequenceMatcher(None, name.replace("_", "").lower(), key).ratio() for key in keys)


def _own_defaults(qualified, record):
    """Those that the operator has too, of the same type, with another value."""
    entry = catalog.resolve(qualified)
    settings = {key: parse(text) for key, text in record.get("settings", {}).get(entry.name, {}).items()}
    found = {}
    for key, value in (record.get("defaults", {}) | settings).items():
        attribute = entry.attributes.get(key)
        if attribute is None or value is None or (attribute.choices and value not in attribute.choices):
            continue
        value = float(value) if attribute.type == "float" and type(value) is int else value
        fits = key in settings or type(value).__name__ == attribute.type
        is_close = type(value) is type(attribute.default) is float and abs(
            value - attribute.default
        ) <= 1e-6 * abs(value)
        if fits and value != attribute.default and not is_close:
            found[key] = value
    return found
