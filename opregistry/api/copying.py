"""Copies a model's weights into a PyTorch module that someone else wrote."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opregistry.api.model import Inputs, Model, load
from opregistry.core.arrays import dense
from opregistry.errors import Error, FileError
from opregistry.execution.feeds import checked_arrays, explaining
from opregistry.execution.runner import examples_of, require_torch
from opregistry.formats import reading
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.io.files import StrPath

if TYPE_CHECKING:
    import torch

# Whether a file of this kind stores linear weights as [in, out].
_TRANSPOSES = {".pdparams": True, ".pdiparams": True, ".params": False, ".pb": False}


def copy_weights(
    model: Model | StrPath | Mapping[str, Any],
    twin: torch.nn.Module,
    example_inputs: Inputs | Sequence[Any] | Any = None,
) -> dict[str, str]:
    """Fills `twin`, or raises an Error that names the first layer to differ and leaves it as it was.

    model: a loaded model or its path, whose layers are matched with the twin's by running both. Or a weights
        file with no graph, or its arrays by name, which are matched by order and shape and not compared.
    example_inputs: by name, or in order. The twin is given them in the order of `model.input_names`.

    Returns, for each of the twin's layers, the legacy name of its first weight. With no graph, it returns the
    legacy name for each of the twin's tensors.
    """
    require_torch("copy_weights")
    from opregistry.backends.torch.twins.by_order import copy_by_order
    from opregistry.backends.torch.twins.by_running import copy_by_running
    from opregistry.backends.torch.twins.trial import check_twin

    check_twin(twin)
    transposed = None
    if isinstance(model, str | os.PathLike):
        transposed = _TRANSPOSES.get(Path(model).suffix.lower())
        model = _opened(Path(model), can_run=example_inputs is not None)
    listed = _in_order(example_inputs)
    if isinstance(model, Mapping):
        weights = {name: _array(value, f"The weight {name!r}") for name, value in model.items()}
        return copy_by_order(weights, twin, transposed, [_array(each, "The example") for each in listed])
    if not isinstance(model, Model):
        raise Error(f"copy_weights takes a model, a path or a dict of arrays, not {type(model).__name__}.")
    if not isinstance(example_inputs, Mapping):
        if len(listed) != len(model.input_names):
            raise Error(f"copy_weights runs the model, and needs an example of each of {model.input_names}.")
        example_inputs = dict(zip(model.input_names, listed, strict=True))
    source = model._source
    arrays = checked_arrays(source, example_inputs, complete=True)
    with explaining(source, examples_of(arrays)):
        lowered = lower(source, Target("torch", native=False), examples_of(arrays))
    return copy_by_running(lowered, twin, list(arrays.values()))


def _opened(path: Path, can_run: bool) -> Model | Mapping[str, Any]:
    """The graph beside a weights file is the better guide, where there is an example to run it on."""
    weights = reading.weights_in(path) if path.is_file() else None
    if weights is None:
        return load(path)
    try:
        return load(path) if can_run else weights
    except FileError:
        return weights


def _array(value: Any, what: str) -> np.ndarray:
    return dense(value.detach().cpu() if hasattr(value, "detach") else value, what)


def _in_order(examples: Any) -> list[Any]:
    if isinstance(examples, Mapping):
        return list(examples.values())
    return [] if examples is None else list(examples) if isinstance(examples, list | tuple) else [examples]
