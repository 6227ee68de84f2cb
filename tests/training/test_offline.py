"""Learning from a dataset alone."""

import shutil

import gymnasium
import numpy as np
import pytest

import goalrl
import toys
from demos import as_arrays, performed, point_expert, saved
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import GOALRL, metric_rows, run, same_weights, set_flags
from resuming import stored_state

POINT = "toys:Point-v0"
BOUNDS = {"env.action_low": toys.Point.LOW.tolist(), "env.action_high": toys.Point.HIGH.tolist()}
SMALL = {
    "learner.hidden_sizes": [32, 32],
    "learner.batch_size": 64,
    "learner.learning_rate": 3e-3,
    "learner.precision": "float32",
    "train.offline": True,
}


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    actions = gymnasium.spaces.Box(toys.Point.LOW, toys.Point.HIGH, seed=0)
    episodes = performed(POINT, lambda _: actions.sample(), 700, max_episode_steps=4)
    return saved(tmp_path_factory.mktemp("walks"), episodes)


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("shown"), performed(POINT, point_expert, 40, noise=0.2))


def train(folder, target, *settings):
    merged = SMALL | {key: value for one in settings for key, value in one.items()}
    return goalrl.train(goalrl.load_config(target, merged), folder)


def success(result, env=None):
    return goalrl.evaluate(result.policy, env, episodes=40).success_rate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "least", "most"),
    [
        ({"name": "iql", "imitation_weight": 0.3}, 0.85, 1),
        ({"name": "iql", "extraction": "advantage", "advantage_temperature": 0.05}, 0.7, 1),
        ({"name": "iql", "extraction": "advantage", "advantage_temperature": 1000}, 0, 0.3),
        ({"name": "td3", "imitation_weight": 0.3}, 0.85, 1),
        ({"name": "bc"}, 0, 0.3),
    ],
)
def test_only_a_critic_learns_goals_that_uniform_walks_never_aimed_at(
    tmp_path, walks, learner, least, most
):
    settings = {f"learner.{key}": value for key, value in learner.items()}
    settings |= {"demos.relabel": {"future": 0, "past_achieved": 1}, "eval.episodes": 0}
    settings |= {"learner.critic": "plain"} if learner["name"] == "iql" else {}
    settings |= {"learner.batch_size": 256, "learner.target_interval": 1, "train.updates": 2500}
    result = train(tmp_path, POINT, walks, settings)
    assert least <= success(result) <= most


def test_walks_much_shorter_than_an_episode_get_the_defaults_that_join_them(walks, shown):
    short, whole = (
        goalrl.load_config(POINT, one | {"train.offline": True}) for one in (walks, shown)
    )
    assert (short.learner.critic, short.demos.relabel.past_achieved) == ("distance", 0.5)
    assert (whole.learner.critic, whole.demos.relabel.past_achieved) == ("plain", 0)


@pytest.mark.slow
def test_those_defaults_learn(tmp_path, walks):
    settings = {"train.offline": True, "train.updates": 2500, "eval.episodes": 0}
    assert success(goalrl.train(goalrl.load_config(POINT, walks | settings), tmp_path)) >= 0.85


def test_bc_learns_from_an_expert_and_is_evaluated_by_updates(tmp_path, shown):
    settings = {
        "learner.name": "bc",
        "train.updates": 620,
        "eval.interval": 300,
        "eval.episodes": 20,
    }
    result = train(tmp_path, POINT, shown, settings)
    assert (result.report.success_rate >= 0.9, result.env_steps) == (True, 0)
    assert [(row["env_steps"], row["updates"]) for row in metric_rows(tmp_path)] == [
        (0, 300),
        (0, 600),
        (0, 620),
    ]
    assert goalrl.compare(tmp_path)[0]["updates_median"] == 300
    assert goalrl.plot(tmp_path, tmp_path / "curve.svg").axes[0].get_xlabel() == "updates"


