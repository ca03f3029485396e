"""Places. A tensor always lies in host memory, and a model runs in the place that it is given."""

from __future__ import annotations

from dataclasses import dataclass

from opregistry.compat.refusals import refuse
from opregistry.compat.running import require_gpu


@dataclass(frozen=True, repr=False)
class Place:
    gpu: int | None = None

    def is_cpu_place(self) -> bool:
        return self.gpu is None

    def is_gpu_place(self) -> bool:
        return self.gpu is not None

    def __repr__(self) -> str:
        return "Place(cpu)" if self.gpu is None else f"Place(gpu:{self.gpu})"


class CPUPlace(Place):
    pass


class CUDAPlace(Place):
    def __init__(self, device_id: int) -> None:
        require_gpu(device_id)
        super().__init__(device_id)


_CURRENT: list[Place] = [CPUPlace()]


def place_of(device: Place | str | None) -> Place:
    if not isinstance(device, str):
        return device or _CURRENT[0]
    kind, _, index = device.lower().partition(":")
    if kind not in ("cpu", "gpu"):
        refuse(f"The Paddle device {device!r}", 'Use "cpu" or "gpu".')
    return CPUPlace() if kind == "cpu" else CUDAPlace(int(index or 0))


def set_device(device: str) -> Place:
    _CURRENT[0] = place_of(device)
    return _CURRENT[0]


def get_device() -> str:
    return repr(_CURRENT[0])[len("Place(") : -1]
