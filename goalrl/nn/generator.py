"""A torch generator that a checkpoint can hold."""

import torch

from goalrl.core.state import StateDict


class SavedGenerator:
    """Each kind of device has its own algorithm, so a state is only loaded on its own kind."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def state_dict(self) -> StateDict:
        return {self.generator.device.type: self.generator.get_state()}

    def load_state_dict(self, state: StateDict) -> None:
        if (stored := state.get(self.generator.device.type)) is not None:
            self.generator.set_state(stored)
