"""Runs on real ranks. Rank 0 prints what every rank saw, as JSON."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import torch

import goalrl
from goalrl.nn.encoders.normalizer import Normalizer
from goalrl.nn.optimizer import Optimizer, OptimizerConfig
from goalrl.parallel.communicator import connect
from helpers import TESTS, collect, make_trainer, small_config, trained

torch.set_num_threads(1)
communicator = connect()
rank, folder = communicator.rank, Path(sys.argv[1])


def gradients():
    vector, scalar = torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(()))
    loss = (vector * torch.tensor([1.0, 10.0])).sum() * (rank + 1) + scalar * 4 * rank
    optimizer = Optimizer([vector, scalar], OptimizerConfig(), communicator)
    return [gradient.tolist() for gradient in optimizer.averaged(optimizer.gradients(loss))]


def large_averages():
    """They go through shared memory, the last in several pieces."""
    errors = []
    for size, kind in ((10_001, np.float32), (5_000, np.float64), (2_000_003, np.float32)):
        both = np.random.default_rng(size).random((2, size), kind)
        wanted, values = both.mean(axis=0), both[rank]
        communicator.average(values)
        errors.append(float(np.abs(values - wanted).max()))
    return errors


def statistics():
    normalizer, values = Normalizer(1), np.array([[[1.0]], [[2.0], [3.0], [6.0]]][rank])
    normalizer.update(values, np.ones_like(values), communicator)
    return normalizer.mean.item(), 1 / normalizer.scale.item()


def state_after(target, settings):
    trainer = trained(small_config(target, {"train.steps": 800}, settings), communicator)
    components = trainer.components
    tensors = components.learner.state_dict() | components.policy.weights.state_dict()
    return {
        "digests": {
            name: hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
            for name, tensor in tensors.items()
        },
        "metrics": trainer.pop_metrics(),
        "measured": repr(
            [
                components.stores.returns.state_dict()["agreed"],
                components.spec.state_dict()["own_goal"],
                components.spec.state_dict()["audit"]["surplus"],
            ]
        ),
    }


def first_observations():
    trainers = [
        make_trainer(small_config("toys:Point-v0", {"train.seed": seed}), communicator)
        for seed in (0, 1)
    ]
    return [collect(one.components, 1)[0].episode.observations[0, 0].item() for one in trainers]


def one_rank_finishes_late():
    """Rank 1 has no episode until its 200th round, which is step 800."""
    settings = {"env.max_episode_steps": [5, 200][rank], "train.steps": 1000}
    settings |= {"train.warmup_steps": 0, "train.threads": 4096, "eval.episodes": 1}
    threads = []
    goalrl.train(
        small_config("toys:Point-v0", settings),
        folder / "late",
        on_progress=lambda _: threads.append(torch.get_num_threads()),
    )
    return max(threads, default=None)


UNEVEN = {"env.kwargs": {"ends_on_success": True, "crash_beyond": 0.6}}
seen = {
    "gradients": gradients(),
    "large_averages": large_averages(),
    "place": [communicator.local_rank, communicator.local_size],
    "statistics": statistics(),
    "ddpg": state_after("toys:Point-v0", UNEVEN),
    "sac": state_after("toys:Point-v0", UNEVEN | {"learner.name": "sac"}),
    "dense": state_after("twins:Paying-v0", {"env.kwargs": {"reward": "positive", "scale": 2}}),
    "dqn": state_after("toys:Sliders-v0", {"curriculum.self_evaluation_share": 0.5}),
    "muzero": state_after(
        "toys:Sliders-v0",
        {
            "learner": {"name": "muzero", "unroll_steps": 1, "simulations": 2},
            "train.updates_per_step": 0.5,
        },
    ),
    "team": state_after(
        "pettingzoo:goalrl_envs.teams.two_quadratics_v0",
        {"agents.player_0.name": "rommeo", "train.updates_per_step": 0.35},
    ),
    "tutored": state_after(
        "playroom-tutor",
        {
            "self_imitation.share": 0.1,
            "tutor.interval": 100,
            "env.max_episode_steps": 30,
            "train.environments": 4,
            "train.updates_per_step": 0.5,
        },
    ),
    "demonstrated": state_after(
        "Pendulum-v1",
        {
            "demos.dataset": str(TESTS / "fixtures" / "collected-v0"),
            "demos.filter": True,
            "demos.cloning_updates": 30,
            "env.max_episode_steps": 20,
        },
    ),
    "first_observations": first_observations(),
    "threads": one_rank_finishes_late(),
}
everything = communicator.gather(seen)
if rank == 0:
    print(json.dumps(everything))
