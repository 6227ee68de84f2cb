"""Runs are grouped by what their files held, and not by where those lay."""

import json
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.runs.input_files import input_digests
from goalrl.runs.stored_run import find_runs
from goalrl.sweeps.plan import Sweep, plan
from goalrl.sweeps.search import Search
from goalrl.sweeps.trials import Scoring
from goalrl_envs.scene.load import model_files
from helpers import ROOT, SMALL, small_config
from made_up import write_run


def sizes(folder, **options):
    return {row["group"]: row["runs"] for row in goalrl.compare(folder, **options)}


def write_run_with_file(folder, seed, key, path, digest):
    table, name = key.split(".")
    scene = {"sha256": digest, "move": "cube", "tool": "palm"} if table == "scene" else {}
    write_run(folder, [1], seed, **{table: {name: path} | scene})
    description = json.loads((folder / "run.json").read_text())
    description["dataset_sha256"] = digest if table == "demos" else None
    description["input_sha256"] = {key: digest} if table == "init" else {}
    (folder / "run.json").write_text(json.dumps(description))
    return folder


@pytest.mark.parametrize("key", ["scene.file", "demos.dataset", "init.run"])
def test_copies_of_a_file_are_pooled_and_other_files_under_one_path_are_not(tmp_path, key):
    files = [("/a", "1"), ("/b", "1"), ("/c", "2"), ("/c", "2"), ("/c", "3")]
    for seed, (path, digit) in enumerate(files):
        write_run_with_file(tmp_path / str(seed), seed, key, path, digit * 64)
    expected = {f"{key}=/a": 2, f"{key}=/c@222222": 2, f"{key}=/c@333333": 1}
    assert sizes(tmp_path) == sizes(tmp_path, by=[key]) == expected
    assert len(goalrl.plot(tmp_path, tmp_path / "curves.svg").axes[0].lines) == 3


def test_a_run_that_was_repeated_from_a_copy_of_its_dataset_counts_once(tmp_path):
    for name in "ab":
        write_run_with_file(tmp_path / name, 0, "demos.dataset", f"/{name}", "1" * 64)
    assert sizes(tmp_path) == {"Toy-v0": 1}


def test_a_run_without_a_digest_goes_by_its_path(tmp_path):
    for seed, (path, digest) in enumerate([("/a", "1"), ("/b", "1"), ("/b", None), ("/c", None)]):
        write_run_with_file(tmp_path / str(seed), seed, "init.run", path, digest)
    assert sizes(tmp_path) == {"init.run=/a": 3, "init.run=/c": 1}


def test_a_model_is_the_same_under_another_name(tmp_path):
    text = (ROOT / "examples" / "gantry.xml").read_text()
    models = {"a.xml": text, "b.xml": text, "c.xml": text + "\n"}
    for seed, (name, content) in enumerate(models.items()):
        (model := tmp_path / name).write_text(content)
        digest = model_files.digest(model)
        run = write_run_with_file(tmp_path / str(seed), seed, "scene.file", name, digest)
        model_files.write_archive(model, run / f"model-{digest[:16]}.zip")
    assert sizes(tmp_path) == {"scene.file=a.xml": 2, "scene.file=c.xml": 1}


def test_a_model_among_the_environments_arguments_has_a_digest(tmp_path):
    stock = Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml"
    digests = []
    for name, ending in (("a", ""), ("b", ""), ("c", "\n")):
        (model := tmp_path / name / "model.xml").parent.mkdir()
        model.write_text(stock.read_text() + ending)
        config = small_config("InvertedPendulum-v5", {"env.kwargs.xml_file": str(model)})
        digests.append(input_digests(config)["env.kwargs.xml_file"])
    assert digests[0] == digests[1] != digests[2]


def test_an_init_run_is_known_by_its_content(point_run, tmp_path):
    first, copy = (shutil.copytree(point_run.folder, tmp_path / name) for name in "ab")
    runs = tmp_path / "runs"

    def settings(start):
        return SMALL | {"init.run": str(start), "init.hold_updates": 0, "train.steps": 200}

    def state(start):
        return plan(Sweep("toys:Point-v0", runs, [0], overrides=settings(start)))[0][0].state

    def train(start, seed):
        config = small_config("toys:Point-v0", settings(start), {"train.seed": seed})
        goalrl.train(config, runs / f"seed-{seed}")

    train(first, 0)
    train(copy, 1)
    assert (list(sizes(runs).values()), state(first), state(copy)) == ([2], "finished", "finished")
    goalrl.resume(first, steps=440, trust_code=True)
    train(first, 2)
    assert sorted(sizes(runs).values()) == [1, 2]
    with pytest.raises(goalrl.InputError, match="seed-0 has another --init run"):
        state(first)


def test_a_sweep_and_a_search_know_a_dataset_by_its_content(tmp_path):
    def settings(name, value):
        actions, rewards = np.full((2, 5, 1), value), np.zeros((2, 5))
        np.savez(tmp_path / name, observation=np.zeros((2, 6, 3)), actions=actions, rewards=rewards)
        return SMALL | {"demos.dataset": str(tmp_path / name), "train.steps": 120}

    def state(overrides):
        return plan(Sweep("Pendulum-v1", trial, [0], overrides=overrides))[0][0].state

    def search(overrides):
        sweep = Sweep("Pendulum-v1", tmp_path / "search", [0], overrides=overrides)
        return Search(sweep, {"learner.discount": (0.5, 0.9)}, Scoring(None, "mean"), prunes=False)

    trial = tmp_path / "search" / "trials" / "trial-0"
    first = settings("a.npz", 0.5) | {"eval.episodes": 1, "env.max_episode_steps": 10}
    with warnings.catch_warnings(action="ignore"):
        goalrl.train(goalrl.load_config("Pendulum-v1", first), trial / "seed-0")
    search(first)._save()
    moved = first | {"demos.dataset": settings("b.npz", 0.5)["demos.dataset"]}
    assert (state(moved), search(moved).trials) == ("finished", [])
    settings("a.npz", 0.25)
    for check in (state, search):
        with pytest.raises(goalrl.InputError, match="has other demonstrations"):
            check(first)


def test_links_that_loop_are_not_followed_and_others_are(tmp_path):
    runs = tmp_path / "runs"
    write_run(runs / "seed-0", [1])
    write_run(tmp_path / "neighbor", [0], 1)
    write_run(tmp_path / "far" / "linked", [0], 2)
    links = {
        runs / "seed-0" / "back": runs,
        runs / "seed-0" / "here": ".",
        runs / "up": "..",
        runs / "itself": "itself",
        runs / "a-latest": "seed-0",
        runs / "far": tmp_path / "far",
        tmp_path / "far" / "home": runs,
    }
    for link, target in links.items():
        link.symlink_to(target)
    assert [run.folder for run in find_runs(runs)] == [runs / "far" / "linked", runs / "seed-0"]


def test_trusting_an_init_run_splits_no_group(tmp_path):
    for seed, trusted in enumerate([True, False]):
        write_run(tmp_path / str(seed), [1], seed, init={"run": "/a", "trust_code": trusted})
    assert sizes(tmp_path) == {"Toy-v0": 2}
