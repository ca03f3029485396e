"""The frame of a generated class."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from opregistry.backends.torch.generator.layout import lines_of

# What nn.Module and PortedModule define, less the names that no identifier of ours can take.
MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu legacy_names
    load_state_dict modules mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
    register_state_dict_pre_hook set_extra_state set_submodule share_memory source state_dict T_destination to
    to_empty train training type xpu zero_grad
""".split()  # noqa: SIM905


def method(name: str, arguments: Sequence[str], lines: Sequence[str]) -> ast.FunctionDef:
    head = f"def {name}({', '.join(['self', *arguments])}):"
    function = ast.parse("\n    ".join([head, *lines])).body[0]
    assert isinstance(function, ast.FunctionDef)
    return function


def class_text(name: str, base: str, methods: Sequence[ast.FunctionDef]) -> str:
    body = "\n\n".join("\n".join(lines_of([each], "    ")) for each in methods)
    return f"class {name}({base}):\n{body}\n"
