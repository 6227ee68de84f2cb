"""What was stored in every format so far still opens, whole."""

import json
import os
import shutil
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pytest
import safetensors.numpy
from gymnasium.envs.toy_text import TaxiEnv

import goalrl
from fixtures.make_runs import TINY, first_action
from goalrl.goals.declarations import TaskConfig
from goalrl.learners.registry import LEARNERS, TEAM_LEARNERS
from goalrl.parallel.communicator import connect
from goalrl.replay.frames import unpack
from goalrl.replay.reward_processor import RewardProcessor
from goalrl.runs.formats import migrations
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.runs.stored_run import find_runs
from helpers import TESTS, metric_rows, run_python, same_weights
from resuming import convert, digests, read_state, stored_state

FIXTURES = TESTS / "fixtures"
STORED = sorted(path.parent for path in FIXTURES.glob("runs-*/**/run.json"))
# Whether their unfinished episodes repeat depends on the CPU's and the simulator's rounding.
ROUNDED = ("PlanarReacher", "Pendulum", "Fetch", "Scene")

pytestmark = pytest.mark.filterwarnings("ignore")
WITHOUT_ENVIRONMENT = FIXTURES / "runs-7" / "iql-offline"


def for_each(runs):
    return pytest.mark.parametrize("stored", runs, ids=lambda path: str(path.relative_to(FIXTURES)))


every_run = for_each(STORED)


@pytest.fixture(autouse=True)
def beside_their_dataset(monkeypatch):
    monkeypatch.chdir(FIXTURES)


@pytest.fixture
def taxi_forbids_nothing(monkeypatch):
    """One run played Taxi as if it had no masks. tests/masks has what it does under them."""
    monkeypatch.setattr(TaxiEnv, "action_mask", lambda _self, _state: None)


