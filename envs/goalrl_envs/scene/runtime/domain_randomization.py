"""Domain randomization gives each episode different physics.

See Peng et al., 2018, "Sim-to-Real Transfer of Robotic Control with Dynamics Randomization".
"""

from collections.abc import Mapping

import mujoco
import numpy as np

from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.settings import UNITS, Randomization, SceneError

FIELDS = {
    "mass": ("body_mass", "body_inertia"),
    "friction": ("geom_friction", "pair_friction", "dof_frictionloss"),
    "damping": tuple(
        f"{kind}_damping{terms}" for kind in ("dof", "tendon", "actuator") for terms in ("", "poly")
    ),
    # A servo's bias is scaled with its gain, so that its target keeps its meaning.
    "gain": ("actuator_gainprm", "actuator_biasprm"),
}


class DomainRandomizer:
    """This multiplies each randomized quantity, throughout the model, by one factor.

    It also draws the episode's delay, sensor errors and object size, which others apply.
    """

    def __init__(self, scene: SceneModel, randomization: Randomization) -> None:
        self._model = model = scene.model
        self._ranges, self._motor_limits = randomization.ranges, scene.motor_limits
        # Earlier versions of MuJoCo lack some of the fields.
        self._nominal = {
            name: {field: getattr(model, field).copy() for field in fields if hasattr(model, field)}
            for name, fields in FIELDS.items()
            if name in self._ranges
        }
        # Other kinds, such as muscles, keep lengths and shapes among their parameters.
        self._linear = model.actuator_gaintype <= mujoco.mjtGain.mjGAIN_AFFINE.value
        self._objects = [keypoint.body for keypoint in scene.added]
        for name in sorted({"object_mass", "object_size"} & self._ranges.keys()):
            if not self._objects:
                raise SceneError(
                    f"scene.randomize.{name} varies added objects, and there are none."
                )
            self._nominal["mass"] = {
                field: getattr(model, field).copy() for field in FIELDS["mass"]
            }
        self._scratch = mujoco.MjData(model) if "mass" in self._nominal else None

    def randomize(
        self, random: np.random.Generator, pinned: Mapping[str, float]
    ) -> dict[str, float]:
        """Sample new values, apply the factors among them to the model, and return them all.

        Factors are log-uniform, so that half is as likely as double, and amounts are uniform. Those
        in `pinned` take the place of the sampled ones.
        """
        if others := pinned.keys() - self._ranges.keys():
            raise ValueError(f"{min(others)!r} is not randomized, so it cannot be given a value")
        if negative := [name for name, value in pinned.items() if not value >= 0]:
            raise ValueError(f"{negative[0]!r} must be 0 or more, not {pinned[negative[0]]}")
        values = {
            name: float(
                random.uniform(*ends) if name in UNITS else np.exp(random.uniform(*np.log(ends)))
            )
            for name, ends in self._ranges.items()
        }
        values |= pinned
        for name, fields in self._nominal.items():
            rows = self._linear if name == "gain" else slice(None)
            for field, nominal in fields.items():
                getattr(self._model, field)[rows] = nominal[rows] * values.get(name, 1)
        if "gain" in values:
            self._motor_limits.apply(values["gain"])
        if self._scratch is not None:
            mass, size = values.get("object_mass", 1), values.get("object_size", 1)
            self._model.body_mass[self._objects] *= mass
            self._model.body_inertia[self._objects] *= mass * size**2
            # The softness of contacts and limits is scaled by the masses.
            mujoco.mj_setConst(self._model, self._scratch)
        return values
