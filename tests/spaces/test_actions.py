import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import ClipAction, RescaleAction, TimeLimit, TransformAction

import goalrl
from action_toys import KINDS, Driven
from demos import performed, saved
from goalrl.datasets.demonstration import Spaces
from goalrl.datasets.formats.minari_writer import MinariWriter
from goalrl.spaces.actions import ActionScale
from goalrl.spaces.descriptions import build_space, describe_space
from goalrl.spaces.nested import leaf_at, leaves
from helpers import small_config, success_after_training
from toys import Point

BOUNDS = {"env.action_low": -50, "env.action_high": [50, 50]}
BOUNDED = [kind for kind in KINDS if kind != "unbounded"]
LONGER = {"train.steps": 5000, "eval.interval": 5000, "learner.hidden_sizes": [64, 64]}
FULL_SIZE = LONGER | {
    "train.steps": 7000,
    "learner.hidden_sizes": [128] * 3,
    "learner.batch_size": 256,
    "learner.learning_rate": 1e-3,
}
OPEN = spaces.Box(-np.inf, np.inf, (2,))


def driven(kind, *settings):
    own = {"env.kwargs.kind": kind} | (BOUNDS if kind == "unbounded" else {})
    return small_config("action_toys:Driven-v0", own, *settings)


@pytest.mark.parametrize("kind", BOUNDED)
def test_every_action_comes_back_from_the_learners_form(kind):
    space = KINDS[kind][0]
    scale, flat = ActionScale(space), lambda action: spaces.flatten(space, action)
    space.seed(0)
    for action in (space.sample() for _ in range(50)):
        again = scale.to_environment(scale.from_environment(action))
        assert space.contains(again)
        np.testing.assert_allclose(flat(again), flat(action), atol=1e-5)
    assert build_space(json.loads(json.dumps(describe_space(space)))) == space


def test_heads_add_up_and_do_not_multiply():
    scale = ActionScale(spaces.Dict(a=spaces.MultiDiscrete([5] * 6), b=spaces.MultiBinary(2)))
    assert (scale.heads, scale.size) == ((5,) * 6 + (2, 2), 34)
    assert scale.as_vectors(np.array([[1] * 8])).nonzero()[1].tolist() == [*range(1, 32, 5), 33]


@pytest.mark.parametrize("kind", ["whole-box", "choices"])
def test_uniform_actions_give_every_whole_number_alike(kind):
    scale = ActionScale(KINDS[kind][0])
    drawn = list(map(scale.to_environment, scale.uniform(np.random.default_rng(0), 3000)))
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == [-1, 0, 1]
    np.testing.assert_allclose(counts, 2000, rtol=0.06)


def test_doing_nothing_is_zero_beside_the_named_choice():
    scale = ActionScale(KINDS["mixed"][0])
    assert data_equivalence(scale.to_environment(scale.idle(1)), {"x": np.float32([0]), "y": 0})


@pytest.mark.parametrize(
    ("space", "cure"),
    [
        (OPEN, "env.action_low"),
        (spaces.Dict(arm=spaces.Box(-3e38, 3e38, (1,))), r"action\['arm'\] has no bounds"),
        (spaces.Text(3), "Text, which has no fixed size"),
        (spaces.OneOf([OPEN, OPEN]), "OneOf"),
        (spaces.Discrete(10**9), "declare a MultiDiscrete"),
        (spaces.Tuple([spaces.Box(0, 1, (0,))]), "has no entries"),
        (spaces.Dict(), "nothing to choose"),
    ],
)
def test_spaces_without_a_meaning_are_refused(space, cure):
    with pytest.raises(goalrl.InputError, match=cure):
        ActionScale(space)


