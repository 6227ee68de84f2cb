"""What stops a run, and what is left of it."""

import errno
import json
import os
import resource
import shlex
import shutil
import signal

import numpy as np
import pytest
import torch

import goalrl
from goalrl.learners.continuous.ddpg import DDPG
from goalrl.replay.samplers.transitions import TransitionSampler
from goalrl.runs.formats.checkpoint import Checkpoint
from helpers import (
    ENDLESS,
    GOALRL,
    OPEN_MPI,
    TESTS,
    job,
    launcher_words,
    run,
    set_flags,
    small_config,
)
from resuming import stored_state
from toys import Point

OFTEN = {"train.checkpoint_interval": 100}


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize(
    ("name", "ranks", "mpi"),
    [
        ("SIGINT", 1, None),
        *(
            pytest.param(f"SIG{name}", 2, "mpich", marks=pytest.mark.slow)
            for name in ("INT", "TERM", "USR1")
        ),
        pytest.param("SIGUSR1", 2, "openmpi", marks=pytest.mark.slow),
    ],
)
def test_a_signal_saves_and_exits_75(tmp_path, name, ranks, mpi):
    with job(tmp_path, *(launcher_words(ranks, mpi) if mpi else ())) as process:
        os.killpg(process.pid, signal.Signals[name])
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 75, errors
    checkpoint = Checkpoint(tmp_path)
    assert checkpoint.env_steps >= 200
    assert checkpoint.ranks == ranks
    assert errors.count(f"stopped and saved at step {checkpoint.env_steps:,}") == 1
    assert "Traceback" not in errors
    assert ("under the same launcher" in errors) == (ranks > 1)
    assert shlex.join(["--out", str(tmp_path), *set_flags(ENDLESS), "--resume"]) + "\n" in errors


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_workers_get_time_to_save_under_open_mpi_too(tmp_path, name):
    """Its own launcher would kill them after a second, and this save takes longer."""
    launcher_words(2, "openmpi")
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time, goalrl.parallel.launcher as launcher\n"
        "launcher.find_launcher, sync = lambda: 'mpiexec.openmpi', os.fsync\n"
        "os.fsync = lambda file: time.sleep(0.3) or sync(file)"
    )
    variables = ["env", *OPEN_MPI, f"PYTHONPATH={tmp_path}:{TESTS}"]
    with job(tmp_path / "run", *variables, flags=["--workers=2"]) as process:
        os.killpg(process.pid, signal.Signals[name])
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 75, errors
    assert Checkpoint(tmp_path / "run").env_steps >= 200


def test_a_folder_has_one_writer_and_its_lock_dies_with_it(tmp_path):
    with job(tmp_path) as process, pytest.raises(goalrl.InputError) as refusal:
        goalrl.resume(tmp_path, trust_code=True)
    assert f"in use by process {process.pid}" in str(refusal.value)
    assert goalrl.resume(tmp_path, steps=200, trust_code=True).env_steps == 200


@pytest.mark.slow
def test_the_folder_as_it_is_before_any_write_resumes_to_the_same_end(tmp_path, monkeypatch):
    """A kill leaves the folder as it is at that moment, so each copy stands for one kill."""
    config = small_config(
        "toys:Point-v0",
        {"train.steps": 160, "eval.interval": 80},
        {"eval.episodes": 1, "replay.capacity": 40, "replay.prioritized": True},
        {"train.checkpoint_interval": 60},
    )
    copies, sync = [], os.fsync

    def copy_and_sync(descriptor):
        copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_and_sync)
        goalrl.train(config, tmp_path / "run")
    assert len(copies) > 25
    for copy in copies:
        goalrl.train(config, copy, resume=True)
        assert stored_state(copy) == stored_state(tmp_path / "run")
        listed = json.loads((copy / "checkpoint.json").read_text())["chunks"]
        assert sorted(path.stem for path in (copy / "checkpoint-chunks").iterdir()) == listed
        assert len(list(copy.glob("checkpoint-[0-9]*"))) == 1


