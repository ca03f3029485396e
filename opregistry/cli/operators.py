"""`lookup` and `list`. They must answer at once, so nothing here imports NumPy, onnx or torch."""

from __future__ import annotations

import dataclasses
from typing import Any

from opregistry import catalog
from opregistry.api.operators import Operator, list_operators
from opregistry.cli.terminal import counted, say, say_json, say_table


def show_matches(name: str, as_json: bool) -> None:
    found = [Operator(entry) for entry in catalog.matches(name)]
    if as_json:
        say_json([_record(op) for op in found])
        return
    for index, op in enumerate(found):
        if index:
            say()
        _show(op)


def show_all(framework: str | None, only_supported: bool, as_json: bool) -> None:
    known = list_operators(framework)
    supported = [op for op in known if op.supported]
    shown = supported if only_supported else known
    if as_json:
        say_json([_record(op) for op in shown])
        return
    rows = [
        (op.qualified_name, op.support + (f"; also named {', '.join(op.aliases)}" if op.aliases else ""))
        for op in shown
    ]
    say_table(rows, header=("operator", "support"), indent="")
    say(f"{len(supported):,} of {counted(len(known), 'operator')} are supported.")


def _show(op: Operator) -> None:
    say(op.qualified_name, bold=True)
    attributes = [
        _attribute_text(each) + _own_default_text(op, each.name) for each in op.attributes.values()
    ] or ["none"]
    rows = [
        ("called by", f"{op.source.name}({op.source.signature or '...'})" if op.source else ""),
        ("aliases", ", ".join(op.aliases)),
        ("support", _support_text(op)),
        ("inputs", ", ".join(map(_port_text, op.inputs)) or "none recorded"),
        ("outputs", ", ".join(map(_port_text, op.outputs))),
        *(("" if index else "attributes", text) for index, text in enumerate(attributes)),
        ("quirk", op.quirk),
        ("devices", ", ".join(op.devices) + " (computes on the host)" * op.computes_on_host),
        ("dtypes", ", ".join(op.dtypes)),
        ("ONNX", op.onnx),
        ("PyTorch", op.torch),
    ]
    say_table(row for row in rows if row[1])


def _support_text(op: Operator) -> str:
    if op.support == "not supported":
        return "not supported: it has neither a core kernel nor a lowering"
    return op.support


def _port_text(name: str) -> str:
    kind = {"?": " (optional)", "*": " (list)"}.get(name[-1:], "")
    return name.rstrip("?*") + kind


def _attribute_text(attribute: catalog.Attribute) -> str:
    text = attribute.name + (f": {attribute.type}" if attribute.type else "")
    if attribute.required:
        text += " (required)"
    elif attribute.default is not None:
        text += f" = {attribute.default!r}"
    return text + (f", one of {', '.join(map(str, attribute.choices))}" if attribute.choices else "")


def _own_default_text(op: Operator, attribute: str) -> str:
    if op.source is None or attribute not in op.source.defaults:
        return ""
    own = catalog.resolve(op.qualified_name).attributes[attribute]
    return "" if own.required else f" (the operator's own default is {own.default!r})"


def _record(op: Operator) -> dict[str, Any]:
    fields = ["framework", "name", "aliases", "supported", "support", "inputs", "outputs"]
    fields += ["quirk", "devices", "computes_on_host", "dtypes", "onnx", "torch"]
    attributes = {name: dataclasses.asdict(each) for name, each in op.attributes.items()}
    source = op.source and dataclasses.asdict(op.source)
    return {field: getattr(op, field) for field in fields} | {"attributes": attributes, "source": source}
