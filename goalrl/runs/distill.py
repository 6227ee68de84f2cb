"""`distill`, which teaches a scene's policy to see through cameras."""

import os
from collections.abc import Mapping
from typing import Any

from goalrl.runs.load_config import load_config
from goalrl.runs.result import Result
from goalrl.runs.teacher import TEACHER_KEY
from goalrl.runs.train import train


def distill(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Train a policy that does what a scene's policy does, from images and the robot's readings.

    This is `train` on `load_config(None, {"learner.teacher": run, ...})`. Call those two yourself
    to pass callbacks. Under mpirun, every rank must call this function.

    Args:
        run: The run folder or policy file of the teacher, which acts on states.
        out: The new run's folder. The default is a new folder below `runs/`.
        overrides: Values by dotted key, such as `{"scene.vision.backgrounds": "photos"}`.

    Returns:
        The trained policy and its evaluations, as `train` returns them.

    Raises:
        InputError: The teacher cannot be distilled, a camera cannot see the objects, there is no
            OpenGL, or an override is invalid.
        TrainingError: Training cannot continue, for example because the disk is full.
        Stopped: A signal such as Ctrl-C stopped the run, which is saved and can be resumed.
    """
    return train(load_config(None, {**(overrides or {}), TEACHER_KEY: os.fspath(run)}), out)
