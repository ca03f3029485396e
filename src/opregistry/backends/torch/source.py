"""Writes a lowered graph as `model.py` and `weights.safetensors`."""

from __future__ import annotations

import ast
import json
from pathlib import Path

from opregistry.backends.torch.convert import to_tensor
from opregistry.backends.torch.generator.helpers import names_in, needed_by
from opregistry.backends.torch.generator.program import Program, generate
from opregistry.backends.torch.module import legacy_names
from opregistry.errors import Error, FileError
from opregistry.files import replacing
from opregistry.graph.lower import Lowered

_DOCSTRING = '''"""A network ported to PyTorch by opregistry.

`load()` gives it with its weights, in eval mode.
"""'''

_LOADER = """def load(weights=None):
    model = Model()
    path = weights or Path(__file__).with_name("weights.safetensors")
    model.load_state_dict(load_file(path))
    return model.eval()
"""


def write_source(lowered: Lowered, folder: Path) -> list[Path]:
    """Makes the folder if need be. Returns the files written."""
    try:
        from safetensors.torch import save
    except ImportError:
        raise Error(
            "Writing PyTorch source needs safetensors. Install opregistry with its [torch] extra."
        ) from None

    program = generate(lowered)
    tensors = {path: to_tensor(each.array) for path, each in program.tensors.items() if each.in_state_dict}
    metadata = {"format": "pt", "legacy_names": json.dumps(legacy_names(program))}
    contents = {"weights.safetensors": save(tensors, metadata), "model.py": file_text(program).encode()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    for name, data in contents.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(data)
    return [folder / name for name in reversed(contents)]


def file_text(program: Program) -> str:
    definitions = [helper.source for helper in needed_by(program.mentions)]
    body = "\n\n\n".join([*definitions, program.source.rstrip(), _LOADER])
    return f"{_DOCSTRING}\n\n{_imports(body)}\n\n\n{body}"


def _imports(body: str) -> str:
    used = names_in(ast.parse(body))

    def imported(module: str, *names: str) -> list[str]:
        needed = [name for name in names if name in used]
        return [f"from {module} import {', '.join(needed)}"] if needed else []

    standard = ["import math"] * ("math" in used)
    standard += imported("collections.abc", "Callable", "Sequence") + imported("pathlib", "Path")
    standard += imported("typing", "Any")
    others = ["import opregistry.torch  # noqa: F401 (it registers torch.ops)"] * ("torch.ops." in body)
    others += ["import torch"] * ("torch" in used) + ["import torch.nn.functional as F"] * ("F" in used)
    others += imported("safetensors.torch", "load_file") + imported("torch", "Tensor", "nn")
    return "\n".join([*standard, "", *others])
