"""`verify`."""

from __future__ import annotations

from pathlib import Path

from opregistry.api.verification import Compared, Verification
from opregistry.cli.loading import load_model
from opregistry.cli.options import Source
from opregistry.cli.terminal import FAILED, counted, running, say, say_table


def verify_model(
    source: Source, file: Path, rtol: float, atol: float | None, native: bool | None, device: str
) -> int:
    model = load_model(source)
    with running(f"Running {source.path}"):
        result = model.verify(file, rtol=rtol, atol=atol, native=native, device=device)
    say_table((each.tensor.name, each.tensor, *_verdict(each)) for each in result.outputs)
    _say_layers(result)
    matched = [each.difference.matches for each in result.outputs if each.difference]
    limits = f"rtol {rtol:g}, atol {'scaled to each output' if atol is None else format(atol, 'g')}"
    say(f"Outputs that match the recording: {sum(matched)} of {len(matched)} ({limits}).", bold=True)
    return 0 if result.matches else FAILED


def _verdict(compared: Compared) -> tuple[str, str]:
    found = compared.difference
    return ("matches" if found.matches else "DIFFERS", found.text) if found else ("not recorded", "")


def _say_layers(result: Verification) -> None:
    count, recorded = len(result.layers), result.recorded_layers
    if count and (found := (last := result.layers[-1]).difference) and not found.matches:
        say(f"The first layer that differs is {last.node}, after {counted(count - 1, 'matching tensor')}.")
        say(f"  {last.tensor.name}: {found.text}")
    elif count:
        say(f"Inner tensors: all {count} that were compared match, of {recorded} recorded.")
    elif recorded:
        say(f"None of the {recorded} recorded inner tensors has a name that the model uses.")
    elif not result.matches:
        say("A recording made with --layers would show the first layer that differs.")