def copied(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def resumed_as_it_is(stored, tmp_path):
    """The new checkpoint holds just what was restored."""
    folder, ranks = copied(stored, tmp_path), Checkpoint(stored).ranks
    if ranks == 1:
        convert(folder)
    else:
        done = run_python(f"import resuming; resuming.convert({str(folder)!r})", ranks=ranks)
        assert done.returncode == 0, done.stderr
    assert Checkpoint(folder).version == migrations.FORMAT_VERSION
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_the_stored_runs_cover_every_learner():
    runs = find_runs(FIXTURES / "runs-1")
    newer = {"bc", "iql", "a2c", "ppo", "acer", "muzero", "dagger", *TEAM_LEARNERS}
    assert {run.settings["learner.name"] for run in runs} == LEARNERS.keys() - newer


@every_run
@pytest.mark.usefixtures("taxi_forbids_nothing")
def test_the_policy_acts_as_it_did_and_is_evaluated(stored):
    policy = goalrl.load_policy(stored, trust_code=True)
    expected = json.loads((stored / "action.json").read_text())
    np.testing.assert_allclose(first_action(policy), expected, atol=1e-5)
    best = goalrl.load_policy(stored, best=True, trust_code=True)
    if policy.env_config.exists:
        assert list(goalrl.evaluate(best, episodes=1).tasks) == policy.tasks


@pytest.mark.slow
@every_run
def test_the_policy_is_exported(stored, tmp_path):
    policy = goalrl.load_policy(stored, trust_code=True)
    if "tabular" in stored.name:
        with pytest.raises(goalrl.InputError, match="digests of its states"):
            goalrl.export(policy, tmp_path / "policy.onnx")
    else:
        assert goalrl.export(policy, tmp_path / "policy.onnx") < 1e-3


@for_each([stored for stored in STORED if stored != WITHOUT_ENVIRONMENT])
def test_fine_tuning_starts_from_its_actor_and_critics(stored, tmp_path):
    settings = {"init.run": str(stored), "train.steps": 1, "demos.cloning_updates": 0}
    settings["demos.cloning_only"] = False
    goalrl.train(goalrl.load_config(stored / "config.toml", settings), tmp_path)
    old, new = (Checkpoint(folder).read()["trainer"] for folder in (stored, tmp_path))
    critics = [key for key in old["learner"] if key.startswith("critic.")]
    assert digests(new["policy"]) == digests(old["policy"])
    assert all(new["learner"][key].equal(old["learner"][key]) for key in critics)


def test_fine_tuning_offline_starts_from_its_actor(tmp_path):
    """Its critics and normalizer learn from the first update on, while the actor is held."""
    stored = WITHOUT_ENVIRONMENT
    goalrl.train(goalrl.load_config(stored / "config.toml", {"init.run": str(stored)}), tmp_path)
    assert same_weights(*(goalrl.load_policy(folder).actor for folder in (stored, tmp_path)))


def arrays_in(tree):
    if isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from arrays_in(item)
    elif hasattr(tree, "shape"):
        yield np.asarray(tree)


def as_in_version_1(rank):
    """The arrays that it laid out otherwise, by their names there."""
    arrays, source = {}, rank["source"].get("inner", rank["source"])
    for key in source["unfinished"][0]["memory"]:
        rows = [episode["memory"][key] for episode in source["unfinished"]]
        arrays[f"collector/exploration/{key}"] = np.array(rows)
    for name in ("replay", "imitation/demonstrations", "imitation/successes"):
        replay = rank["stores"][name.split("/")[-1]]
        store = replay["store"]
        steps = np.arange(store["end"])[-store["capacity"] :]
        ring = np.argsort(steps % store["capacity"])
        for kind in ("columns", "info"):
            arrays |= {
                f"{name}/store/{kind}/{key}": rows[ring] for key, rows in store[kind].items()
            }
        for key, frames in unpack(store["frames"]).items():
            arrays[f"{name}/store/frames/rows/{key}"] = frames[ring]
        for task, marks in enumerate(store["useful"]):
            arrays[f"{name}/store/useful/{task}"] = steps[marks]
        for task, leaves in enumerate(
            replay["priorities"]["leaves"] if replay["priorities"] else ()
        ):
            arrays[f"{name}/priorities/leaves/{task}"] = leaves[: store["end"]]
    return {f"/components/{name}": values for name, values in arrays.items()}


def raw_arrays(path):
    """Read without goalrl. Frames stand in the place of their numbers."""
    arrays = safetensors.numpy.load_file(path)
    for name in [name for name in arrays if name.endswith("/frames/pixels")]:
        prefix = name.removesuffix("pixels")
        frames = np.split(arrays.pop(name), arrays.pop(f"{prefix}sizes").cumsum())
        for key in [key for key in arrays if key.startswith(prefix)]:
            arrays[key] = np.array([frames[number].tobytes() for number in arrays[key]], object)
    return arrays


@every_run
@pytest.mark.usefixtures("taxi_forbids_nothing")
def test_every_stored_array_and_number_is_restored(stored, tmp_path, monkeypatch):
    if "scene" in read_state(stored)["config"] and Checkpoint(stored).version < 8:
        # Its forces have changed, so its unfinished episodes would end, and be added to replay.
        monkeypatch.setattr("goalrl.rollout.episode_resumption.digest_of", lambda state: ANY)
    old, new = read_state(stored), read_state(resumed_as_it_is(stored, tmp_path))
    rounded = any(name in old["config"]["env"]["id"] for name in ROUNDED)
    checkpoint = Checkpoint(stored)
    parts = {f"rank-{number}": rank for number, rank in enumerate(new["ranks"])}
    for name, state in (parts | {"shared": new}).items():
        moved = {} if name == "shared" or checkpoint.version > 1 else as_in_version_1(state)
        present = {(values.dtype, values.tobytes()) for values in arrays_in(state)}
        raw = raw_arrays(checkpoint.folder / f"{name}.safetensors")
        for key, values in raw.items():
            if rounded and ("/collector/" in key or "/source/" in key):
                continue
            if key.endswith("normalizer.floor") and not values.any():
                continue
            if key.endswith("normalizer.squares") and checkpoint.version < 3:
                values = np.maximum(values, raw[key.replace("squares", "count")] * 0.01**2)
            if key.endswith("optimizer.count"):
                values = values.astype(np.int64)
            if key in moved:
                np.testing.assert_array_equal(moved[key], values, key, strict=True)
            else:
                assert not values.size or (values.dtype, values.tobytes()) in present, key

    # No key that the migration gave is dropped, and none is saved that it did not give.
    for state in (old, new):
        del state["config"], state["interface"]
        for rank in state["ranks"]:
            # Before format 3, those are known only once the episode has been played again.
            unfinished = rank["source"].get("inner", rank["source"]).get("unfinished", ())
            for episode in unfinished if checkpoint.version < 3 else ():
                del episode["digests"], episode["so_far"]
            if rounded:
                del rank["source"], rank["streams"]
    assert digests(new) == digests(old)


@every_run
def test_the_run_goes_on(stored, tmp_path):
    folder, old_rows = copied(stored, tmp_path), metric_rows(stored)
    offline = "cloning-only" in stored.name or "offline" in stored.name
    clock, key = ("updates",) * 2 if offline else ("env_steps", "steps")
    goalrl.resume(folder, **{key: old_rows[-1][clock] + 70}, trust_code=True)
    rows = metric_rows(folder)
    assert rows[: len(old_rows)] == old_rows
    assert rows[-1]["updates"] > old_rows[-1]["updates"] > 0


@for_each([FIXTURES / "runs-1" / "dqn", FIXTURES / "runs-7" / "muzero-masked"])
def test_the_best_policy_is_the_same_after_resuming(stored, tmp_path):
    folders = stored, resumed_as_it_is(stored, tmp_path)
    old, new = (goalrl.load_policy(folder, best=True, trust_code=True) for folder in folders)
    assert same_weights(old.weights, new.weights)


@pytest.mark.parametrize("version", [1, 7])
def test_a_normalizer_goes_on_from_the_scale_that_its_floor_gave(version):
    """A run of format 7 has a floor if it began in format 1 or 2."""
    path = FIXTURES / "runs-1" / "td3-relay" / "policy-latest.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["goalrl"])
        stored["weights"] = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    scale = stored["weights"]["encoder.normalizer.scale"].clone()
    assert (scale == 100).any()
    for module in migrations.MIGRATIONS[: version - 1]:
        if hasattr(module, "migrate_policy"):
            stored = module.migrate_policy(stored)
    policy = goalrl.load_policy(path)
    policy.weights.load_state_dict(migrations.migrate("policy", stored, version)["weights"])
    normalizer, no_rows = policy.weights.encoder.normalizer, np.zeros((0, len(scale)))
    normalizer.update(no_rows, no_rows, connect())
    np.testing.assert_allclose(normalizer.scale, scale, rtol=1e-6)


def test_a_sweep_is_compared_and_known_to_be_finished(tmp_path):
    folder = copied(FIXTURES / "runs-1" / "sweep", tmp_path)
    rows, before = goalrl.compare(folder), contents(folder)
    assert [(row["group"], row["unfinished"]) for row in rows] == [
        (f"replay.n_step={steps}", 0) for steps in (1, 2)
    ]
    config, grid = folder / "replay.n_step=1" / "seed-0" / "config.toml", {"replay.n_step": [1, 2]}
    assert [run.state for run in goalrl.sweep(config, folder, seeds=[0], grid=grid)] == [
        "finished"
    ] * 2
    assert contents(folder) == before


def test_the_old_files_stay_until_the_migrated_checkpoint_counts(tmp_path, monkeypatch):
    """Each copy is the folder as a kill at that moment would leave it."""
    stored, copies, sync = FIXTURES / "runs-1" / "dqn-images", [], os.fsync
    folder = copied(stored, tmp_path)

    def copy_and_sync(descriptor):
        copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_and_sync)
        convert(folder)
    old = [copy for copy in copies if Checkpoint(copy).version == 1]
    assert 3 < len(old) < len(copies)
    assert all(contents(stored).items() <= contents(copy).items() for copy in old)
    for copy in copies:
        convert(copy)
        assert stored_state(copy) == stored_state(folder)


