"""From a name, as a user or a model file spells it, to entries."""

from __future__ import annotations

import difflib

from opregistry.catalog import source_names, sources
from opregistry.catalog.entry import Entry
from opregistry.catalog.source_names import loose_key
from opregistry.errors import UnknownOperatorError

# These name what exporters wrote. A bare name means one of theirs only if no legacy framework has it.
_ONLY_IN_ONNX_FILES = (
    "aten",
    "microsoft",
    "mmdeploy",
    "mqbench",
    "onnx",
    "openvino",
    "qonnx",
    "tensorflow",
    "tensorrt",
)


def find(framework: str, name: str) -> Entry | None:
    """The operator of exactly this framework that has this name or alias."""
    main = sources.spellings(framework).get(name) if framework in sources.frameworks() else None
    if main is None and (
        framework == "paddle.fluid" or (framework == "paddle" and name.startswith("custom_op."))
    ):
        # One plugin operator serves both of Paddle's program formats.
        bare = name.removeprefix("custom_op.")
        return sources.entry("paddle", bare) if any(sources.added("paddle", bare)) else None
    return None if main is None else sources.entry(framework, main)


def entries(framework: str | None = None) -> list[Entry]:
    return [
        sources.entry(each, name)
        for each in _searched(framework)
        for name in sorted(set(sources.spellings(each).values()))
    ]


def matches(query: str) -> list[Entry]:
    """Every operator that `name`, `framework::name` or a name in source code may mean. None is an error."""
    framework, _, name = query.strip().rpartition("::")
    searched = _searched(framework) if framework in ("", *sources.frameworks()) else []
    if found := [entry for each in searched if (entry := find(each, name))]:
        return found
    if found := source_names.matches(query.strip(), find):
        return found
    last = name.rpartition(".")[2]
    near = suggestions(last, framework) or suggestions(last)
    hint = f" Did you mean {', '.join(near)}?" if near else ""
    raise UnknownOperatorError(f"There is no operator {query!r}.{hint}")


def resolve(query: str) -> Entry:
    """The one operator that a name means. Within a framework, its main dialect comes first."""
    found = matches(query)
    found = [entry for entry in found if entry.framework not in _ONLY_IN_ONNX_FILES] or found
    if len({entry.framework.partition(".")[0] for entry in found}) > 1:
        names = ", ".join(
            dict.fromkeys(each.source.name if each.source else each.qualified_name for each in found)
        )
        raise UnknownOperatorError(f"Several frameworks have {query!r}. Choose one of {names}.")
    return found[0]


def suggestions(name: str, framework: str | None = None) -> list[str]:
    by_key: dict[str, dict[str, str]] = {}
    for each in sorted(_searched(framework), key=_ONLY_IN_ONNX_FILES.__contains__):
        for spelling in sources.spellings(each):
            family = each.partition(".")[0]
            by_key.setdefault(loose_key(spelling), {}).setdefault(family, f"{each}::{spelling}")
    keys = difflib.get_close_matches(loose_key(name), by_key, n=4, cutoff=0.7)
    return [qualified for key in keys for qualified in by_key[key].values()][:5]


def _searched(framework: str | None) -> list[str]:
    """A framework with its dialects, such as paddle.fluid, or all of them."""
    known = sources.frameworks()
    if framework and framework not in known:
        raise UnknownOperatorError(f"There is no framework {framework!r}. There are {', '.join(known)}.")
    return [each for each in known if not framework or framework in (each, each.partition(".")[0])]
