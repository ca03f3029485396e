"""Writes the catalog's JSON files, one operator to a line so that their diffs stay readable."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def dumps(records: Mapping[str, Mapping[str, Any]]) -> str:
    lines = [
        json.dumps(name) + ":" + json.dumps({k: v for k, v in record.items() if v}, separators=(",", ":"))
        for name, record in sorted(records.items())
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"
