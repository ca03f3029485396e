"""Finds and follows the pre-processing file that Paddle's toolkits write beside a model."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.formats.side_files import side_text
from opregistry.graph.legacy import LegacyGraph
from opregistry.images import paddle_steps, paddlex_steps
from opregistry.images.pictures import Picture
from opregistry.images.settings import Settings

# Other tools use the last two names as well, so those files count only with one of Paddle's keys.
_FILES = {"inference.yml": "", "infer_cfg.yml": "", "model.yml": "Transforms", "deploy.yaml": "Deploy|DEPLOY"}
# The key that tells which toolkit wrote a file.
_FOLLOWERS = {
    "Preprocess": paddle_steps.follow_detection,
    "PreProcess": paddle_steps.follow_classification_or_text,
    "Deploy": paddle_steps.follow_segmentation,
    "DEPLOY": paddle_steps.follow_early_segmentation,
    "Transforms": paddlex_steps.follow,
}
_INSTEAD = "Give --size, --channels, --mean and --scale instead, or a .npy file."


class Config:
    def __init__(self, name: str, text: str) -> None:
        self.name, self._text = name, text

    @cached_property
    def _contents(self) -> Settings:
        return Settings("its top level", _parsed(self._text))

    @property
    def labels(self) -> list[str]:
        with self._naming_the_file():
            return (
                self._contents.names("label_list")
                or self._contents.section("PostProcess").section("Topk").names("label_list")
                or self._contents.section("_Attributes").names("labels")
            )

    def apply(self, picture: Picture) -> None:
        with self._naming_the_file():
            if not (keys := [key for key in _FOLLOWERS if key in self._contents]):
                raise FileError(f"it has none of the keys {', '.join(_FOLLOWERS)}")
            _FOLLOWERS[keys[0]](picture, self._contents)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.name} has {error}, which is not supported. {_INSTEAD}") from None
        except FileError as error:
            raise FileError(f"Cannot follow {self.name}: {error}. {_INSTEAD}") from None


def config_of(source: LegacyGraph) -> Config | None:
    for name, keys in _FILES.items():
        text = side_text(source, name)
        if text is not None and (not keys or re.search(rf"(?m)(^|[\r\"'])({keys})[\"']?\s*:", text)):
            return Config(name, text)
    return None


def _parsed(text: str) -> Any:
    if importlib.util.find_spec("yaml") is None:
        raise Error(
            "Following the model's pre-processing file needs PyYAML. Install opregistry's [image] extra."
        )
    import yaml

    class Loader(yaml.SafeLoader):
        """PaddleX writes tuples with Python's tag."""

    as_list = Loader.yaml_constructors["tag:yaml.org,2002:seq"]
    Loader.add_constructor("tag:yaml.org,2002:python/tuple", as_list)
    try:
        return yaml.load(text, Loader)
    # PyYAML lets the others through for a value that does not fit its tag.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        raise FileError(" ".join(str(error).split())) from None