def test_bc_and_cloning_only_are_one_mechanism(tmp_path, shown):
    common = {"train.updates": 60, "eval.episodes": 0}
    bc = train(tmp_path / "bc", POINT, shown, common, {"learner.name": "bc"})
    ddpg = train(
        tmp_path / "ddpg",
        POINT,
        shown,
        common,
        {"learner.name": "ddpg", "demos.cloning_only": True},
    )
    assert same_weights(bc.policy.weights, ddpg.policy.weights)


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_no_environment_is_needed_and_the_held_out_loss_falls(tmp_path, shown, monkeypatch, name):
    settings = {"learner.name": name, "train.updates": 600, "eval.interval": 30}
    with monkeypatch.context() as patch:
        patch.delattr(gymnasium, "make")
        result = train(tmp_path, None, shown, BOUNDS, settings)
    losses = [row["held_out/cloning_loss"] for row in metric_rows(tmp_path)]
    # A critic leads away from the shown actions.
    assert (result.report, name == "iql" or losses[-1] < 0.8 * losses[0]) == (None, True)
    assert ("held_out/critic_loss" in metric_rows(tmp_path)[-1]) == (name == "iql")
    with pytest.raises(goalrl.InputError, match="Name an environment with --env"):
        success(result)
    assert success(result, POINT) >= 0.85


def test_held_out_episodes_are_not_learned_from(tmp_path, shown):
    train(tmp_path, None, shown, {"train.updates": 1, "demos.held_out": 0.25})
    (rank,) = Checkpoint(tmp_path).read(range(1))["ranks"]
    assert rank["stores"]["from_dataset"] == 30


def test_a_run_resumes_exactly_after_its_dataset_is_gone(tmp_path, shown):
    own = {"demos.dataset": str(shutil.copy(shown["demos.dataset"], tmp_path)), "eval.interval": 50}
    train(tmp_path / "whole", None, own, {"train.updates": 200})
    train(tmp_path / "pieces", None, own, {"train.updates": 100})
    (tmp_path / "demos.npz").unlink()
    with pytest.raises(goalrl.InputError, match="is offline, so give --updates"):
        goalrl.resume(tmp_path / "pieces", steps=200)
    goalrl.resume(tmp_path / "pieces", updates=200)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")
    assert (
        len(
            {metric_rows(tmp_path / run)[-1]["held_out/critic_loss"] for run in ("whole", "pieces")}
        )
        == 1
    )


@pytest.mark.slow
def test_two_ranks_learn_offline(tmp_path, shown):
    flags = set_flags(SMALL | shown)
    done = run(GOALRL, "train", "--offline", "--updates=120", *flags, f"--out={tmp_path}", ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("held-out episodes after 120 updates") == 1


@pytest.mark.parametrize("target", [POINT, None])
def test_fine_tuning_goes_on_online_with_the_dataset_and_the_critics(tmp_path, shown, target):
    bounds = BOUNDS | {"demos.tolerance": 0.15} if target is None else {"eval.episodes": 0}
    train(tmp_path / "offline", target, shown, bounds, {"train.updates": 600})
    settings = {
        "init.run": str(tmp_path / "offline"),
        "train.steps": 800,
        "eval.interval": 400,
        "eval.episodes": 20,
    }
    config = goalrl.load_config(POINT, settings)
    assert (config.learner.name, config.demos.dataset) == ("iql", shown["demos.dataset"])
    goalrl.train(config, tmp_path / "online")
    rows = metric_rows(tmp_path / "online")
    assert (rows[0]["updates"], rows[-1]["env_steps"]) == (0, 800)
    assert min(row["eval/success_rate"] for row in rows) >= 0.85


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name a target to train"),
        ("--offline", "needs --demos"),
        ("--demos DATA", "name a target to train"),
        ("--demos DATA --offline --steps 5", "Give --updates in place of --steps"),
        (f"{POINT} --demos DATA --updates 5", "need --offline"),
        ("--demos DATA --offline --until-success 0.9", "eval.episodes cannot be 0"),
        (
            "--demos DATA --offline --set eval.episodes=3",
            "without an environment, eval.episodes must be 0",
        ),
        (
            "--demos DATA --offline --set replay.prioritized=true",
            "offline, replay.prioritized must",
        ),
        (
            "--demos DATA --offline --set env.action_high=0.01 --set env.action_low=0",
            "episode 0: 'actions' is out of bounds",
        ),
        (
            "--demos goalless.npz --offline",
            "'achieved_goal' is missing from episode 0. Name the column",
        ),
    ],
)
def test_what_has_no_meaning_exits_2(goalrl_command, tmp_path, shown, words, message):
    arrays = as_arrays(performed(POINT, point_expert, 2))
    np.savez(
        tmp_path / "goalless.npz", **{key: one for key, one in arrays.items() if "goal" not in key}
    )
    code, _, errors = goalrl_command(
        "train", *words.replace("DATA", shown["demos.dataset"]).split()
    )
    assert (code, message in errors) == (2, True), errors
    assert not (tmp_path / "runs").exists()
