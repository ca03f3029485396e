"""The public interface as lines, each of which a later release must still give."""

import inspect

import torch
import typer.main

import opregistry
import opregistry.plugins
import opregistry.torch
from opregistry.backends.torch.ops.signatures import namespace
from opregistry.cli.commands import app
from opregistry.core import _core


def _of_callable(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else place
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name} ({where}) {each.name}{default}"


def _of_module(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield from _of_callable(path, value) if inspect.isfunction(value) else [path]
        if inspect.isclass(value) and module is opregistry:
            for member, each in vars(value).items():
                if not member.startswith("_") and inspect.isfunction(each):
                    yield from _of_callable(f"{path}.{member}", each)
                elif not member.startswith("_"):
                    yield f"{path}.{member}"


def _of_commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"opregistry {name}"
        for parameter in command.params:
            yield from (f"opregistry {name} {flag}" for flag in parameter.opts if flag.startswith("-"))


def _of_kernels():
    """Their arguments go by position too, so new ones belong at the end."""
    for op in _core.all_operators():
        if not op.is_open:
            schema = getattr(getattr(torch.ops, namespace(op.framework)), op.name).default._schema
            yield f"torch.ops.{op.framework}.{op.name}({' '.join(each.name for each in schema.arguments)}"


def lines():
    return [*_of_module(opregistry), *_of_module(opregistry.plugins), *_of_commands(), *sorted(_of_kernels())]
