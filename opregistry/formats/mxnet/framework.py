"""How MXNet spells attributes: every value is text."""

from __future__ import annotations

import re
from typing import Any

from opregistry.graph import Framework

_WORDS = {"True": True, "true": True, "False": False, "false": False, "None": None}
_HINTS = frozenset(
    {"lr_mult", "wd_mult", "ctx_group", "ctx", "workspace", "force_mirroring", "mirror_stage", "name"}
    | {"profiler_scope"}
)


def parse(text: str) -> Any:
    """Numbers, booleans, None and tuples, in Python 2's spelling too. Anything else stays text."""
    bare = text.strip()
    if bare in _WORDS:
        return _WORDS[bare]
    if bare[:1] + bare[-1:] in ("()", "[]"):
        # Tuples nest once, in the pairs of a pad_width.
        items = re.findall(r"[(\[][^()\[\]]*[)\]]|[^,\s][^,]*", bare[1:-1])
        return tuple(item if item.count("(") + item.count("[") > 1 else parse(item) for item in items)
    if re.fullmatch(r"[-+]?\d{1,30}L?", bare):
        return int(bare.removesuffix("L"))
    try:
        return float(bare)
    except ValueError:
        return text


def _is_hint(name: str) -> bool:
    return name in _HINTS or name.startswith(("__", "cudnn_")) or name.endswith(("_lr_mult", "_wd_mult"))


mxnet = Framework("mxnet", _is_hint, parse)
