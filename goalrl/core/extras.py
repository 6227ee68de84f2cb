"""This module checks for the optional dependencies (pip extras) that some commands need."""

from importlib.util import find_spec

from goalrl.core.errors import InputError

_MODULES = {
    "plot": ("matplotlib",),
    "tune": ("optuna",),
    "video": ("imageio_ffmpeg",),
    "lerobot": ("pyarrow", "av"),
    "timm": ("timm",),
    "hardware": ("lerobot",),
    "dm-control": ("shimmy", "dm_control"),
    "metaworld": ("metaworld",),
    "ogbench": ("ogbench",),
    "export": ("onnx", "onnxruntime", "onnxscript"),
}


def require_extra(extra: str, purpose: str, only: tuple[str, ...] = ()) -> None:
    """Raise an InputError that says what to install if a package of an extra is missing.

    `purpose` names the feature that needs the extra, and begins the message. If the feature needs
    `only` some of the extra's modules, the others may be missing.
    """
    if missing := [module for module in only or _MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f'{purpose} needs an extra. Run pip install ".[{extra}]" in goalrl\'s folder, or '
            f"anywhere: pip install {' '.join(missing)}"
        )
