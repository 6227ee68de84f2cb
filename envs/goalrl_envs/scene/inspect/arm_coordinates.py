"""An arm's coordinates are the positions of its actuators, in which the controller has targets."""

import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.actuators import Actuator
from goalrl_envs.scene.inspect.linkage import Linkage
from goalrl_envs.scene.inspect.scene_model import SceneModel


class ArmCoordinates:
    """This converts between actuators' positions and poses. On an ordinary arm they are the same.

    Attributes:
        entries: The arm's entries of `qpos`.
        dofs: The arm's entries of `qvel`.
        linkage: The arm's coupled joints with these actuators, or None for an ordinary arm.
    """

    def __init__(self, scene: SceneModel, actuators: list[Actuator]) -> None:
        model, tree, coupled = scene.model, scene.tree, scene.linkage
        self.linkage = None if coupled is None else Linkage(tree, coupled.joints, actuators)
        if coupled is None:
            joints = [actuator.joint for actuator in actuators]
            self.entries, self.dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        else:
            self.entries, self.dofs = tree.entries(coupled.joints), coupled.dofs

    def positions(self, qpos: Array) -> Array:
        """Return each actuator's position in a pose."""
        return qpos[self.entries] if self.linkage is None else self.linkage.positions(qpos)

    def place(self, qpos: Array, targets: Array) -> None:
        """Change `qpos` so that the actuators are at their targets."""
        if self.linkage is None:
            qpos[self.entries] = targets
        else:
            qpos[:] = self.linkage.pose_at(qpos, targets)

    def columns(self, jacobian: Array, qpos: Array) -> Array:
        """Return a Jacobian with a column for each actuator, given one for all of `qvel`."""
        if self.linkage is None:
            return jacobian[:, self.dofs]
        return np.asarray(jacobian[:, self.dofs] @ self.linkage.motion(qpos))

    def feasible(self, targets: Array, qpos: Array) -> Array:
        """Return the nearest targets that no coupling or tendon limit resists, near a pose."""
        if (linkage := self.linkage) is None:
            return targets
        return linkage.positions(linkage.nearest(linkage.pose_at(qpos, targets)))
