"""Every command's arguments and help. Each imports its work only when it runs, as onnx is slow to import."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opregistry._version import VERSION
from opregistry.cli import options
from opregistry.cli.terminal import say, working
from opregistry.core import build_kind

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"opregistry {VERSION} ({build_kind()})")
        raise typer.Exit


@app.callback()
def _opregistry(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and build.")
    ] = False,
) -> None:
    """Run, look up and port Caffe2, MXNet, Paddle and old ONNX models, with no legacy framework installed.

    Every command takes --plugin FILE, a .so or .py file of your own operators, and --replace, which lets them
    take the place of built-in ones.
    """


@app.command()
def lookup(
    name: Annotated[str, Argument(metavar="NAME", help="Such as paddle::p_norm or gluon.nn.BatchNorm.")],
    as_json: options.Json = False,
) -> None:
    """Describe a legacy operator: inputs, attributes, quirk, support and equivalents."""
    from opregistry.cli.operators import show_matches

    show_matches(name, as_json)


@app.command("exec", context_settings={"allow_interspersed_args": False})
def exec_(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or with -m a module.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[ARG ...]", help="The script's own.")] = None,
    is_module: Annotated[bool, Option("-m", help="SCRIPT is the name of a module.")] = False,
) -> None:
    """Run an old program unedited, with mxnet, paddle and caffe2 served by opregistry."""
    from opregistry.compat import run_program

    run_program(script, arguments or (), is_module=is_module)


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
def inspect(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    weights: options.Weights = None,
    mappings: options.Mappings = None,
    era: options.Era = None,
    outputs: options.Outputs = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs and operators, and every blocker at once. It needs no weights."""
    from opregistry.cli.inspection import inspect_model

    source = options.Source(model, weights, outputs, mappings, era)
    raise typer.Exit(inspect_model(source, inputs or [], shapes or [], as_json))


@app.command()
def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="OUT", help="Save the outputs: a .npz, or a folder for many images."),
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="OUT", help="Draw the boxes, masks or classes: a .png, or a folder.")
    ] = None,
    threshold: Annotated[float, Option(metavar="X", help="The lowest score of a box that is drawn.")] = 0.5,
    weights: options.Weights = None,
    mappings: options.Mappings = None,
    era: options.Era = None,
    outputs: options.Outputs = None,
    native: options.Native = None,
    device: options.Device = "cpu",
    size: options.Size = None,
    channels: options.Channels = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Class names, one a line. The default is synset.txt.")
    ] = None,
) -> None:
    """Run a model, and summarise its outputs. With -i FOLDER, run it on each image there."""
    image = options.image_options(size, channels, mean, scale)
    from opregistry.cli.run import Job, run_model

    job = Job(inputs or [], image, out, draw, threshold, labels, native, device)
    raise typer.Exit(run_model(options.Source(model, weights, outputs, mappings, era), job))


@app.command()
def bench(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    weights: options.Weights = None,
    mappings: options.Mappings = None,
    era: options.Era = None,
    outputs: options.Outputs = None,
    device: options.Device = "cpu",
    threads: Annotated[int | None, Option(metavar="N", help="For the CPU. The default is all cores.")] = None,
    seconds: Annotated[float, Option(metavar="S", help="How long to time each route.")] = 1,
    size: options.Size = None,
    channels: options.Channels = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
) -> None:
    """Print the latency, the throughput and the slowest nodes of each way to run a model."""
    image = options.image_options(size, channels, mean, scale)
    from opregistry.cli.bench import bench_model

    source = options.Source(model, weights, outputs, mappings, era)
    bench_model(source, inputs or [], shapes or [], image, device, threads, seconds)


@app.command()
def port(
    models: Annotated[list[Path], Argument(metavar="MODEL ...", help="Graph files, folders or archives.")],
    out: Annotated[
        Path,
        Option(
            "-o", "--out", metavar="OUT", help="The file to write. A folder for torch, or for several models."
        ),
    ],
    to: Annotated[options.Form, Option(help="What to write.")] = options.Form.ONNX,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    opset: Annotated[int | None, Option(metavar="N", help="11 or later. The default is 17.")] = None,
    precision: Annotated[
        options.Precision, Option(help="Of the layers. Inputs and outputs keep their types.")
    ] = options.Precision.FLOAT32,
    calibration: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]FILE ...", help="For int8: images, .npy or .npz files, or folders of them."),
    ] = None,
    static: Annotated[
        bool, Option("--static", help="Fix every size, for TensorRT and NPUs. Results are padded.")
    ] = False,
    weights: options.Weights = None,
    mappings: options.Mappings = None,
    era: options.Era = None,
    outputs: options.Outputs = None,
    native: Annotated[
        bool, Option("--native", help="Keep core operators, which need opregistry where the result runs.")
    ] = False,
    losses: Annotated[
        bool, Option("--losses", help="For torch: keep loss heads, and add their labels.")
    ] = False,
    nested: Annotated[bool, Option("--nested", help="For torch: write repeated blocks as classes.")] = False,
    check: Annotated[bool, Option(help="Run the result, and compare it with the native path.")] = True,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="For torch: replace a model.py or weights that you wrote or changed."),
    ] = False,
    size: options.Size = None,
    channels: options.Channels = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
) -> None:
    """Write models as standard ONNX, as PyTorch source, or as bare weights."""
    image = options.image_options(size, channels, mean, scale)
    from opregistry.cli.port import Job, port_models

    deployment = precision, calibration or [], static
    job = Job(
        to, inputs or [], image, shapes or [], opset, native, losses, check, overwrite, nested, *deployment
    )
    raise typer.Exit(
        port_models([options.Source(model, weights, outputs, mappings, era) for model in models], out, job)
    )


@app.command()
def verify(
    model: options.ModelPath,
    recording: Annotated[Path, Argument(metavar="RECORDING.npz", help="As `opregistry recorder` makes one.")],
    rtol: Annotated[float, Option(min=0, metavar="X", help="Relative tolerance.")] = 1e-3,
    atol: Annotated[
        float | None,
        Option(min=0, metavar="X", help="Absolute tolerance. The default is scaled to each output."),
    ] = None,
    weights: options.Weights = None,
    mappings: options.Mappings = None,
    era: options.Era = None,
    native: options.Native = None,
    device: options.Device = "cpu",
) -> None:
    """Compare a model's outputs with those that the old framework gave."""
    from opregistry.cli.verify import verify_model

    source = options.Source(model, weights, None, mappings, era)
    raise typer.Exit(verify_model(source, recording, rtol, atol, native, device))


@app.command()
def recorder(framework: Annotated[options.Recorded, Argument(help="The old framework.")]) -> None:
    """Print a script that makes a recording for `verify`. It runs where the old framework is installed."""
    from opregistry.api.recording import script

    typer.echo(script(framework), nl=False)


@app.command()
def build(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="An operator's .cc and .cu files, or a folder.")
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="PLUGIN.so")],
    include_dirs: Annotated[
        list[Path] | None, Option("-I", metavar="FOLDER", help="Look for headers here.")
    ] = None,
    defines: Annotated[list[str] | None, Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None,
    libraries: Annotated[list[str] | None, Option("-l", metavar="NAME", help="Link a library.")] = None,
) -> None:
    """Compile your own Caffe2, MXNet or Paddle operators, unmodified, into a plugin."""
    from opregistry import plugins

    with working(f"Building {output}"):
        plugins.build(sources, output, include_dirs or [], defines or [], libraries or [])
    say(f"Wrote {output}. Load it with --plugin {output}.")
