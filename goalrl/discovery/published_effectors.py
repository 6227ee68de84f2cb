"""An environment may publish its end effector, so that nothing has to be discovered.

It then has a method `goal_effectors()`. For each part of the goal that the end effector moves by
contact, that returns the fields of a `PublishedEffector`, under the part's name.
"""

from pydantic import PositiveFloat

from goalrl.core.settings import Settings


class PublishedEffector(Settings):
    """This is what an environment knows of the end effector that moves an object.

    Attributes:
        observation: The names of the entries that hold its position, in the goal's frame.
        contact: How far that is from the object's position when the two touch.
        crossing_steps: The steps that it takes at full speed to the object, and on to the goal.
        coasts: Whether the object slides on after it is struck.
        grasps: Whether the policy drives a gripper.
        toward: The part that holds the position to go to, if that is not the moved part itself.
        after: A task that has to be done before the object is approached.
    """

    observation: tuple[str, ...]
    contact: PositiveFloat
    crossing_steps: PositiveFloat | None = None
    coasts: bool = False
    grasps: bool = False
    toward: str | None = None
    after: str | None = None
