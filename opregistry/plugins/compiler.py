"""Compiles legacy operator sources against the compatibility headers."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from opregistry.core import _core, installed_folder, require_built
from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.io.files import StrPath, replacing
from opregistry.plugins.diagnosis import explained
from opregistry.plugins.source_tree import (
    HEADERS,
    MXNET_FOLDERS,
    SUFFIXES,
    SourceTree,
    is_for_cuda,
    sources_in,
)

_PACKAGE = installed_folder()
_EIGEN = Path("/usr/include/eigen3")
# Compilers of the sources' day took these.
_LENIENT = ["-w", "-fpermissive", "-Wno-narrowing"]


def cmake_dir() -> Path:
    """What to give CMake as `opregistry_DIR`."""
    require_built("Building a plugin")
    return _PACKAGE / "cmake"


def build(
    sources: Sequence[StrPath],
    output: StrPath,
    include_dirs: Sequence[StrPath] = (),
    defines: Sequence[str] = (),
    libraries: Sequence[str] = (),
) -> None:
    """Compiles .cc and .cu files, or folders of them, into a plugin.

    A folder's CUDA sources are left out where they cannot be built. An object whose text and flags are
    unchanged is reused. `libraries` are linked by name, as with -l.
    """
    require_built("Building a plugin")
    files, target = _files_of(sources), Path(output)
    if not files or target.resolve() in files:
        raise Error("Name at least one source, and an output that is none of them.")
    on_gpu = list(filter(is_for_cuda, files))
    if on_gpu and not _core.WITH_CUDA:
        raise UnsupportedError(f"{on_gpu[0]} is for CUDA, and this opregistry was built without it.")
    tree = SourceTree.of(files)
    if _builds_cuda():
        # Some sources make their operator for the GPU in the .cc file.
        on_gpu += [file for file in files if re.search(r"CreateOp<gpu>\([^;]*\{", tree.code[file])]
    # Where two files define the same template, the linker keeps the first, which must be nvcc's.
    files.sort(key=lambda file: file not in on_gpu)
    root, flags = _laid_out(tree), _flags(tree, bool(on_gpu), include_dirs, defines)
    host = [*_host_compiler(), "-fPIC", "-fvisibility=hidden", *_LENIENT]
    device = _device_compiler() if on_gpu else []
    host += [f"-I{_cuda_headers(device[0])}"] if device else []
    flags += [f"-I{root / 'renamed'}"]

    def compiled(file: Path) -> Path:
        return _object(file, _place_of(file, tree, root), [*(device if file in on_gpu else host), *flags])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, files))
    linker = [device[0]] if device else _host_compiler()
    # Apple's linker refuses undefined symbols unasked.
    linker += ["-Xlinker", "--no-undefined"] * (sys.platform != "darwin")
    linked = [f"-L{_PACKAGE}", "-lopregistry", *(f"-l{name}" for name in libraries)]
    rpath = ["-Xlinker", "-rpath", "-Xlinker", str(_PACKAGE)]
    with replacing(target) as temporary:
        _run([*linker, "-shared", *map(str, objects), *linked, *rpath, "-o", str(temporary)], target)


def _files_of(sources: Sequence[StrPath]) -> list[Path]:
    files: list[Path] = []
    for path in (Path(source).resolve() for source in sources):
        if path.is_dir():
            found = sources_in(path)
            for_cpu = [file for file in found if not is_for_cuda(file)]
            files += found if _builds_cuda() or not for_cpu else for_cpu
        elif path.suffix in SUFFIXES:
            files.append(path)
        else:
            raise FileError(
                f"{path} is not a folder, or a .cc, .cpp or .cu file. Headers are found beside these."
            )
    return list(dict.fromkeys(files))


def _flags(
    tree: SourceTree, has_cuda: bool, include_dirs: Sequence[StrPath], defines: Sequence[str]
) -> list[str]:
    """The same for all of a plugin's files, which must agree on what the headers define."""
    macros = ["OPREGISTRY_PLUGIN", *defines]
    macros += ["PADDLE_WITH_CUDA", "MXNET_USE_CUDA=1"] * has_cuda
    if tree.mentions(r"\bcaffe2\b"):
        macros += ["OPREGISTRY_CAFFE2_TENSOR_TEMPLATE"] * tree.mentions(r"\bTensor\s*<\s*[\w:]+\s*>")
        macros += ["OPREGISTRY_WITH_EIGEN"] * tree.mentions(r"Eigen(::|\w*Map\b)")
    if any((Path(folder) / "mshadow/tensor.h").is_file() for folder in include_dirs):
        # By default mshadow wants MKL, CUDA and a processor with F16C.
        unused = [f"MSHADOW_USE_{part}" for part in ("CBLAS", "MKL", "CUDA", "F16C")]
        macros += [f"{name}=0" for name in unused if not any(each.startswith(name) for each in defines)]
    folders = [*include_dirs, HEADERS, *MXNET_FOLDERS, *filter(Path.is_dir, [_EIGEN])]
    return [
        "-std=c++17",
        "-O2",
        *(f"-D{macro}" for macro in macros),
        *(f"-I{folder}" for folder in folders),
        *("-include", "opregistry/plugin.h"),
    ]


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opregistry"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _laid_out(tree: SourceTree) -> Path:
    """A folder of links to the headers that are included by other paths.

    A compiler looks beside a file first. So sources in a checkout of MXNet are compiled through links too,
    which have none of MXNet's headers beside them.
    """
    root = _cache() / "trees" / _digest(sorted(tree.renamed.items()), sorted(tree.code))
    for name, file in tree.renamed.items():
        with replacing(root / "renamed" / name) as temporary:
            temporary.write_bytes(b'#include "%s"\n' % bytes(_place_of(file, tree, root)))
    for file in tree.code:
        if (link := _place_of(file, tree, root)) != file:
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(file)
    return root


