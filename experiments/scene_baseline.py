"""Stable-Baselines3's SAC with HER on a scene: python experiments/scene_baseline.py pick-panda

It needs: pip install ".[benchmark]". The settings are common ones for Fetch tasks, with smaller
networks and batches. The run adds a line to results/scene-baseline.jsonl.
"""

import argparse
import time

import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from result_files import RESULTS, add_run
from scene_list import SCENES
from scenes import EPISODES, make, success


def baseline(name, seed):
    """Success after the scene's budget. It has the scene's exploring starts, as goalrl does."""
    steps, started = SCENES[name][2], time.process_time()
    normalized = VecNormalize(DummyVecEnv([lambda: make(name, training=True)]), norm_reward=False)
    model = stable_baselines3.SAC(
        "MultiInputPolicy",
        normalized,
        replay_buffer_class=stable_baselines3.HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4, "copy_info_dict": True},
        buffer_size=steps,
        learning_starts=1000,
        learning_rate=0.001,
        gamma=0.95,
        tau=0.05,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
    ).learn(steps)
    seconds = round(time.process_time() - started)

    def act(observation):
        return model.predict(normalized.normalize_obs(observation), deterministic=True)[0]

    figures = {"steps": steps, "cpu_seconds": seconds, "version": stable_baselines3.__version__}
    return figures | {"success": success(make(name), act, EPISODES)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SCENES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    figures = {"scene": arguments.name, "seed": arguments.seed}
    figures |= baseline(arguments.name, arguments.seed)
    add_run(RESULTS / "scene-baseline.jsonl", figures, ("scene", "seed"))
