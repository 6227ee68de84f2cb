"""This module bridges the differences between the versions of MuJoCo, from 3.3.0 on."""

import sys
from collections.abc import Iterable
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from goalrl_envs.common import Array

VERSION = tuple(map(int, mujoco.__version__.split(".")[:3]))
HAS_CONTACT_SENSORS = VERSION >= (3, 3, 6)
"""This says whether MuJoCo has contact sensors that can name any subtree."""
FAST_FETCH_AGREES = VERSION >= (3, 3, 6)
"""This says whether the fast Fetch stepper may leave out `mj_forward` and get the same results."""
DIRECTIONAL_LIGHT: dict[str, Any] = (
    {"type": mujoco.mjtLightType.mjLIGHT_DIRECTIONAL}
    if hasattr(mujoco, "mjtLightType")
    else {"directional": True}
)
"""These keywords of `add_light` make a directional light in the installed version of MuJoCo."""


def mend_gymnasium_robotics() -> None:
    """Let gymnasium-robotics 1.4.2, if it is imported, build its robots on MuJoCo 3.12 and later.

    It looks for a NumPy integer among MuJoCo's joint types, which no longer equal one. So its
    helper module is given plain integers for them.
    """
    helpers = sys.modules.get("gymnasium_robotics.utils.mujoco_utils")
    if VERSION >= (3, 12) and helpers is not None and helpers.mujoco is mujoco:
        types = {name: member.value for name, member in mujoco.mjtJoint.__members__.items()}
        names = vars(mujoco) | {"mjtJoint": SimpleNamespace(**types)}
        vars(helpers)["mujoco"] = SimpleNamespace(**names)


def delete(spec: Any, element: Any) -> None:
    """Remove an element from a spec, and with a body all that it carries."""
    if hasattr(spec, "delete"):
        spec.delete(element)
    elif isinstance(element, mujoco.MjsBody):
        spec.detach_body(element)
    else:
        element.delete()


def keep_mesh_folders(spec: Any, paths: Iterable[str]) -> None:
    """Give a URDF's meshes back their `paths`, of which early versions keep only the file names."""
    by_name = {PurePosixPath(path).name: path for path in paths}
    spec.strippath = False
    for mesh in spec.meshes:
        mesh.file = by_name.get(mesh.file, mesh.file)


def set_damping(joint: Any, damping: float) -> None:
    """Set the linear damping of a spec's joint, which later versions hold among higher terms."""
    joint.damping = np.r_[damping, joint.damping[1:]] if np.ndim(joint.damping) else damping


def dof_inertias(model: Any, data: Any) -> Array:
    """Return the diagonal of the mass matrix, for a state whose positions are computed."""
    if hasattr(mujoco, "mj_makeM"):
        mujoco.mj_makeM(model, data)
        return np.asarray(data.M[model.M_rowadr + model.M_rownnz - 1])
    mujoco.mj_crb(model, data)
    return np.asarray(data.qM[model.dof_Madr])
