"""The README's headline results: Fetch pushes, and picks and places, with no config."""

import gymnasium
import gymnasium_robotics
import pytest

import goalrl

gymnasium.register_envs(gymnasium_robotics)

# The slowest of five seeds in experiments/results needs 30,000 steps to 90% on either task. Another
# CPU rounds otherwise, which amounts to another seed, so the budget is twice that. A run stops at
# its threshold, and the margin costs nothing.
BUDGET = 60_000


def succeeds(policy, environment, seed):
    observation, _ = environment.reset(seed=seed)
    for _ in range(environment.spec.max_episode_steps):
        observation, _, _, _, info = environment.step(policy(observation))
    return bool(info["is_success"])


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["FetchPush-v4", "FetchPickAndPlace-v4"])
def test_the_bare_id_trains_to_success(tmp_path, env_id):
    settings = {"train.steps": BUDGET, "train.seed": 0, "train.until_success": 0.9}
    # On the default 50 episodes, a policy whose true rate is below 80% can pass.
    settings |= {"eval.episodes": 150}
    assert goalrl.train(goalrl.load_config(env_id, settings), tmp_path).reached

    # The evaluation that stopped the run may have been lucky, and it used goalrl's own stepper.
    # A policy whose true rate is 85% misses this bound in three tries of a thousand.
    policy = goalrl.load_policy(tmp_path)
    with gymnasium.make(env_id) as stock:
        assert sum(succeeds(policy, stock, seed) for seed in range(10**6, 10**6 + 100)) >= 75