def test_bounds_are_found_under_a_wrapper_that_passes_them_on(tmp_path):
    lopsided = ClipAction(RescaleAction(Point(), np.float32(-2), np.float32(7)))
    policy = goalrl.train(small_config(TimeLimit(lopsided, 15)), tmp_path).policy
    assert policy.env_spec.actions.space == spaces.Box(-2, 7, (2,))
    with pytest.raises(goalrl.InputError, match="has no bounds"):
        small_config(TransformAction(Point(), lambda action: action / 100, OPEN))


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("unbounded", {"env.action_low": [0, 0, 0]}, "has 3 numbers"),
        ("unbounded", {"env.action_low": 60}, "It must rise"),
        ("mixed", {"env.action_high": 6}, "lie within -5 to 5"),
        ("whole-box", {"env.action_high": 257}, "lie within -1 to 1"),
        ("whole-box", {"env.action_low": 0.2, "env.action_high": 0.8}, "range 1 to 0"),
        ("choices", {"env.action_high": 1}, "are for a Box"),
        ("choices", {"learner.name": "sac"}, "multi-discrete actions .* dqn"),
        ("mixed", {"learner.name": "dqn"}, "mixed actions .* ddpg"),
        ("uneven", {"exploration.noop_action": 3}, "from 0 to 2"),
    ],
)
def test_settings_that_do_not_fit_the_actions_are_refused(kind, settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        driven(kind, settings)


@pytest.mark.slow
def test_opposed_buttons_need_the_rows_near_the_best_action_to_count_most(monkeypatch):
    # More random actions put more rows far from the best one, which widens the gap.
    config = driven("multi-binary", FULL_SIZE, {"exploration.random_actions": 0.35})
    assert success_after_training(config) > 0.85
    monkeypatch.setattr("goalrl.nn.policies.heads._WEIGHT_PER_DIFFERENCE", 1.0)
    assert success_after_training(config) < 0.85


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(one, marks=[pytest.mark.slow] * (one not in ("uneven", "mixed")))
        for one in KINDS
    ],
)
def test_every_kind_is_learned_stored_and_loaded(kind, tmp_path):
    # On these, a small actor can stay in a local optimum for thousands of steps.
    is_hard = kind in ("multi-binary", "switches", "mixed")
    goalrl.train(driven(kind, FULL_SIZE if is_hard else LONGER), tmp_path)
    policy = goalrl.load_policy(tmp_path, trust_code=True)
    assert goalrl.evaluate(policy, episodes=60).success_rate >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "learner"),
    [
        ("uneven", {"name": "discrete-sac"}),
        ("uneven", {"name": "actor-critic-dqn"}),
        ("uneven", {"name": "dqn", "atoms": 21, "dueling": True, "noisy": True}),
        ("mixed", {"name": "sac"}),
    ],
)
def test_other_learners_learn_them_too(kind, learner):
    settings = {f"learner.{key}": value for key, value in learner.items()}
    assert success_after_training(driven(kind, LONGER, settings)) >= 0.9


@pytest.mark.parametrize("key", ["arm/joints", 0])
def test_a_key_that_no_dataset_can_hold_is_refused_before_recording(key, tmp_path):
    with pytest.raises(goalrl.InputError, match="cannot hold the key"):
        MinariWriter(
            str(tmp_path), Spaces(OPEN, spaces.Tuple([spaces.Dict({key: OPEN})])), None, ""
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("as_minari", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_kind_is_cloned_from_demonstrations(kind, as_minari, tmp_path):
    environment = Driven(kind)
    episodes = performed("Driven-v0", environment.expert, 40 if as_minari else 60, kind=kind)
    demos = saved(tmp_path, episodes)
    if as_minari:
        demos = {"demos.dataset": str(tmp_path / "shown")}
        own = Spaces(environment.observation_space, environment.action_space)
        writer = MinariWriter(demos["demos.dataset"], own, None, "")
        for episode in episodes:
            writer.add(episode, 0, None)
    settings = {"demos.cloning_only": True, "demos.cloning_updates": 400, "eval.episodes": 40}
    assert goalrl.train(driven(kind, demos, settings), tmp_path / "run").report.success_rate >= 0.8


@pytest.mark.parametrize("kind", ["uneven", "mixed"])
def test_a_policy_is_recorded_with_noise_and_shown(kind, goalrl_command):
    goalrl.train(driven(kind), "run")
    flags = ["--expert=run", "--episodes=2", "--noise=0.3", "--out=./shown"]
    assert goalrl_command("demos", "record", "action_toys:Driven-v0", *flags)[0] == 0
    code, output, _ = goalrl_command("demos", "show", "./shown")
    assert (code, ("actions/y" if kind == "mixed" else "MultiDiscrete") in output) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_exported(kind, tmp_path):
    import onnxruntime

    policy, environment = goalrl.train(driven(kind), tmp_path / "run").policy, Driven(kind)
    goalrl.export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    seen = environment.reset(seed=0)[0]
    inputs = {key: np.float32([own, [np.nan, 0]]) for key, own in seen.items()}
    for path, leaf in leaves(environment.action_space):
        (found,) = session.run(["/".join(map(str, ("action", *path)))], inputs)
        np.testing.assert_allclose(found[0], leaf_at(path, policy(seen)), rtol=0, atol=1e-3)
        assert found[0].shape == leaf.shape
        assert np.isnan(found[1]).all() or not leaf.contains(found[1].astype(leaf.dtype))
