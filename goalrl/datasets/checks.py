"""Validation of demonstrations. Each `*_fault` function describes the first fault, if any."""

from typing import Any

import numpy as np
from gymnasium import spaces

from goalrl.core.data import Array
from goalrl.datasets.demonstration import Demonstration, Spaces, action_fields, fields
from goalrl.environments.wrappers.api_guard import SUCCESS_KEYS
from goalrl.spaces.actions import Choices
from goalrl.spaces.flattener import LARGEST
from goalrl.spaces.images import image_of

# Bounds that went through float32 and back may be off by this fraction of their range.
_ROUNDING = 1e-6


def spaces_fault(stored: Spaces, wanted: Spaces, known_origin: bool) -> str | None:
    """Return how a dataset's stored spaces differ from the wanted ones, or None.

    `known_origin` says whether the dataset names the environment that it was recorded in.
    """
    found, needed = (
        fields(pair.observations) | action_fields(pair.actions) for pair in (stored, wanted)
    )
    for name in {**needed, **found}:
        stored_space, wanted_space = found.get(name, "missing"), needed.get(name, "none")
        # The run's action bounds may be narrower, since logged actions are checked step by step.
        # The dataset's may be only if it names its environment, or its units might differ.
        narrowed = name in action_fields(stored.actions) and (
            _is_box_within(wanted_space, stored_space)
            or (known_origin and _is_box_within(stored_space, wanted_space))
        )
        if stored_space != wanted_space and not narrowed:
            return (
                f"its space for {name!r} is {stored_space}, and the environment's is "
                f"{wanted_space}."
            )
    return None


def _is_box_within(inner: Any, outer: Any) -> bool:
    """Return whether both spaces are boxes of one shape, and the first lies within the second."""
    boxes = isinstance(inner, spaces.Box) and isinstance(outer, spaces.Box)
    return (
        boxes
        and inner.shape == outer.shape
        and not _outside_box(np.array([inner.low, inner.high]), outer).any()
    )


def consistency_fault(demonstration: Demonstration) -> str | None:
    """Return what is wrong with the lengths or values of an episode's arrays, or None."""
    steps = len(demonstration)
    if steps == 0:
        return "'actions' is empty."
    columns = [(name, values, [steps + 1]) for name, values in demonstration.observations.items()]
    columns += [(name, values, [steps]) for name, values in demonstration.actions.items()]
    if demonstration.rewards is not None:
        if demonstration.rewards.ndim != 1:
            return f"'rewards' has shape {demonstration.rewards.shape}, not one number a step."
        columns.append(("rewards", demonstration.rewards, [steps]))
    for name, values, lengths in columns:
        if fault := _column_fault(name, values, lengths, steps):
            return fault
    return info_fault(demonstration, [key for key in SUCCESS_KEYS if key in demonstration.infos])


def info_fault(demonstration: Demonstration, keys: list[str]) -> str | None:
    """Return what is missing or wrong in the given keys of an episode's `infos`, or None."""
    steps = len(demonstration)
    for key in keys:
        name = f"infos/{key}"
        if key not in demonstration.infos:
            return f"{name!r} is missing, and the environment's compute_reward reads it."
        values = demonstration.infos[key]
        if fault := _column_fault(name, values, [steps, steps + 1], steps):
            return fault
        if key in SUCCESS_KEYS and values.size != len(values):
            return f"{name!r} has shape {values.shape}, not one number a step."
    return None


def _column_fault(name: str, values: Array, lengths: list[int], steps: int) -> str | None:
    """Return why a column is not finite numbers with one of the allowed `lengths`, or None."""
    if values.dtype.kind not in "biuf" or values.ndim == 0:
        return f"{name!r} must hold numbers for every step, not {values.dtype} {values.shape}."
    if len(values) not in lengths:
        return f"{name!r} has {len(values)} rows for {steps} actions, not {lengths[0]}."
    return number_fault(name, values)


def number_fault(name: str, values: Array) -> str | None:
    """Return where a column has NaN, infinity or a number too large for float32, or None."""
    if values.dtype.kind != "f":
        return None
    if (row := _first_row(~np.isfinite(values))) is not None:
        return f"{name!r} has NaN or infinity at step {row}."
    if values.itemsize > 4 and (row := _first_row(np.abs(values) > LARGEST)) is not None:
        return f"{name!r} has {np.abs(values[row]).max():.3g} at step {row}, too large for float32."
    return None


