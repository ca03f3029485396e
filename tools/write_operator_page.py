"""Writes docs/supported-operators.md from the catalog. Run it after tools/index_lowerings.py."""

import textwrap
from collections import defaultdict
from pathlib import Path

import opregistry

PAGE = Path(__file__).parents[1] / "docs" / "supported-operators.md"
HEAD = """# Supported operators

`tools/write_operator_page.py` generates this page. A name in bold has a core kernel. `opregistry lookup NAME`
gives an operator's attributes and aliases, and `opregistry list` the reason for each that is left out.
"""


def page() -> str:
    by_framework = defaultdict(list)
    for op in opregistry.list_operators():
        by_framework[op.framework].append(op)
    sections = []
    for framework, operators in by_framework.items():
        supported = [op for op in operators if op.supported]
        names = ", ".join(
            f"**`{op.name}`**" if "kernel" in op.support else f"`{op.name}`" for op in supported
        )
        sections.append(
            f"## {framework}\n\n{len(supported)} of {len(operators)} names.\n\n{textwrap.fill(names, 120)}\n"
        )
    return "\n".join([HEAD, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
