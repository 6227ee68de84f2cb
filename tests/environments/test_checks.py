import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import goalrl
from goalrl.doctor import _try_command, check_versions
from toys import Point
from twins import Paying


class WrongShape(Point):
    def observe(self):
        return super().observe() | {"observation": np.zeros(3)}


class OldStep(Point):
    def step(self, action):
        return super().step(action)[:4]


class Counting(Point):
    calls = 0

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.calls += 1
        return super().compute_reward(achieved_goal, desired_goal, info)


class OwnGoalOnly(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - self.goal, axis=-1)


class InPlace(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        desired_goal -= achieved_goal
        return -np.linalg.norm(desired_goal, axis=-1)


class InfiniteAtTheGoal(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return np.where(distance > 0, -distance, np.inf)


class TerminatesAtItsLimit(Point):
    def reset(self, **keywords):
        self.steps = 0
        return super().reset(**keywords)

    def step(self, action):
        self.steps += 1
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.steps == 10, truncated, info


class Unseeded(Point):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Crashing(Point):
    def step(self, action):
        raise KeyError("joint")


def complaints(environment):
    findings = goalrl.check_env(lambda: TimeLimit(environment, 15), steps=600).items()
    return [(name, *finding) for name, finding in findings if finding.level != "ok"]


@pytest.mark.parametrize(
    "habits",
    [
        {},
        {"reward": "zero-one", "ends_on_success": True},
        {"reward": "dense", "crash_beyond": 0.6},
        {"reward": "dense", "goal_moves": "before paying"},
        {"reward": "dense", "goal_moves": "after paying"},
        {"reward": "reads info", "success_key": "success"},
    ],
    ids=str,
)
def test_sound_environments_pass(habits):
    assert complaints(Point(**habits)) == []


@pytest.mark.parametrize(
    ("environment", "name", "level", "cure"),
    [
        (WrongShape(), "spaces", "fault", "has the shape (3,), and its space (2,)"),
        (OldStep(), "stepping", "fault", "must return (observation, reward, terminated, truncated"),
        (Crashing(), "stepping", "fault", "KeyError in"),
        (Counting(), "pure reward", "fault", "(calls)"),
        (OwnGoalOnly(), "pure reward", "fault", "not from self.goal"),
        (InfiniteAtTheGoal(), "pure reward", "fault", "Keep it finite"),
        (InPlace(), "pure reward", "fault", "Work on copies"),
        (Point(reward="unbatched"), "batched reward", "warning", "axis=-1"),
        (Paying(shaping=0.5), "agreement with step", "fault", "term that depends on the goal"),
        (Point(effort_cost=0.1), "agreement with step", "warning", "cost of effort"),
        (TerminatesAtItsLimit(), "termination", "fault", "return truncated=True"),
        (Unseeded(), "seeding", "fault", "super().reset(seed=seed)"),
        (Point(success_key=""), "success key", "fault", "Set info['is_success']"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_fault_is_found_by_its_own_check_with_a_cure(environment, name, level, cure):
    found = [one for one in complaints(environment) if one[1] == level]
    assert [one[0] for one in found] == [name]
    assert cure in found[0][2]


@pytest.mark.parametrize("name", ["HandManipulateBlockRotateZ-v1", "point-maze", "Pendulum-v1"])
def test_stock_environments_pass(goalrl_command, name):
    code, output, _ = goalrl_command("check-env", name, "--steps=300")
    assert (code, "fault" in output, "ok       seeding" in output) == (0, False, True)


def test_a_reward_that_changes_the_environment_is_refused_before_anything_moves():
    with pytest.raises(goalrl.InputError, match="changes the environment's state"):
        goalrl.load_config(Counting)


def test_training_runs_the_quick_checks_unless_told_not_to():
    with pytest.raises(goalrl.InputError, match=r"fails goalrl check-env.*calls"):
        goalrl.load_config(Counting)
    assert not goalrl.load_config(Counting, {"env.check": False}).env.check


def test_goals_under_other_names_are_pointed_out():
    environment = gymnasium.wrappers.FilterObservation(Point(), ["observation", "desired_goal"])
    findings = goalrl.check_env(environment, steps=20, overrides={"env.check": False})
    assert "Name them 'achieved_goal'" in findings["spaces"].message


@pytest.mark.xdist_group("ranks")
@pytest.mark.slow
def test_the_doctor_tries_mpi_and_rendering(goalrl_command):
    code, output, _ = goalrl_command("doctor")
    assert code == 0, output
    for text in ("mujoco 3.", "CPU path: ", "MPICH", "ok       rendering: through "):
        assert text in output


def test_the_doctor_quotes_a_failure_and_not_its_frame():
    failing = "raise SystemExit('-----\\nnot enough slots\\n-----')"
    assert _try_command([sys.executable, "-c", failing]) == (False, "not enough slots")


@pytest.mark.parametrize(
    ("mujoco", "robotics", "level"),
    [("4.2.0", "1.4.2", "ok"), ("3.3.7", "1.4.2", "warning"), ("3.11.0", "1.4.2", "ok")],
)
def test_the_doctor_knows_bad_combinations(mujoco, robotics, level):
    assert check_versions({"mujoco": mujoco, "gymnasium-robotics": robotics}).level == level
