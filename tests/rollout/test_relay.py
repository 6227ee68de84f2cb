from types import SimpleNamespace

import numpy as np
import pytest

import goalrl
from goalrl.core.data import (
    NO_TASK,
    Clock,
    EpisodeResult,
    InfluenceEvidence,
    PolicyInput,
    PolicyOutput,
    State,
)
from goalrl.curriculum.stepping_stones import SteppingStones
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.tasks import TaskSet
from goalrl.parallel.communicator import SingleProcess
from goalrl.rollout.episode_context import stack_rows
from goalrl.rollout.guided_exploration import GuidedBehavior
from goalrl.rollout.relay import Relay, RelayConfig
from goalrl.training.factories.trainer_factory import build_trainer
from helpers import metric_rows, small_config
from pushing import DECOY, HAND, relay_on

STACK, CARRY, APPROACH, UNIFORM = range(4)
TASKS = TaskSet(
    {"cube": PartConfig(goal=(0,)), "hand": PartConfig(goal=(1,))},
    {
        "stack": TaskConfig(guide="carry"),
        "carry": TaskConfig(parts=("cube",), guide="approach"),
        "approach": TaskConfig(parts=("hand",), toward=("cube",), hand_over=0.3),
    },
    observation_size=1,
    environment_goal_size=2,
)
ALL = np.ones(3, bool)


def make_relay(steps=0, **settings):
    config = RelayConfig(**{"guide_probability": 0.6} | settings)
    return Relay(config, TASKS, np.random.default_rng(0), Clock(env_steps=steps))


def acting_shares(relay, task, cube, hand):
    achieved = np.tile([cube, hand], (5000, 1))
    state, tasks = State(achieved, achieved, 0 * achieved), np.full(5000, task)
    return np.bincount(relay.acting_tasks(state, tasks, tasks >= 0), minlength=3) / 5000


@pytest.mark.parametrize(
    ("task", "cube", "hand", "shares"),
    [
        (CARRY, 1.0, 0.6, [0, 0.4, 0.6]),
        (CARRY, 1.0, 0.8, [0, 1, 0]),
        (STACK, 1.0, 0.6, [0.4, 0, 0.6]),
        (STACK, 1.0, 0.8, [0.4, 0.6, 0]),
        (STACK, 0.0, 0.8, [1, 0, 0]),
    ],
)
def test_a_guide_acts_until_its_hand_over(task, cube, hand, shares):
    assert acting_shares(make_relay(), task, cube, hand) == pytest.approx(shares, abs=0.02)


def test_guides_get_their_share_of_replay_once_they_have_steps():
    chosen = np.array([1.0, 0, 0])
    assert make_relay().replay_probabilities(chosen, ALL) == pytest.approx([0.8, 0.16, 0.04])
    assert make_relay().replay_probabilities(chosen, chosen > 0) == pytest.approx(chosen)
    assert make_relay(enabled=False).replay_probabilities(chosen, ALL) == pytest.approx(chosen)


@pytest.mark.parametrize(("steps", "left"), [(0, 1), (750, 0.25), (1000, 0), (5000, 0)])
def test_a_fading_guide_acts_and_is_replayed_ever_less(steps, left):
    relay = make_relay(steps, fade_steps=1000)
    assert acting_shares(relay, CARRY, 1.0, 0.6)[APPROACH] == pytest.approx(0.6 * left, abs=0.02)
    shares = relay.replay_probabilities(np.array([0, 1.0, 0]), ALL)
    assert shares[APPROACH] == pytest.approx(0.7 * left)


@pytest.mark.parametrize(
    ("usual", "reached", "share"),
    [
        (0.2, False, 0.7),
        (0.2, True, 0.2 * 0.85),
        (0.1, False, 0.35),
        (0.5, False, 0.7),
        (0, False, 0),
    ],
)
def test_a_guide_gets_most_of_the_replay_until_it_reaches_the_object(usual, reached, share):
    relay = make_relay(replay_share=usual)
    evidence = InfluenceEvidence(ALL, ALL, np.zeros(0), 0, NO_TASK, True, True, reached)
    for _ in range(200):
        relay.add(EpisodeResult(CARRY, None, None, evidence))
    shares = relay.replay_probabilities(np.array([0, 1.0, 0]), ALL)
    assert shares[APPROACH] == pytest.approx(share, abs=0.001)


def test_training_fades_the_relay_by_the_steps_of_all_ranks():
    config = small_config("pushing:Puck-v0", relay_on(HAND), {"relay.fade_steps": 64})
    communicator = SingleProcess()
    trainer = build_trainer(config, communicator)
    communicator.size = 2
    for _ in range(16 // config.train.environments):
        trainer.step()
    shares = trainer.components.sampler.setup.with_guides(np.array([1.0, 0]), np.ones(2, bool))
    assert shares[1] == pytest.approx(0.7 / 2)


@pytest.mark.parametrize(
    ("alone", "guided", "share"), [(0, 0, 0.85), (0.2, 0.8, 0.75), (0.8, 0.8, 0.15), (0.1, 0, 0.15)]
)
def test_a_guide_is_used_as_far_as_it_gets_the_object_moving_sooner(alone, guided, share):
    relay = make_relay()
    for is_guided, promptness in [(False, alone), (True, guided)] * 200:
        evidence = InfluenceEvidence(
            ALL, ALL, np.zeros(0), promptness, NO_TASK, True, is_guided, False
        )
        relay.add(EpisodeResult(CARRY, None, None, evidence))
    assert relay.guided_share(CARRY) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("head_start", "share"), [(True, 0.85), (False, 0.15)])
