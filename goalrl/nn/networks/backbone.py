"""A backbone is a pretrained image network from timm, without its last layers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from goalrl.core.data import Image
from goalrl.core.errors import InputError, suggest
from goalrl.core.extras import require_extra
from goalrl.nn.networks.convolution import channels_last

# Control needs to know where things are, so an embedding keeps a grid of so many cells a side.
_GRID = 4


class Backbone(nn.Module):
    """This embeds images, as the feature map of the last stage that is still a fine enough grid.

    Its weights are random until `load_pretrained` is called, or a stored policy is loaded.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: str, images: Sequence[Image]) -> None:
        super().__init__()
        timm, self._images = _import_timm(), images
        if not timm.is_model(architecture):
            raise InputError(f"learner.image_encoder: timm has no model {architecture!r}.")
        if unfit := [image.channels for image in images if image.channels not in (1, 3)]:
            raise InputError(f"learner.image_encoder takes 1 or 3 channels, not {unfit[0]}.")
        try:
            whole = timm.create_model(architecture, features_only=True)
        except RuntimeError as error:
            raise InputError(f"learner.image_encoder: {architecture}: {error}") from error
        fixed = whole.pretrained_cfg.get("fixed_input_size")
        self._sides = whole.pretrained_cfg["input_size"][1:] if fixed else None
        side = min(self._sides or [min(image.sides) for image in images])
        stages = zip(whole.feature_info.out_indices, whole.feature_info.reduction(), strict=True)
        fine = [stage for stage, reduction in stages if reduction * _GRID <= side]
        self._options = {"features_only": True, "out_indices": fine[-1:] or [0]}
        self.model = timm.create_model(architecture, **self._options).eval()
        self.image_size = self.model.feature_info.channels()[0] * _GRID**2
        """This is the length of one image's embedding."""
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.ones(3, 1, 1))

    def load_pretrained(self, source: str) -> None:
        """Load the weights from a folder, or those of a timm name from the Hugging Face Hub."""
        name = f"local-dir:{source}" if Path(source).is_absolute() else _timm_name(source)
        try:
            model = _import_timm().create_model(name, pretrained=True, **self._options)
        except Exception as error:  # The Hub's client and each file format fail in their own way.
            raise InputError(f"learner.image_encoder: cannot load {source}: {error}") from error
        self.model.load_state_dict(model.state_dict())
        self.mean.view(-1).copy_(torch.tensor(model.pretrained_cfg["mean"]))
        self.deviation.view(-1).copy_(torch.tensor(model.pretrained_cfg["std"]))

    def train(self, mode: bool = True) -> "Backbone":
        """Keep batch normalization and dropout off, so that a row never depends on its batch."""
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the embeddings for rows that hold all the images, with values from 0 to 1."""
        pieces = pixels.split_with_sizes([image.size for image in self._images], dim=1)
        return torch.cat(list(map(self.embed, pieces, self._images)), dim=1)

    def embed(self, pixels: Tensor, image: Image) -> Tensor:
        """Return the embeddings for rows that each hold one image."""
        planes = (channels_last(pixels, image).permute(0, 3, 1, 2) - self.mean) / self.deviation
        if self._sides is not None:
            planes = functional.interpolate(planes, self._sides, mode="bilinear")
        (maps,) = self.model(planes)
        if getattr(self.model, "output_fmt", None) == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        return functional.adaptive_avg_pool2d(maps, _GRID).flatten(1)


def find_architecture(source: str) -> str:
    """Return the timm model that a name or a folder stands for, without loading any weights."""
    timm = _import_timm()
    if not Path(source).is_absolute():
        if (name := _timm_name(source)) not in (known := timm.list_pretrained()) and (
            not timm.is_model_pretrained(name)
        ):
            raise InputError(
                f"learner.image_encoder: {source!r} is neither a folder nor a pretrained model of "
                f"timm. {suggest(name, known)}"
            )
        return name
    try:
        return str(json.loads(Path(source, "config.json").read_bytes())["architecture"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f'learner.image_encoder: {source} needs timm\'s config.json, with an "architecture", '
            f"beside the weights: {error!r}."
        ) from error


def _timm_name(source: str) -> str:
    """Return a model's name without the prefix that it has on the Hugging Face Hub."""
    return source.removeprefix("hf-hub:").removeprefix("timm/")


def _import_timm() -> Any:
    """Return the timm module, which takes seconds to import."""
    require_extra("timm", "learner.image_encoder")
    import timm

    return timm