def test_a_later_migration_reaches_every_file_through_the_earlier_ones(tmp_path, monkeypatch):
    def later_warmup(config):
        config["train"]["warmup_steps"] += 1
        return config

    def timed(checkpoint):
        return checkpoint | {"train_seconds": checkpoint["trainer"]["clock"]["env_steps"]}

    def silenced(policy):
        return policy | {"weights": {key: 0 * tensor for key, tensor in policy["weights"].items()}}

    version, stored = migrations.FORMAT_VERSION, FIXTURES / "runs-1" / "mpo-n-step"
    later = SimpleNamespace(
        migrate_config=later_warmup, migrate_policy=silenced, migrate_checkpoint=timed
    )
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, later))
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 1)
    assert find_runs(stored)[0].settings["train.warmup_steps"] == 21
    assert not goalrl.load_policy(stored).actor.network.flat.any()
    assert goalrl.resume(copied(stored, tmp_path), trust_code=True).train_seconds == 90


def test_a_new_key_of_tasks_does_not_keep_old_runs_from_resuming(tmp_path, monkeypatch):
    class Extended(TaskConfig):
        patience: int = 3

    for module in ("goals.environment_spec", "environments.goal_environment"):
        monkeypatch.setattr(f"goalrl.{module}.TaskConfig", Extended)
    folder = copied(FIXTURES / "runs-1" / "tamer-feedback", tmp_path)
    assert goalrl.resume(folder, steps=100).policy.env_spec.tasks.configs[0].patience == 3


