"""Importing this defines torch.ops.caffe2, torch.ops.mxnet and the others, for every core operator."""

import torch

from opregistry.api.operators import lookup
from opregistry.backends.torch.ops import library, signatures
from opregistry.backends.torch.runtime.plugins import PluginLayer
from opregistry.catalog import additions
from opregistry.core import all_operators, require_built

__all__ = ["PluginLayer"]


def _add_plugin_operators() -> None:
    """Their attributes have no types, so they cannot be real torch operators, but they are called alike."""
    for kernel in all_operators():
        if kernel.is_open:
            namespace = getattr(torch.ops, signatures.namespace(kernel.framework))
            for name in (kernel.name, *kernel.schema.aliases):
                setattr(namespace, name, lookup(f"{kernel.framework}::{kernel.name}"))


require_built("torch.ops for legacy operators")
library.register_all()
_add_plugin_operators()
additions.ON_CHANGE.append(_add_plugin_operators)
