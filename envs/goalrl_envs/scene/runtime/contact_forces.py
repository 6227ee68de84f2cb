"""This module computes net contact forces in Python, for a MuJoCo that has no contact sensors."""

from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array
from goalrl_envs.scene.inspect.kinematic_tree import KinematicTree


class ContactForces:
    """This writes net contact forces over the readings of the sensors that stand in for them."""

    def __init__(self, model: Any) -> None:
        self._model, self._tree = model, KinematicTree(model)
        sensors = [model.sensor(number) for number in range(model.nsensor)]
        sensors = [sensor for sensor in sensors if sensor.name.startswith("goalrl/")][1:]
        self._first = model.nsensordata - 3 * len(sensors)
        sides = [
            [self._geoms(sensor.objtype[0], sensor.objid[0]) for sensor in sensors],
            [self._geoms(sensor.reftype[0], sensor.refid[0]) for sensor in sensors],
        ]
        self._sides = np.reshape(sides, (2, len(sensors), model.ngeom)).astype(float)

    def measure(self, data: Any) -> None:
        """Put the forces of the last physics step into `data.sensordata`."""
        forces = np.zeros((data.ncon, 6))
        for number, force in enumerate(forces):
            mujoco.mj_contactForce(self._model, data, number, force)
        in_world = np.einsum("ci,cij->cj", forces[:, :3], data.contact.frame.reshape(-1, 3, 3))
        first, second = (self._sides[:, :, geoms] for geoms in data.contact.geom.T)
        signs = first[0] * second[1] - second[0] * first[1]
        data.sensordata[self._first :] = (signs @ in_world).ravel()

    def _geoms(self, kind: int, number: int) -> Array:
        """Return a mask of the geoms on one side of a sensor."""
        if kind == mujoco.mjtObj.mjOBJ_GEOM.value:
            return np.asarray(np.arange(self._model.ngeom) == number)
        is_subtree = kind == mujoco.mjtObj.mjOBJ_XBODY.value
        return np.isin(
            self._model.geom_bodyid, self._tree.subtree(number) if is_subtree else number
        )
