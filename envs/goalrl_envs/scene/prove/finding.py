"""A finding is one result of a scene's proof."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "fault"]
IN_DOUBT = "In doubt: "
"""This begins a scene's note of a warning."""
SCRIPT = "script"
"""This is the name of the finding of the scripted trial."""

GRASP = "grasp"
"""This is the name of the finding of the trial in which the gripper shakes an object."""


class Finding(NamedTuple):
    """A finding says what one check saw.

    Attributes:
        name: What was checked.
        level: A "fault" stops a run from starting. A "warning" leaves the scene in doubt.
        message: Whole sentences for the user.
        jamming: The two links that block a joint, if that is what was found.
    """

    name: str
    level: Level
    message: str
    jamming: tuple[str, str] | None = None
