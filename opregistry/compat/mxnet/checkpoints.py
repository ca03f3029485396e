"""A symbol file with its PREFIX-NNNN.params."""

from __future__ import annotations

from collections.abc import Mapping

from opregistry.compat.mxnet import nd_functions, symbol
from opregistry.compat.mxnet.ndarray import NDArray
from opregistry.compat.mxnet.symbol import Symbol

__all__ = ["load_checkpoint", "load_params", "save_checkpoint"]

Params = dict[str, NDArray]


def read_params(fname: str) -> tuple[Params, Params]:
    """The arguments, and the auxiliary states."""
    stored = nd_functions.load(fname) or {}
    if isinstance(stored, list) or not all(":" in name for name in stored):
        raise ValueError(f"{fname} is no checkpoint: its names do not begin with arg: or aux:.")
    arguments, states = (
        {name[4:]: each for name, each in stored.items() if name[:4] == kind} for kind in ("arg:", "aux:")
    )
    return arguments, states


def save_params(fname: str, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
    kinds = {"arg": arg_params, "aux": aux_params}
    nd_functions.save(fname, {f"{kind}:{name}": each for kind in kinds for name, each in kinds[kind].items()})


def load_params(prefix: str, epoch: int) -> tuple[Params, Params]:
    return read_params(f"{prefix}-{int(epoch):04}.params")


def load_checkpoint(prefix: str, epoch: int) -> tuple[Symbol, Params, Params]:
    return symbol.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


def save_checkpoint(
    prefix: str,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")
    save_params(f"{prefix}-{int(epoch):04}.params", arg_params, aux_params)