def test_an_object_that_starts_in_the_gripper_does_not_put_the_guide_out_of_work(head_start, share):
    relay = make_relay()
    for is_guided in [False, True] * 100:
        evidence = InfluenceEvidence(ALL, ALL, np.zeros(0), 1, NO_TASK, True, is_guided, False)
        relay.add(EpisodeResult(CARRY, None, None, evidence._replace(head_start=head_start)))
    assert relay.guided_share(CARRY) == pytest.approx(share, abs=0.01)


class Echo:
    """Its action is the task that it is asked to act for."""

    history, info_keys = 1, ()

    def initial_memory(self):
        return {}

    def act(self, policy_input, memory):
        return PolicyOutput(policy_input.tasks, {}, {})


def acting_along(places, task, stone=NO_TASK, belief=1, tasks=TASKS, **settings):
    relay = make_relay(guide_probability=1, **settings)
    relay.guided_share = lambda _task: 1
    stones = SteppingStones(1, np.ones((3, 3), bool), SimpleNamespace(belief=belief * ALL))
    stones.choose = lambda *_: stone
    actions = SimpleNamespace(uniform_for=lambda _random, rows, _info: [UNIFORM] * rows.sum())
    env_spec = SimpleNamespace(tasks=tasks, actions=actions)
    behavior = GuidedBehavior(Echo(), env_spec, relay, stones, None, Clock(), idle_until=0)
    memory, acting = stack_rows([behavior.initial_memory()]), []
    for place in np.array(places)[:, None]:
        policy_input = PolicyInput(State(place, place, 0 * place), np.array([task]), {})
        actions, memory, _ = behavior.act(policy_input, memory)
        acting.append(actions[0])
    return acting


def test_the_task_acts_while_an_object_that_its_guide_has_reached_moves_on():
    places = [[5, 0], [6, 0], [6, 5.5], [7, 6.5], [9, 6.5], [9, 6.5]]
    assert acting_along(places, CARRY) == [APPROACH] * 3 + [CARRY] * 2 + [APPROACH]


@pytest.mark.parametrize(("noise", "guided"), [(0.05, (0.7, 1)), (None, (0, 0.4))])
def test_a_known_noise_is_not_taken_for_the_objects_motion(noise, guided):
    parts = TASKS.parts | {"cube": PartConfig(goal=(0,), noise=noise)}
    tasks = TaskSet(parts, dict(zip(TASKS.names, TASKS.configs, strict=True)), 1, 2)
    cube = 6 + 0.05 * np.random.default_rng(0).standard_normal(120)
    cube[100:] += 0.2 * np.arange(1, 21)
    acting = np.array(acting_along(np.column_stack([cube, cube - 0.7]), CARRY, tasks=tasks))
    assert guided[0] < np.mean(acting[:100] == APPROACH) <= guided[1]
    assert np.mean(acting[100:] == CARRY) > 0.8


def test_a_stone_is_pursued_until_it_is_met_and_never_again():
    places = [[5.0, 0], [1, 0], [0, 0], [3, 0]]
    assert acting_along(places, STACK, CARRY, enabled=False) == [CARRY, CARRY, STACK, STACK]
    assert acting_along(places, STACK, CARRY, belief=0.2, enabled=False)[2:] == [UNIFORM] * 2


def evaluations(folder, load_config, settings):
    often = {"eval": {"interval": 1000, "episodes": 50}}
    goalrl.train(load_config("pushing:Puck-v0", often | settings), folder)
    return metric_rows(folder)


@pytest.mark.slow
def test_a_discovered_relay_finds_an_object_that_plain_exploration_misses(tmp_path):
    # This needs the default learner, which takes 6,000 to 11,000 steps. The tests' small one is led
    # to the puck too, but never learns to get within so short a reach by itself.
    settings = {"env.kwargs.reach": 0.06, "train.steps": 18_000, "train.until_success": 0.8}
    last = evaluations(tmp_path / "relay", goalrl.load_config, settings)[-1]
    assert last["eval/success_rate"] >= 0.8
    settings |= {"train.steps": last["env_steps"], "relay.enabled": False}
    control = evaluations(tmp_path / "none", goalrl.load_config, settings)[-1]
    assert control["eval/success_rate"] <= 0.3


@pytest.mark.slow
def test_a_relay_on_a_decoy_steps_aside(tmp_path):
    def runs(name, settings):
        # The reach is long, so that plain exploration succeeds and there is something to slow down.
        settings = settings | {"env.kwargs.reach": 0.45, "learner.hidden_sizes": [64, 64]}
        settings |= {"train.steps": 20_000, "train.until_success": 0.8}
        return [
            evaluations(tmp_path / f"{name}{seed}", small_config, settings | {"train.seed": seed})
            for seed in range(7)
        ]

    def median_at_the_end(runs, key):
        return np.median([rows[-1][key] for rows in runs])

    decoy, plain = runs("decoy", relay_on(DECOY)), runs("none", {"relay.enabled": False})
    assert median_at_the_end(decoy, "guided/main") == 0.15
    assert np.median([row["guided/main"] for rows in decoy for row in rows]) < 0.3
    # Judging the guide costs about a quarter more steps, and following it throughout over a half.
    # Steps are known only to the 1,000 between evaluations, which is about a sixth of them.
    wrong, none = (median_at_the_end(group, "env_steps") for group in (decoy, plain))
    assert wrong - 1000 <= 1.2 * none < 20_000
