"""Writes a lowered graph as `model.py` and `weights.safetensors`."""

from __future__ import annotations

import ast
import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path

from opregistry.backends.torch.convert import viewed_as_tensor
from opregistry.backends.torch.generator.helpers import names_in, needed_by, tracing_lines
from opregistry.backends.torch.module import legacy_names
from opregistry.backends.torch.program import Program, generate
from opregistry.errors import Error
from opregistry.graph.lower import Lowered
from opregistry.io.files import replacing

_DOCSTRING = '''"""A network ported to PyTorch by opregistry.

`load()` gives it with its weights, in eval mode.
"""'''

_LOADER = """def load(weights=None):
    model = Model()
    path = weights or Path(__file__).with_name("weights.safetensors")
    model.load_state_dict(load_file(path))
    return model.eval()
"""

_NESTED_LOADER = """def load(weights=None):
    model = Model()
    own = Path(__file__).with_name("weights.safetensors")
    # The port's own weights have the table that lets a flat port's state dict load.
    for file in filter(Path.is_file, [Path(weights or own), own]):
        with safe_open(file, "pt") as opened:
            table = (opened.metadata() or {}).get("flat_keys")
        if table:
            model.register_load_state_dict_pre_hook(FlatKeys(json.loads(table)))
            break
    model.load_state_dict(load_file(weights or own))
    return model.eval()
"""


def write_source(
    lowered: Lowered, folder: Path, nested: bool = False, layer_names: Mapping[str, str] | None = None
) -> list[Path]:
    """Makes the folder if need be. Returns the files written, which change together or not at all."""
    if importlib.util.find_spec("safetensors") is None:
        raise Error("Writing PyTorch source needs safetensors. Install opregistry with its [torch] extra.")
    program = generate(lowered, nested=nested, layer_names=layer_names)
    code, weights = folder / "model.py", folder / "weights.safetensors"
    with replacing(code) as new_code, replacing(weights) as new_weights:
        new_code.write_bytes(file_text(program).encode())
        _write_weights(program, new_weights)
    return [code, weights]


def _write_weights(program: Program, file: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    tensors, addresses = {}, set()
    for path, stored in program.tensors.items():
        if stored.in_state_dict:
            tensor = viewed_as_tensor(stored.array)
            # safetensors refuses tensors that begin at one address.
            tensors[path] = tensor.clone() if tensor.data_ptr() in addresses else tensor
            addresses.add(tensor.data_ptr())
    metadata = {"format": "pt", "legacy_names": json.dumps(legacy_names(program))}
    if program.flat_keys:
        metadata["flat_keys"] = json.dumps(program.flat_keys)
    try:
        save_file(tensors, file, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from None


def file_text(program: Program) -> str:
    loader = _NESTED_LOADER if program.flat_keys else _LOADER
    definitions = [helper.source for helper in needed_by(program.mentions | names_in(ast.parse(loader)))]
    parts = [*definitions, tracing_lines(program.mentions), program.source.rstrip(), loader]
    body = "\n\n\n".join(filter(None, parts))
    return f"{_DOCSTRING}\n\n{_imports(body)}\n\n\n{body}"


def _imports(body: str) -> str:
    used = names_in(ast.parse(body))

    def imported(module: str, *names: str) -> list[str]:
        needed = [name for name in names if name in used]
        return [f"from {module} import {', '.join(needed)}"] if needed else []

    standard = [f"import {name}" for name in ("json", "math") if name in used]
    standard += imported("collections.abc", "Callable", "Sequence") + imported("pathlib", "Path")
    standard += imported("typing", "Any")
    others = ["import opregistry.torch  # noqa: F401 (it registers torch.ops)"] * ("torch.ops." in body)
    others += ["import torch"] * ("torch" in used) + ["import torch.nn.functional as F"] * ("F" in used)
    others += imported("safetensors", "safe_open")
    others += imported("safetensors.torch", "load_file") + imported("torch", "Tensor", "nn")
    return "\n".join([*standard, "", *others])
