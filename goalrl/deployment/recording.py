"""The episodes that a robot runs are recorded as a Minari dataset."""

import os
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from goalrl.core.errors import InputError
from goalrl.datasets.demonstration import Demonstration, Spaces
from goalrl.datasets.formats.minari_reader import RECORDED_BY_GOALRL
from goalrl.datasets.formats.minari_writer import MinariWriter
from goalrl.environments.config import EnvConfig, Environment
from goalrl.goals.layout import GOAL_KEYS
from goalrl.storage.outputs import FilePath
from goalrl_envs import SCENE_ID
from goalrl_envs.scene.hardware.robot_scene import RobotScene

_PLAIN_GOAL = "goal"


class Recording:
    """This writes each episode as it ends, as an episode of the policy's scene.

    Without a tracker nobody knows where the objects were. The dataset then has only what the policy
    saw, with the desired goal under the key "goal", and its rewards are all 0.

    Attributes:
        folder: The dataset's folder.
        steps: The number of steps so far.
    """

    def __init__(
        self, out: FilePath, config: EnvConfig, environment: Environment, scene: RobotScene
    ) -> None:
        space = environment.observation_space
        spec = replace(gymnasium.spec(SCENE_ID), kwargs=config.keywords)
        self._seen_keys: dict[str, str] | None = None
        if not scene.knows_objects and isinstance(space, spaces.Dict):
            hidden = (*scene.privileged_keys, GOAL_KEYS[0])
            renamed = {GOAL_KEYS[1]: _PLAIN_GOAL}
            self._seen_keys = {renamed.get(key, key): key for key in space if key not in hidden}
            space = spaces.Dict({new: space[key] for new, key in self._seen_keys.items()})
        self._writer = MinariWriter(
            os.fspath(out),
            Spaces(space, environment.action_space),
            spec if self._seen_keys is None else None,
            f"{RECORDED_BY_GOALRL} from a trained policy on a robot.",
        )
        self.folder: Path = self._writer.folder
        # The writer would find this out only after the arm has moved.
        above = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not (above.is_dir() and os.access(above, os.W_OK)):
            raise InputError(f"cannot record into {self.folder}: {above} is no writable folder.")
        self.steps = self._episodes = 0
        self._successes: list[bool] = []

    @property
    def success_rate(self) -> float | None:
        """Return the share of episodes that ended at their goal, if that is known."""
        return float(np.mean(self._successes)) if self._successes else None

    def add(self, episode: Demonstration, seed: int, task: str) -> None:
        """Write an episode."""
        if self._seen_keys is None:
            flags = episode.infos.get("true_success", episode.infos["is_success"])
            self._successes.append(bool(flags[-1]))
        else:
            seen = {new: episode.observations[key] for new, key in self._seen_keys.items()}
            episode = replace(episode, observations=seen, rewards=np.zeros(len(episode)), infos={})
        self._writer.add(episode, seed, {"task": task})
        self.steps, self._episodes = self.steps + len(episode), self._episodes + 1

    def describe_last(self) -> str:
        """Return how the last episode went."""
        outcome = ("failure", "success")[self._successes[-1]] if self._successes else "done"
        return f"episode {self._episodes}: {outcome}"

    def describe(self) -> str:
        """Return a sentence that says what has been saved."""
        saved = f"The {self.steps:,} steps so far are saved in {self.folder}."
        return saved if self.steps else "No step was taken."

    def close(self) -> None:
        """Finish the dataset."""
        self._writer.close()
