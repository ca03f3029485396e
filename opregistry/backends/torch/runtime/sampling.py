"""Random numbers from a seed that the model holds."""

import torch
from torch import nn

from opregistry.backends.torch.runtime.tooling import traced_call


class SeededGenerator(nn.Module):
    """Gives the generator for a device. Each new module draws the same sequence."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device | None, torch.Generator] = {}

    def forward(self, device: torch.device | None) -> torch.Generator:
        if isinstance(device, torch.fx.Proxy):
            return traced_call(self, device)
        if device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators[device]
