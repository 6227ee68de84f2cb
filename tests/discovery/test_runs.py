"""Discovery as a run meets it."""

import os
import signal

import numpy as np
import onnxruntime
import pytest

import goalrl
from demos import performed, saved
from goalrl.config.presets import DISCOVERY_PRESETS
from goalrl.config.validation import validate_whole
from goalrl.learners.registry import LEARNERS
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import metric_rows, run_python, small_config
from pushing import HAND, Puck, relay_on
from resuming import read_state, stored_state

pytestmark = pytest.mark.filterwarnings("ignore:the run made no update")
PUCK = "pushing:Puck-v0"
LONG = {"train.steps": 2400, "train.updates_per_step": 0.05, "eval.interval": 2400}


def stored_config(folder):
    return goalrl.load_config(folder / "config.toml")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return goalrl.train(small_config(PUCK, LONG), tmp_path_factory.mktemp("found")).folder


def test_it_says_what_it_found_in_one_line_and_declares_it(goalrl_command, tmp_path, caplog):
    flags = [f"--set={key}={value}" for key, value in LONG.items()]
    assert goalrl_command("train", PUCK, *flags, "--out", "run")[0] == 0
    config = stored_config(tmp_path / "run")
    steps, hand_over = config.relay.discovery_steps, config.tasks["approach"].hand_over
    assert caplog.messages == [
        f"{steps:,} random steps showed that the achieved goal is moved by an end effector at "
        "observation entries [0, 1]. Exploration will first bring the end effector to within "
        f"{hand_over} of it. Training uses learner.discount = 0.9."
    ]
    assert list(config.parts["effector"].observation) == HAND
    assert config.tasks["main"].guide == "approach"
    assert 0 < steps < 2400


def test_its_steps_count_and_are_stored(tmp_path, monkeypatch):
    taken, step = [], Puck.step
    monkeypatch.setattr(Puck, "step", lambda self, action: taken.append(1) or step(self, action))
    quiet = {"env.check": False, "eval.episodes": 1}
    goalrl.train(small_config(PUCK, LONG, quiet), tmp_path)
    # Ten steps try the environment first, and one episode evaluates it.
    assert len(taken) - 10 - 25 == metric_rows(tmp_path)[-1]["env_steps"] == 2400
    (rank,) = read_state(tmp_path)["ranks"]
    columns = rank["stores"]["replay"]["store"]["columns"]
    unfinished = sum(len(episode["actions"]) for episode in rank["source"]["unfinished"])
    assert (columns["steps_left"] > 0).sum() + unfinished == 2400
    np.testing.assert_array_equal(columns["achieved"][:, 2:], columns["observation"][:, HAND])


def test_its_config_repeats_the_run(found, tmp_path):
    goalrl.train(stored_config(found), tmp_path)
    assert stored_state(tmp_path) == stored_state(found)
    assert [row["runs"] for row in goalrl.compare([found, tmp_path])] == [1]


@pytest.mark.parametrize("pause", [52, 2200])
def test_the_first_command_resumes_it_exactly_from_within_discovery_or_after(
    found, tmp_path, pause
):
    goalrl.train(small_config(PUCK, LONG, {"train.steps": pause}), tmp_path)
    assert stored_config(tmp_path).discovers == (pause == 52)
    goalrl.train(small_config(PUCK, LONG), tmp_path, resume=True)
    assert stored_state(tmp_path) == stored_state(found)
    assert stored_config(tmp_path) == stored_config(found)
    with pytest.raises(goalrl.InputError, match=r"holds another run.*discount"):
        goalrl.train(small_config(PUCK, LONG, {"learner.discount": 0.5}), tmp_path, resume=True)


def test_a_signal_ends_it_at_once_and_the_run_resumes(found, tmp_path, monkeypatch):
    taken, step = [], Puck.step

    def interrupted(self, action):
        taken.append(1)
        if len(taken) == 100:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, action)

    monkeypatch.setattr(Puck, "step", interrupted)
    with pytest.raises(goalrl.Stopped):
        goalrl.train(small_config(PUCK, LONG), tmp_path)
    assert len(taken) < 200
    goalrl.resume(tmp_path, trust_code=True)
    assert stored_state(tmp_path) == stored_state(found)


