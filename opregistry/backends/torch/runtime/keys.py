"""Lets a nested module load the state dict of the flat one."""

from typing import Any


class FlatKeys(dict[str, str]):
    """A hook for load_state_dict, from the flat port's keys to the nested one's."""

    def __call__(self, _: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for flat, nested in self.items():
            if prefix + flat in state:
                state[prefix + nested] = state.pop(prefix + flat)
