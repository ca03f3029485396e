"""Makes `import mxnet`, `paddle` and `caffe2` give modules of ours.

A subpackage serves each framework, and its `exports` module has:

    MODULES     what is covered, under the names of the modules that hold it
    ALIASES     the other names of modules
    generated   gives the function of an operator, which the catalog has, for a module and a name

data/<framework>.json lists the real modules and their names. One that is not covered gets a placeholder.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from opregistry import Error
from opregistry.compat.old_numpy import restore_removed_names
from opregistry.compat.refusals import placeholder, refuse

FRAMEWORKS = ("mxnet", "paddle", "caffe2")

_HERE = Path(__file__).parent


def install() -> None:
    """From now on `import mxnet`, `paddle` and `caffe2` give ours, in this process and in its children."""
    for name in FRAMEWORKS:
        if name in sys.modules and not isinstance(sys.modules[name], _Served | None):
            raise Error(f"The real {name} is already imported. Call opregistry.compat.install() before that.")
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    restore_removed_names()
    # A program that logs at INFO would show each pass of our compiler.
    for library in ("onnx_ir", "onnxscript"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # multiprocessing hands sys.path to a child, and other children read the variable.
    folder, inherited = str(_HERE / "on_path"), os.environ.get("PYTHONPATH", "")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if folder not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, inherited]))


def take_over(framework: str) -> None:
    """Replaces the module of on_path/ that is being imported."""
    del sys.modules[framework]
    install()
    importlib.import_module(framework)


@cache
def table(name: str) -> dict[str, Any]:
    """A file that tools/survey_frameworks wrote."""
    return dict(json.loads((_HERE / "data" / f"{name}.json").read_bytes()))


def public(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


@cache
def _exports(framework: str) -> ModuleType:
    return importlib.import_module(f"opregistry.compat.{framework}.exports")


@cache
def _covered(framework: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for paths, members in _exports(framework).MODULES.items():
        for path in paths.split():
            found.setdefault(path, {}).update(members)
    return found


def _exists(path: str) -> bool:
    framework = path.partition(".")[0]
    return framework in FRAMEWORKS and (
        path in table(framework) or path in _covered(framework) or path in _exports(framework).ALIASES
    )


class _Served(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path, framework = f"{self.__name__}.{name}", self.__name__.partition(".")[0]
        if name == "__all__":
            return self._names()
        value: Any
        if _exists(path):
            value = importlib.import_module(path)
        elif name.startswith("__") or (value := _exports(framework).generated(self.__name__, name)) is None:
            if name not in table(framework).get(self.__name__, "").split():
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
            value = placeholder(self.__name__, name)
        setattr(self, name, value)
        return value

    def _names(self) -> list[str]:
        framework = self.__name__.partition(".")[0]
        names = {*vars(self), *table(framework).get(self.__name__, "").split()}
        paths = (*table(framework), *_exports(framework).ALIASES)
        names.update(
            name for parent, _, name in (path.rpartition(".") for path in paths) if parent == self.__name__
        )
        names.update(_exports(framework).generated_names(self.__name__))
        return sorted(name for name in names if not name.startswith("_"))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Some functions have the name of the module that defines them."""
        refuse(self.__name__)

    def __dir__(self) -> list[str]:
        return self._names()


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        return ModuleSpec(name, cls, is_package=True) if _exists(name) else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Served(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        name, framework = module.__name__, module.__name__.partition(".")[0]
        if original := _exports(framework).ALIASES.get(name):
            sys.modules[name] = importlib.import_module(original)
        else:
            module.__file__ = str(_HERE / framework / "__init__.py")
            vars(module).update(_covered(framework).get(name, {}))