def test_a_key_that_a_checkpoint_lacks_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(RewardProcessor, "load_state_dict", lambda _, state: state["newer"])
    with pytest.raises(goalrl.InputError, match="it lacks 'newer'"):
        convert(copied(FIXTURES / "runs-1" / "dqn", tmp_path))


def test_a_finished_run_is_left_as_the_older_goalrl_stored_it(tmp_path):
    folder = copied(FIXTURES / "runs-1" / "dqn", tmp_path)
    assert goalrl.resume(folder).env_steps == metric_rows(folder)[-1]["env_steps"]
    assert contents(folder) == contents(FIXTURES / "runs-1" / "dqn")


def test_its_first_command_resumes_a_run_with_the_defaults_that_it_had(tmp_path):
    folder = copied(FIXTURES / "runs-1" / "td3-relay", tmp_path)
    before = find_runs(folder)[0].settings
    for steps in (100, 120):
        settings = TINY | {"learner.name": "td3", "train.steps": steps}
        goalrl.train(goalrl.load_config("fetch-push", settings), folder, resume=True)
        assert find_runs(folder)[0].settings == before | {"train.steps": steps}
    other = goalrl.load_config("fetch-push", settings | {"learner.discount": 0.5})
    with pytest.raises(goalrl.InputError, match="holds another run"):
        goalrl.train(other, folder, resume=True)


def test_old_steps_get_their_task_where_it_can_be_inferred():
    (rank,) = read_state(FIXTURES / "runs-3" / "actor-critic-dqn-tutor")["ranks"]
    store = rank["stores"]["replay"]["store"]
    tasks, steps = store["columns"]["task"], np.flatnonzero(store["columns"]["steps_left"])
    assert (tasks[steps] >= 0).any()
    assert all(store["useful"][tasks[step], step] for step in steps if tasks[step] >= 0)
