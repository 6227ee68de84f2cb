import gymnasium
import numpy as np
import pytest

from goalrl import InputError
from goalrl.environments.config import EnvConfig
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.trial import trial
from goalrl.goals.declarations import PartConfig, TaskConfig
from toys import Point

ACHIEVED = np.array([[0.0, 0.0], [0.5, 0.5]])


def spec_of(environment):
    environment = gymnasium.wrappers.TimeLimit(environment, 15)
    problem = EnvironmentProblem(EnvConfig(id="toy"), GoalEnvironment(environment, {}, {}))
    problem.learn_from(trial(environment, 10))
    return problem.spec


def rewards_for_the_origin(environment):
    spec = spec_of(environment)
    return spec.evaluate(ACHIEVED, 0 * ACHIEVED, np.zeros(2, int), {}).reward.tolist()


def test_an_unbatched_reward_is_looped_with_a_warning():
    with pytest.warns(UserWarning, match="row by row"):
        assert rewards_for_the_origin(Point(reward="unbatched")) == [0, -1]


def test_the_outermost_compute_reward_wins():
    class Shifted(gymnasium.Wrapper):
        def compute_reward(self, *arguments):
            return self.env.compute_reward(*arguments) + 1

    assert rewards_for_the_origin(Shifted(Point())) == [1, 0]


@pytest.mark.parametrize("continuing", [False, True])
def test_a_maze_with_one_verdict_for_a_batch_terminates_row_by_row(continuing):
    config = EnvConfig(id="PointMaze_UMaze-v3", kwargs={"continuing_task": continuing})
    spec = spec_of(make_gymnasium(config, training=True))
    outcome = spec.evaluate(ACHIEVED, 0 * ACHIEVED, np.zeros(2, int), {})
    assert outcome.success.tolist() == [True, False]
    assert outcome.terminated.tolist() == [not continuing, False]


def test_goals_that_would_be_rounded_are_refused():
    environment = Point()
    environment.observation_space["achieved_goal"] = gymnasium.spaces.Box(-1, 1, (2,), np.int64)
    with pytest.raises(InputError, match="same dtype"):
        GoalEnvironment(environment, {}, {})


def test_goals_without_compute_reward_are_refused():
    environment = Point()
    environment.compute_reward = None
    with pytest.raises(InputError, match="no compute_reward"):
        GoalEnvironment(environment, {}, {})


def test_a_declared_task_draws_seeded_goals_from_its_box():
    tasks = {"main": TaskConfig(), "slide": TaskConfig(parts=("x",), low=(0.2,), high=(0.3,))}
    environment = GoalEnvironment(Point(), {"x": PartConfig(observation=(0,))}, tasks)
    goals = [environment.reset(seed, task=1)[0].desired[2] for seed in (0, 0, 1, 2, 3)]
    assert goals[0] == goals[1]
    assert len(set(goals)) == 4
    assert all(0.2 <= goal <= 0.3 for goal in goals)
    assert environment.step(np.zeros(2)).state.desired[2] == goals[-1]


def test_declarations_amend_published_tasks():
    tasks = {"b": TaskConfig(guide="a"), "c": TaskConfig(tolerance=2)}
    environment = GoalEnvironment(gymnasium.make("toys:Sliders-v0"), {}, tasks)
    assert environment.env_spec.tasks.guides == [(), (0,), ()]
    # With another tolerance, the environment's own word on c no longer applies.
    assert environment.native.tolist() == [True, True, False]
    environment.reset(0, task=1)
    assert environment.gymnasium.unwrapped.task == "b"
