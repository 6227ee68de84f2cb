"""The observer builds the observation vector of a scene."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.runtime.controller import Controller
from goalrl_envs.scene.runtime.observation_entries import Block, keypoints_of, observed_blocks
from goalrl_envs.scene.settings import SceneSettings


class Observer:
    """This concatenates the blocks, and then each target's offset from the measured position.

    Args:
        scene: The scene's model.
        settings: Its complete settings.
        controller: The controller, whose targets are observed.
        data: The `MjData` that holds the state as it is sensed.
        upright: The quaternion with which each moved body starts, by name.

    Attributes:
        blocks: The blocks that `scene.observe` lists.
        names: The indices in the observation of each entry, by its name.
        coordinates: For each index that holds a position, its keypoint's name and its axis.
    """

    def __init__(
        self,
        scene: SceneModel,
        settings: SceneSettings,
        controller: Controller,
        data: Any,
        upright: Mapping[str, Array],
    ) -> None:
        self._controller, self._data, self._upright = controller, data, upright
        self._tool, self._release = data.site_xpos[scene.tool.site], settings.release_distance or 0
        self._earlier_tool, self._tool_move = np.zeros((2, 3))
        self._actions = np.zeros((2, controller.size))
        self.blocks = observed_blocks(scene, settings)
        fields = {"actions": self._actions, "tool_move": self._tool_move}
        of_data = {block.field for block in self.blocks} - fields.keys()
        fields |= {field: getattr(data, field) for field in of_data}
        self._readers = [
            (fields[block.field].reshape(-1), np.array(block.indices), self._form(block))
            for block in self.blocks
        ]
        entries = [block.entry for block in self.blocks]
        entries += ["tool.lead"] * (controller.diff_ik is not None)
        entries += ["servos.lead"] * (len(controller.servos) > len(controller.arm))
        entries += ["gripper.command"] * (controller.grip is not None)
        self.names: dict[str, list[int]] = {}
        size = 0
        for entry, piece in zip(entries, self._pieces(), strict=True):
            self.names.setdefault(entry, []).extend(range(size, size := size + len(piece)))
        sites = {keypoint.site: keypoint.name for keypoint in keypoints_of(scene)}
        self.coordinates = {
            place: (sites[index // 3], index % 3)
            for block in self.blocks
            if (block.field, block.form) == ("site_xpos", "plain")
            for place, index in zip(self.names[block.entry], block.indices, strict=True)
        }

    def reset(self) -> None:
        """Start an episode, in which nothing has been done and nothing has moved."""
        self._actions[:] = 0
        self._earlier_tool[:] = self._tool

    def record(self, action: Array) -> None:
        """Note the action of the step that is about to be simulated, and where the tool begins."""
        self._actions[1], self._actions[0] = self._actions[0], action
        self._earlier_tool[:] = self._tool

    def observe(self) -> Array:
        """Return the observation for the present state of the data."""
        return np.concatenate(self._pieces())

    def describe(self, block: Block) -> dict[str, Any]:
        """Return a block as plain data. It may be kept `near` a quaternion, or to a `most`."""
        near = {"near": self._near(block).tolist()} if block.form == "quaternion" else {}
        return (
            block._asdict() | near | ({"most": self._release} if block.form == "distance" else {})
        )

    def _near(self, block: Block) -> Array:
        """Return the quaternion with which a block's body starts, if it is moved, or no turn."""
        return self._upright.get(block.names[0], np.array([1.0, 0, 0, 0]))

    def _pieces(self) -> list[Any]:
        """Return the values of each block, and then the leads and the grip."""
        np.subtract(self._tool, self._earlier_tool, out=self._tool_move)
        pieces = [
            values[indices] if form is None else form(values[indices])
            for values, indices, form in self._readers
        ]
        controller = self._controller
        if controller.diff_ik is not None:
            pieces.append(controller.diff_ik.point - self._tool)
        if len(controller.servos) > (count := len(controller.arm)):
            pieces.append((controller.targets - controller.positions(self._data))[count:])
        if controller.grip is not None:
            pieces.append(controller.grip.command)
        return pieces

    def _form(self, block: Block) -> Callable[[Array], Any] | None:
        """Return the function that gives a block's numbers their form, or None if they have it."""
        if block.form.startswith("yaw"):
            return partial(_yaw, int(block.form.removeprefix("yaw")))
        if block.form.startswith("relative_yaw"):
            return partial(_relative_yaw, int(block.form.removeprefix("relative_yaw")))
        forms: dict[str, Callable[[Array], Any] | None] = {
            "plain": None,
            "cos": np.cos,
            "sin": np.sin,
            "from_tool": lambda point: point - self._tool,
            "difference": lambda points: points[:3] - points[3:],
            "distance": lambda point: [min(math.dist(point, self._tool), self._release)],
            "quaternion": partial(_quaternion, self._near(block)),
        }
        return forms[block.form]


def _yaw(symmetry: int, axes: Array) -> tuple[float, float]:
    """Return a multiple of the cosine and sine of `symmetry` times the yaw of horizontal axes."""
    total = sum(axis**symmetry for axis in axes.view(complex).tolist())
    return total.real, total.imag


def _relative_yaw(symmetry: int, axes: Array) -> tuple[float, float]:
    """Return what `_yaw` does for all but the last axis, less the yaw of that."""
    total = complex(*_yaw(symmetry, axes[:-2])) * complex(axes[-2], -axes[-1]) ** symmetry
    return total.real, total.imag


def _quaternion(near: Array, matrix: Array) -> Array:
    """Return that one of a rotation's two quaternions which is nearer to `near`."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, matrix)
    return quaternion if quaternion @ near >= 0 else -quaternion