@pytest.mark.parametrize("settings", [{}, {"relay.enabled": False}])
def test_fine_tuning_adopts_its_tasks(found, tmp_path, settings, caplog):
    settings = settings | {"init.run": str(found), "train.steps": 40}
    goalrl.train(small_config(PUCK, settings), tmp_path)
    old, new = stored_config(found), stored_config(tmp_path)
    assert (new.parts, new.tasks, new.learner.discount) == (
        old.parts,
        old.tasks,
        old.learner.discount,
    )
    assert not caplog.messages


@pytest.mark.parametrize(
    "settings",
    [{"relay.enabled": False}, {"tasks.main": {}}, {"train.warmup_steps": 0}, relay_on([6, 7])],
    ids=["disabled", "declared", "no warm-up", "another relay"],
)
def test_it_can_be_switched_off(tmp_path, settings, caplog):
    config = small_config(PUCK, settings, {"train.steps": 80})
    goalrl.train(config, tmp_path)
    assert stored_config(tmp_path) == config
    assert not caplog.messages


def test_it_measures_the_horizon_unless_the_user_has_set_it(tmp_path):
    def horizon(name, settings):
        long = {"env.max_episode_steps": 300, "train.steps": 8000, "train.warmup_steps": 8000}
        config = small_config(PUCK, LONG, long, {"eval.interval": 8000}, settings)
        # As a sweep hands it on.
        (path := tmp_path / f"{name}.toml").write_text(config.to_toml())
        stored = stored_config(goalrl.train(goalrl.load_config(path), tmp_path / name).folder)
        return stored.learner.discount, stored.exploration.max_episode_steps

    discount, steps = horizon("measured", {})
    assert 0.9 <= discount < 0.95
    assert 30 <= steps < 60
    stated = {"learner.discount": 0.99, "exploration.max_episode_steps": "none"}
    assert horizon("stated", stated) == (0.99, None)


@pytest.mark.parametrize(("reward", "penalty"), [("sparse", 0.1), ("dense", 0.03)])
def test_a_dense_reward_gets_a_lower_penalty_on_actions(reward, penalty, tmp_path):
    goalrl.train(
        small_config("toys:Point-v0", {"env.kwargs.reward": reward, "train.steps": 80}), tmp_path
    )
    assert stored_config(tmp_path).learner.action_l2 == penalty


def test_fine_tuning_can_amend_the_tasks_that_it_adopts(found):
    settings = {"init.run": str(found), "tasks.approach.hand_over": 0.02}
    approach = small_config(PUCK, settings).tasks["approach"]
    assert (approach.hand_over, approach.toward) == (0.02, ("object",))


def test_seeds_that_measured_otherwise_are_one_group(found, tmp_path):
    goalrl.train(small_config(PUCK, LONG, {"train.seed": 1}), tmp_path)
    assert stored_config(tmp_path).relay != stored_config(found).relay
    assert [row["runs"] for row in goalrl.compare([found, tmp_path])] == [2]


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        ("pixel-grid", {}, "no end effector can be found in images, so relay exploration is not"),
        ("bit-flip", {}, "the achieved goal is discrete, so relay exploration is not used"),
        ("toys:Sliders-v0", {}, "each of a, b, c is discrete"),
        ("toys:Point-v0", {}, "the achieved goal is moved directly by the actions"),
        (PUCK, {"env.kwargs.shown": [2, 3], "train.steps": 8400}, "no end effector was found"),
    ],
)
def test_without_a_relay_the_run_says_so_and_goes_on(target, settings, words, tmp_path, caplog):
    quick = {"train.updates_per_step": 0.02, "eval.interval": 10**4, "eval.episodes": 1}
    goalrl.train(small_config(target, quick, settings), tmp_path)
    assert words in caplog.messages[0]
    assert not stored_config(tmp_path).tasks
    assert metric_rows(tmp_path)[-1]["updates"] > 0


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, kind in LEARNERS.items()
        if not (
            kind.discrete or kind.family in ("on-policy", "team", "distillation") or name == "bc"
        )
    ],
)
def test_every_continuous_off_policy_learner_gets_the_relay(name, tmp_path):
    goalrl.train(small_config(PUCK, LONG, {"learner.name": name}), tmp_path)
    row = metric_rows(tmp_path)[-1]
    assert row["updates"] > 0
    assert row["guided/main"] > 0


