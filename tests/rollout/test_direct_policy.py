from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch

from goalrl.rollout.direct_policy import DirectPolicy
from helpers import make_trainer, on_policy_config, small_config

FOLLOWING = {
    "parts": {"hand": {"observation": [0]}, "y": {"goal": [1]}},
    "tasks.main": {},
    "tasks.follow": {"parts": ["hand"], "toward": ["y"]},
}
CONFIGS = {
    "ddpg": lambda: small_config("toys:Point-v0"),
    "sac": lambda: small_config("toys:Point-v0", {"learner.name": "sac"}, FOLLOWING),
    "dqn": lambda: small_config("toys:Sliders-v0"),
    "ppo": lambda: on_policy_config("ppo", "Pendulum-v1"),
    "discrete ppo": lambda: on_policy_config("ppo", "toys:Counter-v0"),
}


def scramble(policy):
    with torch.no_grad():
        for values in (*policy.actor.parameters(), *policy.encoder.buffers()):
            values.add_(0.3 * torch.randn_like(values))


@pytest.mark.parametrize("name", CONFIGS)
def test_one_call_gives_the_very_action_of_the_batched_behavior(name, monkeypatch):
    torch.manual_seed(0)
    policy = make_trainer(config := CONFIGS[name]()).policy
    space = gymnasium.make(config.env.id).observation_space
    space.seed(0)
    calls = [(space.sample(), task) for task in policy.env_spec.tasks.names for _ in range(20)]
    policy(*calls[0])
    assert policy._direct is not None
    # Weights that change after the first call count too.
    scramble(policy)
    direct = [policy(*call) for call in calls]
    monkeypatch.setattr(DirectPolicy, "of", lambda *_: None)
    plain = deepcopy(policy)
    np.testing.assert_equal(direct, [plain(*call) for call in calls])
    assert plain._direct is None


def test_a_copy_of_a_policy_that_has_acted_has_weights_of_its_own(point_run):
    observation, _ = gymnasium.make("toys:Point-v0").reset(seed=0)
    before, copy = point_run.policy(observation), deepcopy(point_run.policy)
    scramble(copy)
    assert (copy(observation) != before).any()
    assert (point_run.policy(observation) == before).all()