def test_a_file_that_cannot_be_written_in_full_leaves_the_last_checkpoint(tmp_path):
    goalrl.train(small_config(), tmp_path)
    before, limits = stored_state(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (Checkpoint(tmp_path).folder / "shared.safetensors").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(goalrl.TrainingError, match=r"cannot write in .*too large"):
            goalrl.resume(tmp_path, steps=600, trust_code=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored_state(tmp_path) == before
    assert len(list(tmp_path.glob("checkpoint-[0-9]*"))) == 1
    assert goalrl.resume(tmp_path, trust_code=True).env_steps == 600


@pytest.mark.parametrize("writes", range(0, 16, 3))
def test_a_full_disk_leaves_a_checkpoint_and_a_policy(point_run, tmp_path, monkeypatch, writes):
    folder, left = shutil.copytree(point_run.folder, tmp_path / "run"), iter(range(writes))

    def sync(_descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(goalrl.TrainingError, match="No space"):
            goalrl.resume(folder, steps=440, trust_code=True)
    assert goalrl.load_policy(folder).tasks == ["main"]
    assert goalrl.resume(folder, steps=440, trust_code=True).env_steps == 440


def test_a_run_leaves_files_that_are_not_its_own_alone(tmp_path):
    folder, precious = tmp_path / "run", tmp_path / "thesis.tex"
    others = folder / "tensorboard" / "events.out.tfevents.1.host"
    others.parent.mkdir(parents=True)
    for path in (others, precious):
        path.write_text("kept")
    (folder / "run.partial").symlink_to(precious)
    goalrl.train(small_config(), folder)
    assert others.read_text() == precious.read_text() == "kept"


def spoil_reward(stepped):
    return stepped[0], np.nan, *stepped[2:]


def spoil_batches(rewards):
    return rewards * np.nan if np.ndim(rewards) else rewards


def spoil_discounts(batches):
    return [batch._replace(discounts=batch.discounts * np.nan) for batch in batches]


@pytest.mark.parametrize(("network", "last_step"), [("actor", 360), ("critic", 400)])
def test_weights_that_diverge_unseen_neither_act_nor_are_saved(
    tmp_path, monkeypatch, network, last_step
):
    """They are spoiled after the last loss of a cycle, which for the critic precedes a save."""
    report_errors, policies = TransitionSampler.report_errors, []
    learners, build = [], DDPG.build

    def spoil(sampler, errors):
        report_errors(sampler, errors)
        if sampler.setup.clock.updates >= (last_step - 80) // 2:
            next(getattr(learners[-1], network).parameters()).data[0] = np.inf

    config = small_config("toys:Point-v0", OFTEN)
    monkeypatch.setattr(
        DDPG, "build", lambda self, made: learners.append(self) or build(self, made)
    )
    monkeypatch.setattr(TransitionSampler, "report_errors", spoil)
    with pytest.raises(goalrl.TrainingError, match=f"the weights {network}.* became inf"):
        goalrl.train(config, tmp_path, on_progress=lambda done: policies.append(done.policy))
    saved = Checkpoint(tmp_path).read()["trainer"]["learner"]
    for weights in (saved, policies[-1].acting.state_dict()):
        assert all(values.isfinite().all() for values in weights.values())


def spoil_observation(stepped):
    return {**stepped[0], "observation": np.array([0, np.inf])}, *stepped[1:]


@pytest.mark.parametrize(
    ("owner", "method", "spoil", "message"),
    [
        (Point, "step", spoil_reward, "the environment gave nan as its reward"),
        (Point, "step", spoil_observation, "gave inf as entry 1 of its observation"),
        (Point, "compute_reward", spoil_batches, "compute_reward gave NaN or infinity for"),
        (TransitionSampler, "batches", spoil_discounts, "critic_loss became nan at step 280"),
    ],
)
def test_a_nan_names_its_source_and_leaves_the_last_good_checkpoint(
    tmp_path, monkeypatch, owner, method, spoil, message
):
    original, steps = getattr(owner, method), [0]

    def spoiled_later(*given):
        return spoil(original(*given)) if steps[-1] >= 260 else original(*given)

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, spoiled_later)
        with pytest.raises(goalrl.TrainingError, match=message):
            goalrl.train(
                small_config("toys:Point-v0", OFTEN),
                tmp_path,
                on_progress=lambda progress: steps.append(progress.env_steps),
            )
    # An environment's fault has spoiled nothing yet, so all steps before it are saved.
    assert Checkpoint(tmp_path).env_steps == (260 if method == "step" else 200)
    result = goalrl.resume(tmp_path, trust_code=True)
    assert all(
        torch.isfinite(tensor).all() for tensor in result.policy.weights.state_dict().values()
    )


STALLING_ROBOT = """
import os, time, toys
step, calls = toys.Point.step, []
def stalling_step(self, action):
    calls.append(action)
    if os.environ["PMI_RANK"] == "1" and len(calls) > 300:
        time.sleep(1000)
    return step(self, action)
toys.Point.step = stalling_step
"""


@pytest.mark.xdist_group("ranks")
@pytest.mark.slow
def test_a_stalled_rank_is_named(tmp_path):
    (tmp_path / "stalling.py").write_text(STALLING_ROBOT)
    flags = set_flags(ENDLESS | OFTEN | {"train.stall_seconds": 5})
    done = run(GOALRL, "train", "stalling:Point-v0", "--out=run", *flags, ranks=2, cwd=tmp_path)
    assert done.returncode == 1
    assert "error: rank 1 on " in done.stderr
    assert Checkpoint(tmp_path / "run").env_steps >= 200


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


@pytest.mark.parametrize(
    ("pattern", "harm", "message"),
    [
        ("checkpoint.json", cut_off, "the checkpoint is damaged"),
        ("checkpoint.json", os.remove, "has lost its checkpoint.json"),
        ("checkpoint.json", make_newer, "has format 99, and this goalrl reads up to 8. Upgrade"),
        ("run.json", make_newer, "has format 99"),
        ("run.json", cut_off, "run.json is damaged"),
        ("*/shared.safetensors", cut_off, "shared.safetensors: its content is not what was"),
        ("*/rank-0.safetensors", flip_a_bit, "rank-0.safetensors: its content is not what was"),
        ("checkpoint-chunks/*", flip_a_bit, ".safetensors: its content is not what was"),
        ("checkpoint-chunks/*", os.remove, ".safetensors: No such file"),
        ("*/rank-0.safetensors", os.remove, "rank-0.safetensors: No such file"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_explained_and_left_alone(
    goalrl_command, point_run, tmp_path, pattern, harm, message
):
    def contents():
        files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
        return {path: path.read_bytes() for path in files}

    folder = shutil.copytree(point_run.folder, tmp_path / "run")
    harm(next(folder.glob(pattern)))
    before = contents()
    code, _, errors = goalrl_command("resume", folder, "--steps=500", "--trust-code")
    assert (code, errors.count("\n")) == (2, 1)
    assert message in errors
    assert contents() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay.capacity": 10**12}, r"replay.capacity = 1000000000000 the run needs about \d"),
        ({"learner.hidden_sizes": [10**6] * 2}, "learner.hidden_sizes = .* GB"),
        ({"learner.batch_size": 10**9}, "learner.batch_size"),
        ({"replay.capacity": 10**400}, "replay.capacity"),
        ({"train.environments": 10**6}, "train.environments"),
        ({"eval.episodes": 10**12}, "eval.episodes"),
        ({"replay.n_step": 10**9}, "replay.n_step"),
    ],
)
def test_absurd_sizes_are_refused_at_the_start(settings, message):
    with pytest.raises(goalrl.InputError, match=message):
        small_config("toys:Point-v0", settings)
