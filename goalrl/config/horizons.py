"""How far a learner with goals looks ahead, unless told."""

import math

# A step limit usually leaves several times what a task needs.
_HORIZONS_IN_AN_EPISODE = 3
_CROSSINGS_IN_A_HORIZON = 1.2


def discount_for(step_limit: int, crossing_steps: float = math.inf, most: float = 0.99) -> float:
    """A horizon longer than the way to a goal makes values harder to learn."""
    horizon = min(step_limit / _HORIZONS_IN_AN_EPISODE, _CROSSINGS_IN_A_HORIZON * crossing_steps)
    return round(min(max(1 - 1 / horizon, 0.9), most), 3)
