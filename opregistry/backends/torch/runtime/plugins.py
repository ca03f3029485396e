"""A plugin's operator as a layer."""

import uuid
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from opregistry import core
from opregistry.backends.torch.runtime.tooling import traced_call


class PluginLayer(nn.Module):
    """Its operator keeps its members between calls. Those of a copy start afresh."""

    def __init__(self, operator: Callable[..., Any], /, **attributes: Any) -> None:
        super().__init__()
        self.operator, self.attributes = operator, attributes
        self._hold_state(attributes.get(core.STATE))

    def forward(self, *inputs: Tensor | None) -> Any:
        if any(isinstance(x, torch.fx.Proxy) for x in inputs):
            return traced_call(self, *inputs)
        return self.operator(
            *inputs, **{**self.attributes, core.TRAINING: self.training}
        )

    def extra_repr(self) -> str:
        return repr(self.operator)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._hold_state(None)

    def _hold_state(self, name: str | None) -> None:
        name = name or uuid.uuid4().hex
        self.attributes = self.attributes | {core.STATE: name}
        self._held = core.node_state(name)
