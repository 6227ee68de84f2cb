"""Run on ranks: each off-policy learner with two actors, in one piece and in two."""

import json
import sys
from pathlib import Path

import torch

import goalrl
from goalrl.learners.registry import LEARNERS
from goalrl.parallel.communicator import connect
from helpers import metric_rows, small_config
from resuming import digests, stored_state

ACTORS = {"train.actors": 2, "train.environments": 2, "eval.episodes": 1, "train.steps": 480}
CASES = {
    name: ("toys:Sliders-v0" if kind.discrete else "toys:Point-v0", {"learner.name": name})
    for name, kind in LEARNERS.items()
    if not (kind.family in ("on-policy", "team") or name in ("bc", "dagger", "tamer"))
} | {
    "tamer": ("playroom-feedback", {"feedback.tutor": "scripted", "train.updates_per_step": 0.5}),
    "team": ("pettingzoo:team_toys", {"env.kwargs.kind": "Plotter"}),
    "lstm": ("toys:Point-v0", {"learner.memory": "lstm", "replay.prioritized": True}),
}


def outcome(case, folder):
    target, settings = CASES[case]
    config = small_config(target, ACTORS, settings)
    policy = goalrl.train(config, folder / "whole").policy
    goalrl.train(config.with_train(steps=296), folder / "pieces")
    goalrl.resume(folder / "pieces", steps=480, trust_code=True)
    return {
        "ranks": connect().gather(digests(policy.weights.state_dict())),
        "runs": [stored_state(folder / run) for run in ("whole", "pieces")],
        "updates": metric_rows(folder / "whole")[-1]["updates"],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    outcomes = {case: outcome(case, Path(sys.argv[1], case)) for case in sys.argv[2:]}
    if connect().rank == 0:
        print(json.dumps(outcomes))