@pytest.mark.slow
def test_a_fitted_effector_is_stored_and_exported(tmp_path):
    settings = LONG | {"env.kwargs.shown": [2, 3, 6, 7], "train.steps": 6000}
    folder = goalrl.train(small_config(PUCK, settings), tmp_path / "run").folder
    assert stored_config(folder).parts["effector"].matrix
    practiced = {"tasks.approach.practice": True, "train.steps": 200, "relay.discovery_steps": 0}
    policy = goalrl.train(
        goalrl.load_config(folder / "config.toml", practiced), tmp_path / "both"
    ).policy
    goalrl.export(policy, tmp_path / "policy.onnx")
    seen = Puck(shown=[2, 3, 6, 7]).reset(seed=0)[0]
    inputs = {key: np.float32([value]) for key, value in seen.items()} | {"task": np.array([1])}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert actions[0] == pytest.approx(policy(seen, "approach"), abs=1e-3)


@pytest.mark.slow
def test_two_ranks_pool_their_steps_and_agree(tmp_path):
    code = (
        "import goalrl, helpers\n"
        "for steps in (2400, 2800):\n"
        f"    config = helpers.small_config({PUCK!r}, {LONG}, {{'train.steps': steps}})\n"
        f"    policy = goalrl.train(config, {str(tmp_path)!r}, resume=True).policy\n"
        "print(policy.env_spec.tasks.observed, policy.actor.network.flat.sum().item())"
    )
    done = run_python(code, ranks=2)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first == second
    assert first.startswith(str(HAND))
    assert done.stderr.count("random steps showed") == 1
    assert Checkpoint(tmp_path).env_steps == 2800


@pytest.mark.slow
def test_a_struck_puck_gets_other_defaults_unless_they_are_stated(tmp_path):
    settings = {"train.steps": 1600, "train.warmup_steps": 1600, "eval.episodes": 1}
    config = goalrl.load_config(
        "FetchSlide-v4", settings | {"train.seed": 101, "replay.keep_stray": 0.5}
    )
    # As a sweep hands it on.
    (tmp_path / "draft.toml").write_text(config.to_toml())
    goalrl.train(goalrl.load_config(tmp_path / "draft.toml"), tmp_path / "run")
    found = goalrl.load_config(tmp_path / "run" / "config.toml")
    assert (found.replay.prioritized, found.replay.keep_stray, found.learner.discount) == (
        True,
        0.5,
        0.96,
    )
    assert goalrl.train(config, tmp_path / "run", resume=True).env_steps == 1600


def test_all_that_discovery_may_set_is_left_open_for_it():
    keys = {key for preset in DISCOVERY_PRESETS for key in preset.values}
    assert set(goalrl.load_config("toys:Point-v0").open_keys) == keys
    stated = goalrl.load_config(
        "toys:Point-v0", {"replay.relabel.final": 0.1, "exploration.noise": 0.2}
    )
    assert keys - set(stated.open_keys) == {"replay.relabel.final", "exploration.noise"}


@pytest.mark.parametrize("settings", [{}, {"learner.name": "sac"}, {"env.kwargs.discrete": True}])
def test_open_keys_come_back_from_a_table_as_they_were(settings, tmp_path):
    config = goalrl.load_config("toys:Point-v0", settings)
    (tmp_path / "draft.toml").write_text(config.to_toml())
    for again in (validate_whole(config.to_table()), goalrl.load_config(tmp_path / "draft.toml")):
        assert again.open_keys == config.open_keys
        assert again.model_dump(exclude={"learner": {"discount"}}) == config.model_dump(
            exclude={"learner": {"discount"}}
        )


@pytest.mark.parametrize(("count", "discovers"), [(3, True), (50, False)])
def test_only_a_few_demonstrations_need_the_relay_beside_them(tmp_path, count, discovers):
    demos = saved(tmp_path, performed(PUCK, lambda _: np.float32([0.3, 0.3]), count))
    settings = LONG | demos | {"demos.cloning_updates": 20}
    folder = goalrl.train(small_config(PUCK, settings), tmp_path / "run").folder
    assert ("approach" in stored_config(folder).tasks) == discovers
    assert metric_rows(folder)[-1]["train/imitation_loss"] >= 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (128, 1.0)),
        ({"learner.batch_size": 256}, (256, 1.0)),
        ({"learner.batch_size": 128}, (128, 1.0)),
        ({"relay.enabled": False}, (256, 0.5)),
    ],
)
def test_an_object_brings_more_updates_and_smaller_batches(tmp_path, settings, expected):
    unlearned = {"train.steps": 2400, "train.warmup_steps": 2400, "eval.episodes": 0}
    goalrl.train(goalrl.load_config(PUCK, unlearned | settings), tmp_path)
    config = stored_config(tmp_path)
    assert (config.learner.batch_size, config.train.updates_per_step) == expected