def _place_of(file: Path, tree: SourceTree, root: Path) -> Path:
    return root / "links" / file.relative_to(file.anchor) if tree.lies_in_mxnet else file


def _host_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise Error(f"There is no C++ compiler {command[0]!r}. Install g++, or set CXX.")
    return command


def _nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(os.environ.get("CUDACXX") or "nvcc") or shutil.which(f"{home}/bin/nvcc")


def _builds_cuda() -> bool:
    return _core.WITH_CUDA and _nvcc() is not None


def _cuda_headers(nvcc: str) -> Path:
    """nvcc says where it lies, as the one on the PATH may be a script that calls it."""
    plan = subprocess.run([nvcc, "--dryrun", "-E", "a.cu"], capture_output=True, text=True, check=False)
    found = re.search(r'INCLUDES="-I([^"]+)"', plan.stderr)
    return Path(found[1]) if found else Path(nvcc).resolve().parents[1] / "include"


def _device_compiler() -> list[str]:
    if (nvcc := _nvcc()) is None:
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
        f"-Xcompiler=-fPIC,-fvisibility=hidden,{','.join(_LENIENT)}",
        *architectures,
    ]


def _object(source: Path, place: Path, command: list[str]) -> Path:
    """The preprocessed text is the cache's key, so a change to any header counts."""
    text = _run([*command, "-E", str(place)], source)
    cached = _cache() / "objects" / f"{_digest(command, _run([command[0], '--version'], source), text)}.o"
    if not cached.exists():
        with tempfile.TemporaryDirectory() as folder, replacing(cached) as temporary:
            _run([*command, "-c", str(place), "-o", f"{folder}/source.o"], source)
            shutil.copy(f"{folder}/source.o", temporary)
    return cached


def _run(command: list[str], subject: Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, check=False
    )
    if done.returncode:
        links = re.escape(str(_cache() / "trees")) + r"/\w+/links"
        raise Error(explained(re.sub(links, "", done.stderr), subject))
    return done.stdout
