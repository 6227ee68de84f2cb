from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

import goalrl
from demos import performed, point_expert
from goalrl.core.data import stack_states
from goalrl.datasets.conversion import DemonstrationConverter
from goalrl.datasets.demonstration import Dataset, fields
from goalrl.datasets.reader import checked_episodes
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.spaces.nested import nested
from goalrl.training.factories.trainer_factory import open_problem, try_environment
from helpers import small_config


def test_rows_are_read_as_each_observation_is():
    goal = spaces.Dict(a=spaces.Box(0, 1, (2, 2)), b=spaces.Box(0, 1, ()))
    space = spaces.Dict(
        achieved_goal=goal,
        desired_goal=goal,
        camera=spaces.Box(0, 255, (5, 6, 3), np.uint8),
        choices=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiDiscrete([[2, 3]])]),
        bits=spaces.MultiBinary(3),
        joints=spaces.Box(-1, 1, (2, 3), np.float64),
    )
    parts = {"joint": PartConfig(observation=(12,))}
    tasks = {"turn": TaskConfig(parts=("joint",), low=(0,), high=(1,))}
    env_spec = EnvironmentSpec(space, spaces.Discrete(2), parts, tasks)
    space.seed(0)
    observations = [space.sample() for _ in range(5)]
    columns = (np.array([fields(row)[name] for row in observations]) for name in fields(space))
    together = env_spec.read_rows(nested(space, columns), 5)
    singly = stack_states(map(env_spec.read, observations))
    np.testing.assert_equal(together[:4], singly[:4])
    assert [values.dtype for values in together[:3]] == [values.dtype for values in singly[:3]]


@pytest.mark.parametrize(
    "habits",
    [
        {"ends_on_success": True, "crash_beyond": 0.5, "success_key": ""},
        {"goal_moves": "before paying", "effort_cost": 0.1},
        {"reward": "reads info"},
    ],
)
def test_episodes_are_converted_in_a_block_as_they_are_alone(habits):
    declared = {"parts.y.observation": [1], "tasks.main": {}}
    declared["tasks.lift"] = {"parts": ["y"], "low": [0], "high": [1]}
    problem = open_problem(small_config("toys:Point-v0", {"env.kwargs": habits}, declared))
    try_environment(problem, None, True)
    converter = DemonstrationConverter(problem)
    episodes = performed("toys:Point-v0", point_expert, 12, noise=0.3, **habits)
    together = [vars(experience.steps) for experience in converter.experiences(episodes, True)]
    np.testing.assert_equal(together, [vars(converter.convert(episode)) for episode in episodes])


@pytest.mark.parametrize("step", [0, -1])
def test_a_fault_within_a_block_is_traced_to_its_episode_and_step(step):
    episodes = performed("toys:Point-v0", point_expert, 6)
    rewards = episodes[4].rewards.copy()
    rewards[step] = np.nan
    episodes[4] = replace(episodes[4], rewards=rewards)
    with pytest.raises(goalrl.InputError, match=rf"episode 4: .*at step {step % len(rewards)}\."):
        list(checked_episodes(Dataset(None, lambda: iter(episodes), 0)))
