"""Which file is the net, and which holds its weights."""

from __future__ import annotations

import re
from pathlib import Path

from opregistry.errors import FileError
from opregistry.formats.caffe2.netdef import head, sniff
from opregistry.formats.caffe2.weights import is_minidb, is_pickle
from opregistry.io.files import files_in

_NET_SUFFIXES = (".pb", ".pbtxt", ".prototxt", ".netdef", ".txt", ".model")
_DB_SUFFIXES = (".minidb", ".mdl", ".db")
_USUAL_NAME = re.compile(r"(?i)(.*[_.-])?(predict|init|run|exec)_net\.pb(txt)?|.*_(init|predict)\.pb(txt)?")
_ROLE = re.compile(r"(?i)(?<![a-z])(param_init|init|predict|pred|run|exec|deploy|net)(net)?(?![a-z])")


def is_net(file: Path) -> bool:
    """A usual name is enough, so that a damaged file is reported as one."""
    return file.is_file() and (_USUAL_NAME.fullmatch(file.name) is not None or sniff(file) is not None)


def find_net(path: Path) -> Path | None:
    if path.is_dir():
        return _only_net(path)
    if is_minidb(path):
        return path
    if is_pickle(path):
        raise FileError(f"{path} holds weights but no net. Load the net, and name this file as its weights.")
    if not is_net(path):
        return None
    nets, inits = _nets_in(path.parent)
    if path not in inits:
        return path
    if found := [net for net in nets if _family(net) == _family(path)] or nets:
        return _single(found, path.parent)
    raise FileError(f"{path} holds weights, and there is no net beside it.")


def weights_beside(net: Path) -> Path | None:
    """The init net of the same family of names, or else the only weights of the folder's only net."""
    nets, inits = _nets_in(net.parent)
    stores = [
        each
        for each in _files(net.parent)
        if is_pickle(each) or _is_database(each) or each.suffix.lower() == ".minidb"
    ]
    for candidates in (inits, stores):
        if named := _binary_first([each for each in candidates if _family(each) == _family(net)]):
            return _single(named, net.parent, "sets of weights")
    others = {_family(each) for each in nets} - {_family(net)}
    unclaimed = [each for each in inits or stores if _family(each) not in others]
    return _single(unclaimed, net.parent, "sets of weights") if unclaimed else None


def _files(folder: Path) -> list[Path]:
    try:
        return files_in(folder)
    except FileError:
        return []


def _is_database(file: Path) -> bool:
    return file.suffix.lower() in _DB_SUFFIXES and is_minidb(file)


def _nets_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The nets that compute, and the init nets."""
    files = [each for each in _files(folder) if each.suffix.lower() in _NET_SUFFIXES and is_net(each)]
    inits = [each for each in files if re.search(r"(?i)(?<![a-z])init", each.stem)]
    if not inits and len(files) > 1:
        inits = [each for each in files if _starts_with_weights(each) and "predict" not in each.stem.lower()]
    return [each for each in files if each not in inits], inits


def _starts_with_weights(file: Path) -> bool:
    found = sniff(file)
    return found is not None and "Given" in found[1]


def _family(file: Path) -> str:
    """What is left of a name without the words for a net's role."""
    return re.sub(r"[_.\s-]", "", _ROLE.sub("", file.stem)).lower()


def _only_net(folder: Path) -> Path | None:
    nets = _nets_in(folder)[0] or [
        each for each in _files(folder) if _is_database(each) and b"!!META_NET_DEF" in head(each)
    ]
    return _single(nets, folder) if nets else None


def _binary_first(files: list[Path]) -> list[Path]:
    """Exporters write a net in both forms under one name."""
    binary = {each.stem for each in files if each.suffix.lower() == ".pb"}
    return [each for each in files if each.suffix.lower() == ".pb" or each.stem not in binary]


def _single(files: list[Path], folder: Path, what: str = "models") -> Path:
    if len(distinct := _binary_first(files)) > 1:
        raise FileError(
            f"{folder} holds several {what}: {', '.join(each.name for each in distinct)}. Name one."
        )
    return distinct[0]
