"""Run on ranks: each neural learner with all options at once, in one piece and in two."""

import json
import sys
from pathlib import Path

import torch

import goalrl
from demos import performed, point_expert, saved
from goalrl.learners.registry import LEARNERS
from goalrl.parallel.communicator import connect
from helpers import metric_rows, small_config
from resuming import digests, stored_state

TOGETHER = {
    "replay.relabel.future": 0.8,
    "replay.n_step": 3,
    "replay.prioritized": True,
    "replay.history": 2,
    "replay.capacity": 150,
    "demos.filter": True,
    "demos.cloning_updates": 10,
    "learner.schedule": "linear",
    "learner.gradient_clip": 1,
    "eval.episodes": 1,
    "train.steps": 480,
}
RAINBOW = {"noisy": True, "dueling": True, "atoms": 11, "averaged_targets": 2}
CASES = {
    name: {"name": name}
    for name, kind in LEARNERS.items()
    if kind.needs.takes_demonstrations and name != "bc"
} | {
    "dqn with every option": {"name": "dqn"} | RAINBOW,
    "sac with a value network": {"name": "sac", "value_network": True, "critics": 3},
    "td3, metric-residual": {"name": "td3", "critic": "metric-residual", "layer_norm": True},
    "d4pg, decomposed": {"name": "d4pg", "critic": "decomposed", "critic_groups": [[0, 2], [1]]},
}


def grid_expert(observation):
    here, there = (
        divmod(int(observation[key].argmax()) // 3, 6) for key in ("observation", "desired_goal")
    )
    return int(there[0] > here[0]) if here[0] != there[0] else 2 + int(there[1] > here[1])


def outcome(case, folder):
    communicator, learner = connect(), CASES[case]
    if LEARNERS[learner["name"]].discrete:
        name, kwargs, expert = "goalrl/PixelGrid-v0", {"size": 3, "cell_pixels": 2}, grid_expert
    else:
        name, kwargs, expert = "toys:Point-v0", {"reward": "dense"}, point_expert
    (own := folder / f"rank-{communicator.rank}").mkdir(parents=True)
    demos = saved(own, performed(name, expert, 3, **kwargs))
    settings = {f"learner.{key}": value for key, value in learner.items()}
    settings |= {"env.kwargs": kwargs, "learner.image_channels": [2]}
    config = small_config(name, TOGETHER, demos, settings)
    policy = goalrl.train(config, folder / "whole").policy
    goalrl.train(config.with_train(steps=296), folder / "pieces")
    goalrl.train(config, folder / "pieces", resume=True)
    return {
        "ranks": communicator.gather(digests(policy.weights.state_dict())),
        "runs": [stored_state(folder / run) for run in ("whole", "pieces")],
        "metrics": metric_rows(folder / "whole")[-1],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    outcomes = {case: outcome(case, Path(sys.argv[1], case)) for case in sorted(CASES)}
    if connect().rank == 0:
        print(json.dumps(outcomes))
