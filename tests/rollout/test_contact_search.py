"""The search for a contact, with a scripted policy so that only the exploration differs."""

from types import SimpleNamespace

import numpy as np
import pytest

import goalrl
from goalrl.core.data import Clock, PolicyInput, PolicyOutput, State
from goalrl.curriculum.stepping_stones import SteppingStones
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from goalrl.rollout.episode_context import stack_rows
from goalrl.rollout.guided_exploration import GuidedBehavior
from goalrl.rollout.relay import Relay, RelayConfig

TASKS = TaskSet(
    {"handle": PartConfig(goal=(0, 1)), "hand": PartConfig(goal=(2, 3))},
    {
        "open": TaskConfig(parts=("handle",), guide="approach"),
        "approach": TaskConfig(parts=("hand",), toward=("handle",), hand_over=0.5),
    },
    observation_size=1,
    environment_goal_size=4,
)
EPISODES, STEPS = 200, 30


class Reaching:
    """Heads for the handle, with the usual noise."""

    history, info_keys = 1, ()

    def __init__(self, random):
        self.random, self.actions = random, None

    def initial_memory(self):
        return {}

    def act(self, policy_input, memory):
        way = np.subtract(*np.hsplit(policy_input.state.achieved, 2))
        self.actions = (way + self.random.normal(0, 0.2, way.shape)).clip(-1, 1)
        return PolicyOutput(self.actions, {}, {})


def explore(distance=3, handle_speed=0.0, guided=1, **settings):
    """Return the hands' paths, and for each step whether the policy's action was replaced."""
    random = np.random.default_rng(0)
    relay, policy = Relay(RelayConfig(**settings), TASKS, random, Clock()), Reaching(random)
    relay.guided_share = lambda _task: guided
    stones = SteppingStones(0, np.zeros((2, 2), bool), SimpleNamespace(belief=np.ones(2)))
    env_spec = SimpleNamespace(tasks=TASKS, actions=SimpleNamespace(size=2, discrete=False))
    behavior = GuidedBehavior(policy, env_spec, relay, stones, random, Clock(), idle_until=0)
    memory = stack_rows([behavior.initial_memory() for _ in range(EPISODES)])
    places, paths, replaced = np.tile([0.0, 0, -distance, 0], (EPISODES, 1)), [], []
    for _ in range(STEPS):
        policy_input = PolicyInput(State(places, places, 0 * places), np.zeros(EPISODES, int), {})
        actions, memory, _ = behavior.act(policy_input, memory)
        places = places + np.hstack([np.full((EPISODES, 2), handle_speed), actions])
        paths.append(places[:, 2:])
        replaced.append((actions != policy.actions).any(axis=1))
    return np.array(paths), np.array(replaced)


def test_the_search_gets_the_hand_behind_a_handle_and_noise_does_not():
    def share_behind(**settings):
        return (explore(**settings)[0][..., 0].max(axis=0) > 1.5).mean()

    assert share_behind() > 0.5
    assert share_behind(search_probability=0) == 0


@pytest.mark.parametrize(
    "case",
    [{"distance": 2 * STEPS}, {"handle_speed": 0.2}, {"guided": 0}],
    ids=["far from the object", "the object moves", "not guided"],
)
def test_the_policy_is_not_interrupted_unless_it_is_stuck_in_a_guided_episode(case):
    assert not explore(**case)[1].any()


def test_a_real_robot_holds_no_random_action_unless_it_is_told_to():
    def probability(settings):
        return goalrl.load_config("pushing:Puck-v0", settings).relay.search_probability

    assert probability({}) > 0
    assert probability({"env.one_instance": True}) == 0
    assert probability({"env.control_period": 0.05}) == 0
