"""Nested plain data, arrays and tensors as one safetensors file."""

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from goalrl.core.data import Array
from goalrl.core.errors import InputError
from goalrl.core.state import Chunk


def save_tree(path: Path, tree: Mapping[str, Any], save_chunk: Callable[[Chunk], str]) -> None:
    """The metadata holds the tree as JSON, with each array's or chunk's name in its place."""
    arrays: dict[str, Array] = {}
    names: dict[tuple[Any, ...], str] = {}

    def stored_as(values: Array, name: str) -> str:
        """Equal arrays, such as the weights of the last and the best policy, are stored once."""
        values = np.asarray(values, order="C")
        name = names.setdefault((values.dtype, values.shape, sha256(values.data).digest()), name)
        arrays[name] = values
        return name

    def encode(value: Any, name: str) -> Any:
        match value:
            case torch.Tensor():
                return {"$tensor": stored_as(value.numpy(force=True), name)}
            case np.ndarray():
                return {"$array": stored_as(value, name)}
            case Chunk():
                return {"$chunk": save_chunk(value)}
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


def load_tree(path: Path, open_chunk: Callable[[str], Chunk]) -> dict[str, Any]:
    with safetensors.safe_open(path, "np") as file:

        def decode(value: dict[str, Any]) -> Any:
            match value:
                case {"$array": name}:
                    return file.get_tensor(name)
                case {"$tensor": name}:
                    return torch.from_numpy(file.get_tensor(name))
                case {"$chunk": name}:
                    return open_chunk(name)
            return value

        tree: dict[str, Any] = json.loads(file.metadata()["goalrl"], object_hook=decode)
    return tree
