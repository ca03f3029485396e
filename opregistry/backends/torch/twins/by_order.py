"""Matches a twin's tensors with those of a weights file that has no graph, by order and shape."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from opregistry.backends.torch.convert import to_tensor
from opregistry.backends.torch.failures import FAILURES, cause_of
from opregistry.backends.torch.twins.tensors import own_tensors
from opregistry.backends.torch.twins.trial import check_arity, commit, trial_copy
from opregistry.errors import Error

# How the three frameworks and torch end the name of each vector. Whatever has more axes is a weight.
_ROLES = {
    "mean": r"mean|_rm|\.w_1",
    "variance": r"var|variance|_riv|\.w_2",
    "bias": r"bias(_[ih]h\w*)?|beta|offset|shift|[._]b(_\d)?",
    "weight": r"weights?|gamma|scale|alpha|slope|[._][sw](_0)?",
}
_ADVICE = "Load the model with its graph, which tells. The twin is unchanged."

# For each role, the names of its tensors in order, with their shapes less the axes of size 1.
Listing = dict[str, dict[str, tuple[int, ...]]]


def copy_by_order(
    arrays: Mapping[str, np.ndarray], twin: nn.Module, transposed: bool | None, examples: Sequence[np.ndarray]
) -> dict[str, str]:
    """`transposed` tells whether linear weights are stored as [in, out], where that is known."""
    given = {name: to_tensor(array) for name, array in arrays.items()}
    given = {name: tensor for name, tensor in given.items() if tensor.is_floating_point()}
    kept = twin.state_dict().keys()
    own = {path: each for path, each in (*twin.named_parameters(), *twin.named_buffers()) if path in kept}
    own = {path: tensor for path, tensor in own.items() if tensor.is_floating_point()}
    stored, values = _listing(given, "file"), {}
    if not stored["mean"] and not stored["variance"]:
        # Caffe2's AffineChannel has no statistics. These make a batch norm a plain scale and shift.
        for path in [path for path in own if path.endswith(("running_mean", "running_var"))]:
            eps = getattr(twin.get_submodule(path.rpartition(".")[0]), "eps", 0)
            values[path] = torch.full(own.pop(path).shape, 1 - eps if path.endswith("var") else 0.0)

    linear = {
        f"{name}.weight".lstrip(".") for name, each in twin.named_modules() if isinstance(each, nn.Linear)
    }
    linear = {path for path in linear & own.keys() if own[path].squeeze().dim() == 2}
    found, errors = {}, []
    for flips in (False, True) if transposed is None and linear else (bool(transposed),):
        try:
            as_stored = {path: each.T if flips and path in linear else each for path, each in own.items()}
            found[flips] = _pairs(_listing(as_stored, "twin"), stored)
        except Error as error:
            errors.append(error)
    if not found:
        raise errors[0]
    if len(found) > 1:
        raise Error(f"The weight for {min(linear)!r} fits both as it is and transposed. {_ADVICE}")
    [(flips, pairs)] = found.items()
    if examples:
        _check_running_order(twin, examples)
    for path, name in pairs.items():
        tensor = given[name].squeeze()
        values[path] = (tensor.T if flips and path in linear else tensor).reshape(own[path].shape)
    commit(twin, values)
    return pairs


def _listing(tensors: Mapping[str, Tensor], owner: str) -> Listing:
    listing: Listing = {role: {} for role in _ROLES}
    for name, tensor in tensors.items():
        shape = tuple(tensor.squeeze().shape)
        roles = (role for role, ending in _ROLES.items() if re.search(f"({ending})$", name))
        if (role := "weight" if len(shape) > 1 else next(roles, None)) is None:
            raise Error(
                f"The name of the {owner}'s {name!r} does not say what kind of vector it is. {_ADVICE}"
            )
        listing[role][name] = shape
    return listing


def _by_shape(shapes: Mapping[str, tuple[int, ...]]) -> dict[tuple[int, ...], list[str]]:
    groups = defaultdict(list)
    for name, shape in shapes.items():
        groups[shape].append(name)
    return groups


def _pairs(own: Listing, stored: Listing) -> dict[str, str]:
    groups = [(role, _by_shape(own[role]), _by_shape(stored[role])) for role in reversed(_ROLES)]
    for role, paths, names in groups:
        for shape in [*paths, *names]:
            if len(paths[shape]) != len(names[shape]):
                raise Error(
                    f"The twin has {len(paths[shape])} and the file {len(names[shape])} of the kind {role} "
                    f"{list(shape)}, such as {max(paths[shape], names[shape], key=len)[-1]!r}. {_ADVICE}"
                )
    in_order = all(list(own[role].values()) == list(stored[role].values()) for role in _ROLES)
    pairs: dict[str, str] = {}
    for _, paths, names in groups:
        for shape, rivals in names.items():
            if len(rivals) > 1 and not (in_order and _counts_upwards(rivals)):
                raise Error(
                    f"It is ambiguous whether {rivals[0]!r} or {rivals[1]!r} goes into {paths[shape][0]!r}: "
                    f"they have one shape, and the file is not in the twin's order. {_ADVICE}"
                )
            pairs.update(zip(paths[shape], rivals, strict=True))
    return pairs


def _counts_upwards(names: Sequence[str]) -> bool:
    """A file that is sorted by name has conv10 before conv2."""
    numbers = defaultdict(list)
    for name in names:
        numbers[re.sub(r"\d+", "0", name)].append([int(each) for each in re.findall(r"\d+", name)])
    is_sorted = list(names) == sorted(names)
    return not is_sorted or all(a < b for listed in numbers.values() for a, b in pairwise(listed))


def _check_running_order(twin: nn.Module, examples: Sequence[np.ndarray]) -> None:
    """A file's order is that of declaration in some frameworks, and that of use in others."""
    trial = trial_copy(twin, torch.float32)
    check_arity(trial, len(examples))
    names = {module: name for name, module in trial.named_modules() if own_tensors(module)}
    called: dict[nn.Module, None] = {}
    with ExitStack() as hooks, torch.no_grad():
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(lambda each, _: called.setdefault(each)))
        try:
            trial(*(x.float() if x.is_floating_point() else x for x in map(to_tensor, examples)))
        except FAILURES as error:
            raise Error(f"The twin fails on the example: {cause_of(error)}") from None
    declared, latest = list(names), dict[object, nn.Module]()
    for module in called:
        shapes = tuple(each.shape for each in own_tensors(module).values())
        earlier = latest.get(shapes, module)
        if declared.index(earlier) > declared.index(module):
            raise Error(
                f"The twin declares {names[module]!r} before {names[earlier]!r} and runs it after. They have "
                f"one shape, so it is ambiguous which comes first in the file. {_ADVICE}"
            )
        latest[shapes] = module
