"""This encoder puts the embeddings of a frozen, pretrained network in place of the pixels."""

import zlib
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from goalrl.core.data import Array, Image, State
from goalrl.core.protocols import Communicator
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.networks.backbone import Backbone

_MOST_CACHED_BYTES = 2 * 10**9


class _Embeddings(dict[int, Array]):
    """These are the embeddings of frames by their hash, the oldest first."""


class PretrainedEncoder(Encoder):
    """While a run trains, this embeds each frame once, however often it is acted on or replayed."""

    center: Tensor
    spread: Tensor
    identity: Tensor
    _caches: ClassVar[WeakValueDictionary[int, _Embeddings]] = WeakValueDictionary()
    """The copies of a policy find their embeddings here, by the `identity` of their weights."""

    def __init__(self, architecture: str, *arguments: Any) -> None:
        """Take the timm model's name, and then the arguments of `Encoder`."""
        super().__init__(*arguments)
        self._frame_shapes, self.images = self.images, []
        self.backbone = Backbone(architecture, self._frame_shapes).requires_grad_(False)
        embedded = len(self._frame_shapes) * self.backbone.image_size
        self.size += embedded - self.image_features
        self.image_features = embedded
        self.register_buffer("center", torch.zeros(embedded))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("identity", torch.tensor(0))
        self._kept: _Embeddings | None = None

    def load_pretrained(self, source: str) -> None:
        """Load the backbone's weights, from a folder or by a timm name."""
        self.backbone.load_pretrained(source)
        weights = torch.cat([values.ravel() for values in self.backbone.state_dict().values()])
        self.identity.fill_(zlib.crc32(weights.numpy().data))

    def keep_embeddings(self) -> None:
        """Keep the embeddings of this encoder and its copies, for as long as this one lives."""
        self._kept = self._caches.setdefault(int(self.identity), _Embeddings())

    def update(self, state: State, tasks: Array, communicator: Communicator) -> None:
        """Update the statistics. The first rows also fix those of the embeddings."""
        if not self.center.any():
            # Most of an embedding is the scenery, which is the same in every frame.
            first = self._embedded(state)
            center, spread = communicator.gather((first.mean(0), first.var(0).mean().sqrt()))[0]
            self.center.copy_(center)
            self.spread.fill_(spread or 1)
        super().update(state, tasks, communicator)

    def _image_features(self, state: State) -> Tensor:
        """Return the standardized embeddings of all images."""
        return (self._embedded(state) - self.center) / self.spread

    def _embedded(self, state: State) -> Tensor:
        """Return the embeddings of the observed images, and of any goal's, side by side."""
        frames = self._frames(state) + [state.desired, state.achieved] * self.goal_is_image
        pairs = zip(frames, self._frame_shapes, strict=True)
        if isinstance(frames[0], Tensor):
            return torch.cat([self.backbone.embed(rows / 255, image) for rows, image in pairs], 1)
        cache = self._caches.get(int(self.identity), _Embeddings())
        columns = [[self._look_up(cache, row, image) for row in rows] for rows, image in pairs]
        return torch.from_numpy(np.hstack(columns))

    def _look_up(self, cache: _Embeddings, frame: Array, image: Image) -> Array:
        """Return one frame's embedding, and compute it unless the cache has it."""
        if (embedding := cache.get(key := hash((image, frame.tobytes())))) is None:
            # Alone, a frame is rounded the same way in a resumed run as it was the first time.
            with torch.no_grad():
                (embedding,) = self.backbone.embed(torch.tensor(frame)[None] / 255, image).numpy()
            cache[key] = embedding
            if len(cache) * embedding.nbytes > _MOST_CACHED_BYTES:
                del cache[next(iter(cache))]
        return embedding