def bounds_fault(demonstration: Demonstration, wanted: Spaces) -> str | None:
    """Return how an episode does not fit the wanted spaces, or None.

    Continuous observations are checked for their shape only, not for their bounds.
    """
    for kind, found, needed in (
        ("observations", demonstration.observations, fields(wanted.observations)),
        ("actions", demonstration.actions, action_fields(wanted.actions)),
    ):
        for name, space in needed.items():
            if name not in found:
                return (
                    f"{name!r} is missing. The {kind} need: {', '.join(needed)}. If the dataset "
                    f"has another name for it, set demos.fields.{name}."
                )
            values = found[name]
            if fault := _shape_fault(name, values, space) or _choice_fault(name, values, space):
                return fault
            bounded = kind == "actions" and isinstance(space, spaces.Box)
            if bounded and (row := _first_row(_outside_box(values, space))) is not None:
                return (
                    f"{name!r} is out of bounds at step {row}: {values[row]} is not in {space}. "
                    "Check its units, and any env.action_low and env.action_high."
                )
    return None


def shape_change_fault(demonstration: Demonstration, first: Demonstration) -> str | None:
    """Return how an episode's shapes differ from those of the first episode, or None."""
    expected = first.observations | first.actions
    for name, values in (demonstration.observations | demonstration.actions).items():
        if (shape := values.shape[1:]) != expected[name].shape[1:]:
            return (
                f"{name!r} has shape {shape} at each step, but {expected[name].shape[1:]} in "
                "earlier episodes."
            )
    return None


def field_far_out_of_bounds(demonstration: Demonstration, wanted: Spaces) -> str | None:
    """Return the name of an observation field that is far out of bounds in most steps, or None.

    Far means by more than the width of the bounds, since environments often exceed them a little.
    """
    for name, space in fields(wanted.observations).items():
        # Bytes cannot leave an image's bounds, and comparing every pixel would be slow.
        if image_of(space) is not None and demonstration.observations[name].dtype == np.uint8:
            continue
        if isinstance(space, spaces.Box) and (space.bounded_below & space.bounded_above).any():
            outside = _outside_box(demonstration.observations[name], space, slack=1)
            if (outside.mean(axis=0) > 0.5).any():
                return name
    return None


def _outside_box(values: Array, box: spaces.Box, slack: float = _ROUNDING) -> Array:
    """Return a mask of the values that lie outside a box by more than `slack` times its width."""
    low, high = box.low.astype(float), box.high.astype(float)
    values, margin = values.reshape(len(values), *box.shape), slack * (high - low)
    # A narrow range far from zero is rounded by more than that.
    margin = np.maximum(margin, np.finfo(np.float32).eps * np.maximum(abs(low), abs(high)))
    mask: Array = (values < low - margin) | (values > high + margin)
    return mask


def _shape_fault(name: str, values: Array, space: spaces.Space[Any]) -> str | None:
    """Return how a column's shape differs from its space's, or None. () and (1,) are alike."""
    shapes = values.shape[1:], space.shape
    if shapes[0] == shapes[1] or set(shapes) == {(), (1,)}:
        return None
    fault = f"{name!r} has shape {shapes[0]} at each step, but the environment needs {shapes[1]}."
    cure = f" To fill it from a camera, set demos.fields.{name} to the camera's name."
    return fault + cure * (image_of(space) is not None and len(shapes[0]) < 2)


def _choice_fault(name: str, values: Array, space: spaces.Space[Any]) -> str | None:
    """Return where a column has a value that its discrete space lacks, or None."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return None
    allowed = Choices(space)
    choices = values.reshape(len(values), -1) - allowed.starts
    row = _first_row((choices < 0) | (choices >= allowed.counts) | (choices % 1 != 0))
    if row is None:
        return None
    return f"{name!r} is out of bounds at step {row}: {values[row]} is not in {space}."


def _first_row(mask: Array) -> int | None:
    """Return the index of the first row in which a mask is true anywhere, or None."""
    return int(np.argwhere(mask)[0, 0]) if mask.any() else None
