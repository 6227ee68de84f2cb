"""This module chooses how MuJoCo reaches OpenGL: through a display, a GPU or the CPU."""

import logging
import os
import sys
from ctypes.util import find_library
from importlib import import_module
from pathlib import Path

OPENGL_CURE = "Without a display, MuJoCo needs OSMesa (Debian's libosmesa6) or EGL."


def select_opengl() -> str | None:
    """Choose the backend of a machine without a display, and return the backend that is set.

    The variable MUJOCO_GL holds the choice, and one that the user has made stays. Nothing is chosen
    if no library is installed, since MuJoCo would then fail to import in child processes.
    """
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not has_display and "MUJOCO_GL" not in os.environ:
        libraries = ("EGL", "OSMesa") if _has_gpu() else ("OSMesa", "EGL")
        if found := next(filter(find_library, libraries), None):
            os.environ["MUJOCO_GL"] = found.lower()
    return os.environ.get("MUJOCO_GL")


def _has_gpu() -> bool:
    """Return whether there is a GPU that EGL can draw on. A container may lack its EGL driver."""
    if Path("/dev/nvidiactl").exists():
        return find_library("EGL_nvidia") is not None
    return any(os.access(node, os.R_OK | os.W_OK) for node in Path("/dev/dri").glob("renderD*"))


def import_dm_control() -> None:
    """Import dm_control with a backend that works, and keep it from configuring `logging`."""
    # It picks its backend as it is imported, and logs that through a handler of its own if the
    # root logger has none.
    select_opengl()
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        import_module("dm_control.mujoco")
    finally:
        logging.root.removeHandler(placeholder)
