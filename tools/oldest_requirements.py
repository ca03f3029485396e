"""Prints the oldest versions that pyproject.toml admits, as requirements for pip. PyTorch is left out."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["cpu"], *extras["image"], *extras["torch"]]:
    if not requirement.startswith("torch"):
        print(requirement.replace(">=", "=="))
