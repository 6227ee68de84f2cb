"""Nested plain data, arrays and tensors as one safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from goalrl.core.data import Array
from goalrl.core.errors import InputError


def save_tree(path: Path, tree: Mapping[str, Any]) -> None:
    """The metadata holds the tree as JSON, with each array's name in its place."""
    arrays: dict[str, Array] = {}

    def encode(value: Any, name: str) -> Any:
        match value:
            case torch.Tensor():
                arrays[name] = np.asarray(value.numpy(force=True), order="C")
                return {"$tensor": name}
            case np.ndarray():
                arrays[name] = np.asarray(value, order="C")
                return {"$array": name}
            case np.generic():
                return value.item()
            case Mapping() if all(isinstance(key, str) for key in value):
                return {key: encode(item, f"{name}/{key}") for key, item in value.items()}
            case list() | tuple():
                return [encode(item, f"{name}/{index}") for index, item in enumerate(value)]
            case None | int() | float() | str():
                return value
        raise InputError(
            f"a checkpoint cannot hold {name}, a {type(value).__name__}. Use numbers, text, "
            "arrays, lists, and dictionaries with text keys."
        )

    description = json.dumps(encode(tree, ""))
    safetensors.numpy.save_file(arrays, path, {"goalrl": description})


def load_tree(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, "np") as file:

        def decode(value: dict[str, Any]) -> Any:
            match value:
                case {"$array": name}:
                    return file.get_tensor(name)
                case {"$tensor": name}:
                    return torch.from_numpy(file.get_tensor(name))
            return value

        tree: dict[str, Any] = json.loads(file.metadata()["goalrl"], object_hook=decode)
    return tree
