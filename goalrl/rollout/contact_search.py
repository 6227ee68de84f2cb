"""A search for the contact that moves an object, by random actions that are held for some steps.

A guide brings the end effector straight to the object, which is enough to push or grasp it. To hook
a handle, it has to get round to the other side, and noise that changes in each step never gets that
far. Holding an action follows Dabney et al. 2021, "Temporally-Extended ε-Greedy Exploration".
"""

import numpy as np

from goalrl.core.data import Array, Columns
from goalrl.spaces.actions import ActionScale

# The task gets so many steps at a resting object, before the search may interrupt it.
_PATIENCE = 2
_SHORTEST, _LONGEST = 2, 5


class ContactSearch:
    """Holds a random action where the end effector is at an object that does not move."""

    def __init__(self, actions: ActionScale, random: np.random.Generator) -> None:
        self._size = actions.size
        self._random = random

    def initial_memory(self) -> Columns:
        """Return the memory of an episode that has not searched yet."""
        counts = dict.fromkeys(("steps_stuck", "steps_to_hold"), np.array(0))
        return counts | {"held_action": np.zeros(self._size, np.float32)}

    def act(
        self, actions: Array, memory: Columns, near: Array, moving: Array, chances: Array
    ) -> Array:
        """Return the actions with the held ones in their places, and update `memory`.

        Args:
            actions: The policy's action for each episode.
            memory: The episodes' memory.
            near: A mask of the episodes whose end effector is at the object.
            moving: A mask of the episodes whose object is moving.
            chances: The probability that an episode which is stuck starts to hold an action.
        """
        memory["steps_stuck"] = np.where(moving, 0, memory["steps_stuck"] + near)
        starts = near & (memory["steps_stuck"] > _PATIENCE) & (memory["steps_to_hold"] == 0)
        for row in np.flatnonzero(starts & (chances > 0)):
            if self._random.random() < chances[row]:
                memory["held_action"][row] = self._random.uniform(-1, 1, self._size)
                memory["steps_to_hold"][row] = self._random.integers(_SHORTEST, _LONGEST + 1)
        holding = memory["steps_to_hold"] > 0
        memory["steps_to_hold"] -= holding
        return np.where(holding[:, None], memory["held_action"], actions)
