"""Where the achieved goal is privileged, no action depends on it."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import goalrl
from goalrl.core.data import stack_states
from goalrl.environments.goal_environment import GoalEnvironment
from goalrl.parallel.communicator import SingleProcess
from goalrl.training.factories.policy_factory import build_policy
from helpers import SMALL

BRIEF = SMALL | {"train.steps": 120, "eval.episodes": 0, "env.max_episode_steps": 10}
RELAY = {
    "parts.hand": {"observation": "hand"},
    "parts.ball": {"goal": [0, 1]},
    "tasks.main": {"guide": "approach"},
    "tasks.approach": {"parts": ["hand"], "toward": ["ball"], "practice": True},
}
# This end effector is given relative to the ball, so its position is computed from the goal.
RELATIVE = {"observation": "hand", "goal": [0, 1], "matrix": [[1, 0, 1, 0], [0, 1, 0, 1]]}


class Tracked(gymnasium.Env):
    """A hand drags a ball, which a noisy tracker sees."""

    observation_names = {"hand": [0, 1], "ball": [2, 3]}  # noqa: RUF012
    sensed_goal = ("ball",)

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))
        sizes = {"observation": 4, "achieved_goal": 2, "desired_goal": 2}
        boxes = {key: spaces.Box(-np.inf, np.inf, (size,), float) for key, size in sizes.items()}
        self.observation_space = spaces.Dict(boxes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.ball, self.goal = self.np_random.uniform(-1, 1, (3, 2))
        return self.observe(), {}

    def step(self, action):
        move = 0.2 * (
            np.vstack([np.eye(2), -np.eye(2)])[action] if np.ndim(action) == 0 else action
        )
        self.hand, self.ball = self.hand + move, self.ball + move / 2
        reward = self.compute_reward(self.ball, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        seen = np.concatenate([self.hand, self.np_random.normal(self.ball, 0.05)])
        return {"observation": seen, "achieved_goal": self.ball, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2) - 1.0


class Plain(Tracked):
    sensed_goal = None


def trained(source, folder, settings):
    goalrl.train(goalrl.load_config(source, BRIEF | settings), folder)
    return goalrl.load_policy(folder)


def depends_on(key, policy, task=None):
    environment, actions = Tracked(), []
    for seed in range(10):
        observation, _ = environment.reset(seed=seed)
        for change in (0, 1):
            policy.reset()
            actions.append(policy(observation | {key: observation[key] + change}, task))
    return not np.array_equal(actions[::2], actions[1::2])


@pytest.mark.parametrize(
    "settings",
    [
        RELAY,
        RELAY | {"parts.hand": RELATIVE},
        {"learner.name": "sac", "replay.history": 2, "relay.enabled": False},
    ],
)
def test_the_true_state_does_not_change_a_loaded_policys_action(tmp_path, settings):
    policy = trained(Tracked, tmp_path, settings)
    for task in policy.tasks:
        assert not depends_on("achieved_goal", policy, task)
        assert depends_on("observation", policy, task)


def test_without_the_declaration_it_does(tmp_path):
    policy = trained(Plain, tmp_path, RELAY)
    assert all(depends_on("achieved_goal", policy, task) for task in policy.tasks)


@pytest.mark.parametrize("learner", ["ddpg", "muzero"])
def test_features_and_their_statistics_are_those_of_the_sensed_goal(learner):
    features = []
    for kind in (Tracked, Plain):
        environment = GoalEnvironment(kind(discrete=learner == "muzero"), {}, {})
        settings = {"learner.name": learner, "env.max_episode_steps": 10}
        config = goalrl.load_config(lambda: Tracked(learner == "muzero"), settings)
        states = stack_states(environment.reset(seed, 0)[0] for seed in range(20))
        if kind is Plain:
            states = states._replace(achieved=states.observation[:, 2:])
        encoder, tasks = build_policy(config, environment.env_spec).encoder, np.zeros(20, int)
        encoder.update(states, tasks, SingleProcess())
        features.append(encoder(states, tasks).tolist())
    assert features[0] == features[1]


@pytest.mark.slow
def test_nor_does_it_change_an_exported_ones(tmp_path):
    policy = trained(Tracked, tmp_path / "run", RELAY | {"parts.hand": RELATIVE})
    goalrl.export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    observation, _ = Tracked().reset(seed=0)
    inputs = {key: np.float32([values] * 2) for key, values in observation.items()}
    inputs |= {"task": np.arange(2), "achieved_goal": np.zeros((2, 2), np.float32)}
    expected = [policy(observation, task) for task in policy.tasks]
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-5)


def test_a_wrapper_that_loses_the_reading_hides_the_achieved_goal(tmp_path):
    def shortened():
        space = spaces.Dict(
            Tracked().observation_space.spaces | {"observation": spaces.Box(-99, 99, (3,), float)}
        )
        return gymnasium.wrappers.TransformObservation(
            Tracked(), lambda seen: seen | {"observation": seen["observation"][1:]}, space
        )

    policy = trained(shortened, tmp_path, {"relay.enabled": False})
    observation, _ = shortened().reset(seed=0)
    assert policy(observation).tolist() == policy(observation | {"achieved_goal": [1, 1]}).tolist()


@pytest.mark.parametrize(
    ("declared", "message"),
    [([2], "one of the observation's 4 entries"), (["bal"], "no entry 'bal'"), ("ball", "a list")],
)
def test_a_wrong_declaration_is_refused(declared, message):
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.load_config(type("Wrong", (Tracked,), {"sensed_goal": declared}), BRIEF)
