"""Every command's arguments and help. Each imports its work only when it runs, as onnx is slow to import."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opregistry import __version__
from opregistry.cli import options
from opregistry.cli.terminal import say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"opregistry {__version__}")
        raise typer.Exit


@app.callback()
def _opregistry(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run, look up and port Caffe2, MXNet, Paddle and old ONNX models, with no legacy framework installed."""


@app.command()
def lookup(
    name: Annotated[str, Argument(metavar="NAME", help="A name or alias, such as paddle::p_norm.")],
    as_json: options.Json = False,
) -> None:
    """Describe a legacy operator: inputs, attributes, quirk, support and equivalents."""
    from opregistry.cli.operators import show_matches

    show_matches(name, as_json)


@app.command("list")
def list_(
    framework: Annotated[str | None, Option(metavar="NAME", help="Such as caffe2, mxnet or paddle.")] = None,
    supported: Annotated[bool, Option("--supported", help="Leave out those that do not run.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the legacy operators, and how each is supported."""
    from opregistry.cli.operators import show_all

    show_all(framework, supported, as_json)


@app.command()
def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="OUT.npz", help="Save the outputs under their names.")
    ] = None,
    weights: options.Weights = None,
    outputs: options.Outputs = None,
    native: options.Native = None,
    device: options.Device = "cpu",
) -> None:
    """Run a model, and summarise its outputs."""
    from opregistry.cli.run import run_model

    run_model(options.Source(model, weights, outputs), inputs or [], out, native, device)


@app.command()
def port(
    model: options.ModelPath,
    out: Annotated[Path, Option("-o", "--out", metavar="OUT", help="The file to write.")],
    to: Annotated[options.Form, Option(help="What to write.")] = options.Form.ONNX,
    inputs: options.Inputs = None,
    weights: options.Weights = None,
    outputs: options.Outputs = None,
    native: Annotated[bool, Option("--native", help="Keep core operators.")] = False,
) -> None:
    """Write a model as standard ONNX, as PyTorch source, or as bare weights."""
    from opregistry.cli.port import port_model

    port_model(options.Source(model, weights, outputs), out, to, inputs or [], native)
