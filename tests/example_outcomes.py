"""What each Python example of the docs must have done, given its variables and what it printed."""

from pathlib import Path

import numpy as np
import pytest

import goalrl
from goalrl.datasets.reader import open_dataset
from helpers import metric_rows


def check_trained(folder, steps):
    """Check that the run has spent its budget, learned, and left a policy. Return its last row."""
    last = metric_rows(Path(folder))[-1]
    assert (last["env_steps"], last["updates"] > 0) == (steps, True)
    goalrl.load_policy(folder)
    return last


def datasets(example, printed):
    assert example.config.demos.dataset == str(Path("robot.npz").resolve())
    with open_dataset(example.config.demos.dataset) as dataset:
        episodes = list(dataset.episodes())
    assert list(map(len, episodes)) == [50, 40]
    assert [len(episode.observations["observation"]) for episode in episodes] == [51, 41]


def environments(example, printed):
    assert example.observation in example.environment.observation_space
    # The goal of the task "stack" has the first cube on the second, which stays where it is.
    _, upper, lower = example.observation["desired_goal"].reshape(3, 3)
    assert upper - lower == pytest.approx([0, 0, 0.05], abs=1e-3)
    assert lower == pytest.approx(example.observation["achieved_goal"][6:], abs=1e-3)


def extending(example, printed):
    check_trained("runs/heavy", 1400)
    rows = metric_rows(Path("runs/heavy"))
    assert [row["env_steps"] for row in rows] == [600, 1200, 1400]
    assert 1 < rows[0]["pendulum/mass"] < 1.1
    # Each evaluation has raised the limit, and resuming has restored it.
    goalrl.resume("runs/heavy", steps=1404, callbacks=[callback := example.Heavier()])
    assert callback.heaviest == pytest.approx(1.1 + 0.1 * len(metric_rows(Path("runs/heavy"))))


def own_code(example, printed):
    check_trained("runs/car", 1400)
    assert goalrl.load_policy("runs/car").env_spec.tasks.goal_size == 1
    assert printed.startswith("Report(episodes=2, success_rate=")
    assert "GoalWrapper" in printed


def python(example, printed):
    last = check_trained("runs/quick", 1000)
    assert example.result.report.success_rate == last["eval/success_rate"]
    seen = example.observation
    assert np.array_equal(example.policy(seen), example.result.policy(seen))
    report = example.report
    assert (report.episodes, report.success_rate >= 0.8) == (10, True)
    assert printed == f"{report.success_rate} {report.success_interval}\n"


def real_robots(example, printed):
    check_trained("runs/robot", 600)
    findings, report = printed.splitlines()
    assert ("'pure reward': Finding(level='ok'" in findings, "'fault'" in findings) == (True, False)
    assert report.startswith("Report(episodes=1, success_rate=")
    robot = goalrl.load_policy("runs/robot").env_config
    assert (robot.one_instance, robot.control_period) == (True, 0.01)


def scenes(example, printed):
    assert example.observation in example.environment.observation_space
    assert example.observation["desired_goal"][:2] == pytest.approx([0.2, 0.1])


def teams(example, printed):
    check_trained("runs/climbing", 600)
    agents = example.environment.possible_agents
    assert (example.policy.agents, list(example.rewards)) == (agents, agents)
    # The policy is deterministic and the game is repeated 25 times, so every step pays the same.
    figures = {"mean_return": 25 * example.rewards[agents[0]], "return_deviation": 0.0}
    assert printed == f"{agents} {dict.fromkeys(agents, figures)}\n"


OUTCOMES = {
    "reference/datasets": datasets,
    "reference/environments": environments,
    "reference/extending": extending,
    "reference/own-code": own_code,
    "reference/python": python,
    "reference/real-robots": real_robots,
    "reference/scenes": scenes,
    "reference/teams": teams,
}
