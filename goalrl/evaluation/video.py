"""Playing evaluated episodes again, for a video or a window.

Rendering is far slower than stepping, and only an episode's end says whether it is wanted.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from goalrl.core.data import Array, Episode, Score
from goalrl.core.errors import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.rendering import Camera
from goalrl.evaluation.screens import Window, video_writer
from goalrl.rollout.matching import stock_environment
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, output_file

_USUAL_FRAME_RATE = 25


@dataclass(frozen=True)
class VideoOptions:
    video: FilePath | None
    video_episodes: int
    frame_width: int | None
    live: bool
    failures_only: bool

    def __post_init__(self) -> None:
        if (self.failures_only or self.frame_width) and self.video is None and not self.live:
            raise InputError("--failures-only and --frame-width need --video or --live.")
        if self.video_episodes < 1 or self.frame_width not in (None, *range(16, 4097)):
            raise InputError("a video needs at least 1 episode, and a width from 16 to 4096.")


@dataclass
class Film:
    options: VideoOptions
    environment: GoalEnvironment
    camera: Camera
    write: Callable[[Array], None] | None
    window: Window | None
    first_seeds: list[int]
    """Successes may end sooner, so the episodes that end first would flatter the policy."""
    filmed: Counter[int]
    """Episodes by task."""

    def offer(self, seed: int, episode: Episode) -> None:
        if self.options.failures_only and Score.of(episode).success:
            return
        screens: list[Callable[[Array], None]] = []
        if self.window is not None and self.window.is_open:
            screens.append(self.window.show)
        room = self.filmed[episode.task] < self.options.video_episodes
        wanted = room if self.options.failures_only else seed in self.first_seeds
        if self.write is not None and wanted:
            self.filmed[episode.task] += 1
            screens.append(self.write)
        for frame in self._frames(seed, episode) if screens else ():
            for screen in screens:
                screen(frame)

    def _frames(self, seed: int, episode: Episode) -> Iterator[Array]:
        state, _ = self.environment.reset(seed, episode.task)
        yield self.camera.frame()
        for action in episode.actions:
            state, _, _, _, _, terminated, truncated, _ = self.environment.step(action)
            yield self.camera.frame()
            if terminated or truncated:
                break
        if not np.allclose(state.observation, episode.observations[-1], atol=1e-4):
            warnings.warn(
                "the environment does not repeat an episode from its seed and actions, so what is "
                "shown is not what was scored.",
                stacklevel=1,
            )


@contextmanager
def filming(
    policy: Policy, config: EnvConfig, options: VideoOptions, seeds: list[int]
) -> Iterator[Film]:
    with ExitStack() as stack:
        try:
            environment = stock_environment(policy, config.rendering())
        except InputError as error:
            raise InputError(
                f"a video needs an environment that takes render_mode='rgb_array'. {error}"
            ) from error
        camera = stack.enter_context(closing(Camera(environment.gymnasium, options.frame_width)))
        stack.enter_context(closing(environment))
        rate = environment.gymnasium.metadata.get("render_fps") or _USUAL_FRAME_RATE
        write = window = None
        if options.video is not None:
            draft = stack.enter_context(output_file(options.video, (".mp4", ".gif")))
            write = stack.enter_context(video_writer(draft, rate))
        if options.live:
            window = stack.enter_context(closing(Window(config.id, rate)))
        # What cannot render should say so before the evaluation, not after.
        environment.reset(seed=0, task=0)
        camera.frame()
        yield (
            film := Film(
                options,
                environment,
                camera,
                write,
                window,
                seeds[: options.video_episodes],
                Counter(),
            )
        )
        if write is not None and not film.filmed:
            message = f"no episode failed, so nothing was filmed. Any {options.video} is older."
            warnings.warn(message, stacklevel=1)
