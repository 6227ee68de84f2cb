"""A run learns only from data that is what it claims to be."""

import shutil
from contextlib import nullcontext

import pytest

import goalrl
from demos import performed, point_expert, saved
from goalrl.config.targets import read_env_config
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import make_gymnasium
from goalrl.imitation.expert_rollout import demonstrate
from goalrl.imitation.recorder import Recorder, RecordingPlan
from goalrl_envs.experts import scripted_expert
from helpers import TESTS, make_trainer, small_config
from toys import Point

COLLECTED = TESTS / "fixtures" / "collected-v0"


def refused_unless_meant(cause, target, *settings):
    with pytest.raises(goalrl.InputError, match=f"{cause}.*demos.allow_mismatch = true"):
        make_trainer(small_config(target, *settings))
    meant = make_trainer(small_config(target, *settings, {"demos.allow_mismatch": True}))
    assert meant.components.stores.demonstrations.has_samples.any()


def test_other_units(tmp_path):
    episodes = performed("toys:Point-v0", point_expert, 1)
    episodes[0].observations["observation"] *= 1000
    refused_unless_meant("'observation' lies far", "toys:Point-v0", saved(tmp_path, episodes))


@pytest.mark.parametrize(
    "other",
    [
        {"env.kwargs.g": 2},
        {"env.wrappers": [{"name": "plugins:Offset", "kwargs": {"amount": 0}}]},
    ],
)
def test_other_arguments_or_wrappers(other):
    dataset = {"demos.dataset": str(COLLECTED)}
    refused_unless_meant("recorded on Pendulum-v1", "Pendulum-v1", dataset, other)


def test_an_argument_that_is_given_its_default_is_no_other():
    config = small_config("Pendulum-v1", {"demos.dataset": str(COLLECTED), "env.kwargs.g": 10})
    assert config.env.kwargs == {"g": 10}


def test_mirrored_actions_in_a_log_that_names_no_environment(tmp_path):
    def expert(observation):
        return Point.LOW + Point.HIGH - point_expert(observation)

    dataset = saved(tmp_path, performed("twins:Mirrored-v0", expert, 10))
    refused_unless_meant("actions move entry 0", "toys:Point-v0", dataset)


@pytest.mark.parametrize("seed", range(4))
def test_a_single_grasp_is_taken_for_what_it_is(tmp_path, seed):
    environment = make_gymnasium(EnvConfig(id="FetchPickAndPlace-v4"), training=True)
    episode = demonstrate(environment, scripted_expert(environment).act, seed, None)
    make_trainer(small_config("FetchPickAndPlace-v4", saved(tmp_path, [episode])))
    episode.actions["actions"][:, 1] *= -1
    refused_unless_meant("actions move entry", "FetchPickAndPlace-v4", saved(tmp_path, [episode]))


def test_so_it_is_for_a_robot_with_momentum(tmp_path):
    def expert(observation):
        ahead = observation["achieved_goal"] + 0.2 * observation["observation"][2:]
        return point_expert(observation | {"observation": ahead})

    episodes = performed("twins:Heavy-v0", expert, 20)
    make_trainer(small_config("twins:Heavy-v0", saved(tmp_path, episodes)))
    for episode in episodes:
        episode.actions["actions"] = Point.LOW + Point.HIGH - episode.actions["actions"]
    refused_unless_meant("actions move entry", "twins:Heavy-v0", saved(tmp_path, episodes))


def test_and_when_fine_tuning(tmp_path):
    policy = goalrl.train(small_config("toys:Point-v0", {"train.steps": 1500}), tmp_path / "run")
    episodes, start = performed("toys:Point-v0", point_expert, 10), {"init.run": str(policy.folder)}
    for name, outcome in (
        ("own", nullcontext()),
        ("mirrored", pytest.raises(goalrl.InputError, match="actions move entry")),
    ):
        settings = saved(tmp_path, episodes) | {"demos.cloning_updates": 1, "train.steps": 200}
        with outcome:
            goalrl.train(small_config("toys:Point-v0", start, settings), tmp_path / name)
        for episode in episodes:
            episode.actions["actions"] = Point.LOW + Point.HIGH - episode.actions["actions"]


def test_another_task_or_scene(goalrl_command, tmp_path):
    for name, source in (("scene", "FetchPickAndPlace-v4"), ("task", "fetch-stack")):
        flags = ["--task=pick-and-place"] * (name == "task")
        record = [
            "record",
            source,
            "--expert=scripted",
            "--episodes=1",
            "--out",
            tmp_path / name,
            *flags,
        ]
        assert goalrl_command("demos", *record)[0] == 0
        code, _, errors = goalrl_command("train", "fetch-stack", "--demos", tmp_path / name)
        assert (code, "recorded for pick-and-place" in errors) == (2, name == "task"), errors


def test_a_run_goes_on_only_under_the_name_of_its_dataset(tmp_path):
    def config(folder, steps):
        settings = {"demos.dataset": str(folder / "demos.npz"), "demos.cloning_updates": 5}
        return small_config("toys:Point-v0", settings, {"train.steps": steps})

    own, moved, run = (tmp_path / name for name in ("own", "moved", "run"))
    own.mkdir()
    saved(own, performed("toys:Point-v0", point_expert, 3))
    goalrl.train(config(own, 200), run)
    shutil.copytree(own, moved)
    before = (run / "config.toml").read_text()
    for folder in (tmp_path, own):
        saved(folder, performed("toys:Point-v0", point_expert, 4))
        with pytest.raises(goalrl.InputError, match="not known to be the same"):
            goalrl.train(config(folder, 220), run, resume=True)
    assert (run / "config.toml").read_text() == before
    goalrl.train(config(moved, 220), run, resume=True)
    assert str(moved) in (run / "config.toml").read_text()


def test_an_expert_that_carries_an_object_is_not_taken_for_another_robot(tmp_path):
    target, dataset = "FetchPickAndPlace-v4", str(tmp_path / "demos")
    plan = RecordingPlan(3, seed=10)
    list(Recorder(read_env_config(target, {}, None), None, plan, dataset).record())
    config = small_config(target, {"demos.dataset": dataset, "train.environments": 1})
    assert len(make_trainer(config).components.stores.demonstrations.store.spans()) == 3
