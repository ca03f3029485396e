"""Compiles legacy operator sources against the compatibility headers."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opregistry.core import _core, installed_folder
from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.io.files import StrPath, read_bytes, replacing

_PACKAGE = installed_folder()
_HEADERS = _PACKAGE / "include"
_MXNET_TREE = _HEADERS / "mxnet" / "src" / "operator"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_HELP = "docs/plugins.md lists what the headers provide."


def cmake_dir() -> Path:
    """What to give CMake as `opregistry_DIR`."""
    return _PACKAGE / "cmake"


def build(
    sources: Sequence[StrPath],
    output: StrPath,
    include_dirs: Sequence[StrPath] = (),
    defines: Sequence[str] = (),
) -> None:
    """Compiles .cc and .cu files into a plugin. An object whose text and flags are unchanged is reused."""
    files, target = [Path(source).resolve() for source in sources], Path(output)
    for file in files:
        if file.suffix not in (".cc", ".cpp", ".cxx", ".cu"):
            raise FileError(f"{file} is not a .cc, .cpp or .cu file. Headers are found beside the sources.")
    if not files or target.resolve() in files:
        raise Error("Name at least one source, and an output that is none of them.")
    texts, renamed = _own_files(files)
    everything = "\n".join(texts.values())
    on_gpu = [file for file in files if file.suffix == ".cu" or "REGISTER_CUDA_OPERATOR" in texts[file]]
    if on_gpu and not _core.WITH_CUDA:
        raise UnsupportedError(f"{on_gpu[0]} is for CUDA, and this opregistry was built without it.")
    flags = ["-std=c++17", "-O2", "-DOPREGISTRY_PLUGIN", *(f"-D{each}" for each in defines)]
    flags += ["-DPADDLE_WITH_CUDA", "-DMXNET_USE_CUDA=1"] * bool(on_gpu)
    flags += ["-DOPREGISTRY_CAFFE2_TENSOR_TEMPLATE"] * bool(re.search(r"\bTensor<\w*Context>", everything))
    folders = [*include_dirs, _shims(renamed), _HEADERS, _MXNET_TREE, _MXNET_TREE / "tensor"]
    flags += [*(f"-I{folder}" for folder in folders), "-include", "opregistry/plugin.h"]
    host = [*_host_compiler(), "-fPIC", "-fvisibility=hidden", "-w"]
    device = _device_compiler() if on_gpu else []
    host += [f"-I{Path(device[0]).resolve().parents[1] / 'include'}"] if device else []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(
            pool.map(lambda file: _object(file, [*(device if file in on_gpu else host), *flags]), files)
        )
    linker = [device[0], "-Xlinker=--no-undefined"] if device else [*_host_compiler(), "-Wl,--no-undefined"]
    with replacing(target) as temporary:
        rpath = ["-Xlinker", "-rpath", "-Xlinker", str(_PACKAGE)]
        _run(
            [
                *linker,
                "-shared",
                *map(str, objects),
                f"-L{_PACKAGE}",
                "-lopregistry",
                *rpath,
                "-o",
                str(temporary),
            ],
            target,
        )


def _own_files(sources: Sequence[Path]) -> tuple[dict[Path, str], dict[str, Path]]:
    """The sources and the headers beside them, and those that they include by a path of the legacy tree."""
    texts: dict[Path, str] = {}
    renamed: dict[str, Path] = {}
    pending = list(sources)
    while pending:
        if (file := pending.pop()) in texts:
            continue
        texts[file] = read_bytes(file).decode(errors="replace")
        for name in _INCLUDE.findall(texts[file]):
            beside = [each.parent / Path(name).name for each in (file, *sources)]
            if (file.parent / name).is_file():
                pending.append((file.parent / name).resolve())
            elif (
                "/" in name
                and ".." not in name
                and name[0] != "/"
                and not (_HEADERS / name).exists()
                and (found := next(filter(Path.is_file, beside), None))
            ):
                renamed[name] = found
                pending.append(found)
    return texts, renamed


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opregistry"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _shims(renamed: dict[str, Path]) -> Path:
    folder = _cache() / "include" / _digest(sorted(renamed.items()))
    for name, file in renamed.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(f'#include "{file}"\n')
    return folder


def _host_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise Error(f"There is no C++ compiler {command[0]!r}. Install g++, or set CXX.")
    return command


def _device_compiler() -> list[str]:
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    nvcc = next(
        filter(None, map(shutil.which, [os.environ.get("CUDACXX") or "nvcc", f"{home}/bin/nvcc"])), None
    )
    if nvcc is None:
        raise Error("There is no nvcc. Set CUDA_HOME, or leave the CUDA sources out.")
    numbers = re.findall(r"\d+", os.environ.get("CUDAARCHS", ""))
    # With no GPU named, the driver compiles the PTX for whichever there is.
    architectures = [f"-gencode=arch=compute_{n},code=[sm_{n},compute_{n}]" for n in numbers] or [
        "-arch=compute_75"
    ]
    return [
        nvcc,
        "-x",
        "cu",
        "-w",
        "--extended-lambda",
        "--expt-relaxed-constexpr",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        *architectures,
    ]


def _object(source: Path, command: list[str]) -> Path:
    """The preprocessed text is the cache's key, so a change to any header counts."""
    text = _run([*command, "-E", str(source)], source)
    cached = _cache() / "objects" / f"{_digest(command, _run([command[0], '--version'], source), text)}.o"
    if not cached.exists():
        with tempfile.TemporaryDirectory() as folder, replacing(cached) as temporary:
            _run([*command, "-c", str(source), "-o", f"{folder}/source.o"], source)
            shutil.copy(f"{folder}/source.o", temporary)
    return cached


def _run(command: list[str], subject: Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, check=False
    )
    if done.returncode:
        raise Error(_explained(done.stderr, subject))
    return done.stdout


def _explained(log: str, subject: Path) -> str:
    if missing := re.search(r"fatal error: '?([^:'\n]+)(?:: No such file|' file not found)", log):
        return (
            f"{subject} needs the header {missing[1]}, which opregistry does not provide. If it is yours, "
            f"put it beside the source or give its folder with -I. {_HELP}"
        )
    errors = [line for line in log.splitlines() if re.search(r"\berror\b|undefined reference", line)]
    unknown = re.search(
        r"not declared|not a member|no member|is undefined|does not name|undefined reference", log
    )
    hint = [f"It may use something that opregistry does not provide. {_HELP}"] if unknown else []
    return "\n".join([f"{subject} does not build:", *(errors or log.splitlines())[:6], *hint])
