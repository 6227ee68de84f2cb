"""One call into MuJoCo simulates a control period, with other controls at each physics step."""

from typing import Any

import mujoco
import numpy as np
from mujoco import rollout

from goalrl_envs.common import Array
from goalrl_envs.mujoco_versions import HAS_CONTACT_SENSORS
from goalrl_envs.scene.runtime.contact_forces import ContactForces

_STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS.value
# The controls come first in this. A rollout would clear the rest, such as forces that a subclass
# applies, if they were not passed along.
_INPUTS = mujoco.mjtState.mjSTATE_USER.value


class Physics:
    """This advances a simulation, and keeps what happened at each physics step of the last period.

    Attributes:
        qpos: The positions after each physics step, as rows.
        qvel: The velocities after each physics step.
        sensordata: The sensors' readings during each physics step.
    """

    def __init__(self, model: Any, data: Any, substeps: int) -> None:
        self._model, self._data = model, data
        self._start = np.zeros((1, mujoco.mj_stateSize(model, _STATE)))
        self._inputs = np.zeros((1, substeps, mujoco.mj_stateSize(model, _INPUTS)))
        self._states = np.zeros((1, substeps, self._start.size))
        self._readings = np.zeros((1, substeps, model.nsensordata))
        # A state begins with the time.
        self.qpos, self.qvel, _ = np.split(
            self._states[0, :, 1:], [model.nq, model.nq + model.nv], 1
        )
        self.sensordata = self._readings[0]
        self._contacts = None if HAS_CONTACT_SENSORS else ContactForces(model)

    def advance(self, controls: Array) -> None:
        """Simulate one physics step for each row of `controls`."""
        if self._contacts is None:
            self._roll_out(controls)
        else:
            self._step_singly(controls, self._contacts)
        # A step leaves the sites where they were before its move.
        mujoco.mj_kinematics(self._model, self._data)

    def _step_singly(self, controls: Array, contacts: ContactForces) -> None:
        """Take the physics steps one by one, and measure the contacts after each."""
        for step, control in enumerate(controls):
            self._data.ctrl = control
            mujoco.mj_step(self._model, self._data)
            contacts.measure(self._data)
            mujoco.mj_getState(self._model, self._data, self._states[0, step], _STATE)
            self.sensordata[step] = self._data.sensordata

    def _roll_out(self, controls: Array) -> None:
        """Take all physics steps in one call."""
        model, data, inputs = self._model, self._data, self._inputs[0]
        mujoco.mj_getState(model, data, self._start[0], _STATE)
        mujoco.mj_getState(model, data, inputs[0], _INPUTS)
        inputs[1:] = inputs[0]
        inputs[:, : model.nu] = controls
        rollout.rollout(
            [model],
            [data],
            self._start,
            self._inputs,
            control_spec=_INPUTS,
            skip_checks=True,
            nstep=len(inputs),
            initial_warmstart=data.qacc_warmstart.copy(),
            state=self._states,
            sensordata=self._readings,
        )
        times = self._states[0, :, 0]
        if len(times) > 1 and times[-1] == times[-2]:
            # A rollout stops at any warning, even one that the simulation can go on from.
            data.ctrl = controls[-1]
            mujoco.mj_step(model, data, int((times == times[-1]).sum()) - 1)
