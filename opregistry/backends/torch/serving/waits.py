"""Finds out, by running it, whether code waits for the device. Such code cannot be captured in a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opregistry.backends.torch.ops import traced

# These copy from the host or read a status back, and no tag says so.
_UNTAGGED = ("lift_fresh", "linalg_", "_linalg_", "multinomial", "one_hot", "_ctc_loss", "_pack_padded")


class Watcher(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self.waits = False
        self.launches = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.launches += not func.is_view
        self.waits = self.waits or self._waits(func, args, result)
        return result

    def _waits(self, op: Any, arguments: Sequence[Any], result: Any) -> bool:
        if op.namespace == "opregistry":
            return traced.waits_for_device(op, arguments)
        read, made = (
            [leaf for leaf in tree_leaves(each) if isinstance(leaf, Tensor)] for each in (arguments, result)
        )
        # A number that torch has wrapped is a 0-d tensor on the host, and travels with the launch.
        if any(x.device != self._device for x in (*made, *(x for x in read if x.dim()))):
            return True
        if op.__name__.startswith(("index.", "index_put")):
            return any(index is not None and index.dtype == torch.bool for index in arguments[1])
        tagged = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
        return tagged or op.__name__.startswith(_UNTAGGED)
