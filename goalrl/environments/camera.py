"""This module renders frames from an environment, with or without a display."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.environments.draft_quality import draft_quality
from goalrl_envs.opengl import OPENGL_CURE, select_opengl


class Camera:
    """A camera renders frames from an environment that was made with render_mode="rgb_array".

    With `draft`, a MuJoCo model is drawn more cheaply if the CPU has to render it. Close the camera
    after the environment.
    """

    def __init__(
        self, environment: gymnasium.Env[Any, Any], width: int | None, *, draft: bool = False
    ) -> None:
        self._environment = environment
        # MaMuJoCo's agents share one underlying Gymnasium environment.
        self._simulator = getattr(environment.unwrapped, "single_agent_env", environment).unwrapped
        self._width = width
        # By default Gymnasium picks a windowed backend, even where no window can open.
        if (backend := select_opengl()) is not None:
            # PyOpenGL keeps the call stack of its first import alive, and a renderer on that stack
            # would outlive `close`. A failed import matters only once MuJoCo renders.
            with suppress(Exception):
                import_module(f"mujoco.{backend}")
        self._draft = draft and backend == "osmesa"
        self._has_rendered = False

    def frame(self) -> Array:
        """Return the current RGB frame, resized to the camera's width if it has one."""
        try:
            with _preserving_simulation(self._simulator), self._quality():
                frame = np.asarray(self._environment.render())
        except Exception as error:  # Each OpenGL backend fails in its own way.
            raise InputError(f"cannot render: {error}. {OPENGL_CURE}") from error
        self._has_rendered = True
        if frame.ndim != 3:
            raise InputError("the environment renders no 'rgb_array' images.")
        if self._width is None:
            return frame
        height = max(round(self._width * frame.shape[0] / frame.shape[1]), 1)
        return np.asarray(Image.fromarray(frame).resize((self._width, height)))

    def close(self) -> None:
        """Release the environment's MuJoCo renderer."""
        # Gymnasium's renderer prints a traceback if it lives until the interpreter shuts down.
        if hasattr(self._simulator, "mujoco_renderer"):
            self._simulator.mujoco_renderer = None

    def _quality(self) -> AbstractContextManager[None]:
        """Return the context in which the next frame is drawn."""
        model = getattr(self._simulator, "model", None)
        if self._draft and hasattr(model, "light_castshadow"):
            return draft_quality(model, first_frame=not self._has_rendered)
        return nullcontext()


@contextmanager
def _preserving_simulation(environment: Any) -> Iterator[None]:
    """Restore MuJoCo's state after the block, so that rendering does not affect later steps.

    gymnasium-robotics calls mj_forward when it renders, which changes that state.
    """
    if not hasattr(environment, "mujoco_renderer"):
        yield
        return
    before = copy(environment.data)
    yield
    import_module("mujoco").mj_copyData(environment.data, environment.model, before)
