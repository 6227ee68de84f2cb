import json
import os
import signal
import subprocess
import tomllib

import pytest

import goalrl
from goalrl.cli.search import parse_ranges
from goalrl.sweeps.jobs import JobPool
from goalrl.sweeps.plan import SweepRun
from goalrl.sweeps.trials import Scoring
from helpers import GOALRL, SMALL, TESTS, run, set_flags, small_config, wait_for

POINT = "toys:Point-v0"
RATE = "learner.learning_rate"


@pytest.fixture
def started(monkeypatch):
    """In place of training: success is highest at a rate of 0.003, and on seeds below 3."""
    folders, going = [], []

    def start(_, run):
        if run.state == "waiting":
            run.state = "running"
            run.folder.mkdir(parents=True, exist_ok=True)
            (run.folder / "metrics.jsonl").write_text("")
            folders.append(run.folder)
            going.append(run)

    def collect(_):
        for job in list(going):
            rate, seed = job.config.learner.learning_rate, job.config.train.seed
            job.env_steps += 100
            success = min(rate / 3e-3, 3e-3 / rate) * job.env_steps / 400 / (1 + (seed > 2))
            row = {"env_steps": job.env_steps, "train_seconds": 1, "eval/success_rate": success}
            with (job.folder / "metrics.jsonl").open("a") as file:
                print(json.dumps(row), file=file)
            if job.env_steps == 400:
                job.state = "finished"
                going.remove(job)

    def cancel(_, runs=None):
        going[:] = [job for job in going if runs is not None and job not in runs]

    for name, method in {"start": start, "collect": collect, "cancel": cancel}.items():
        monkeypatch.setattr(JobPool, name, method)
    monkeypatch.setattr(JobPool, "__len__", lambda _: len(going))
    monkeypatch.setattr("time.sleep", lambda _: None)
    return folders


def tune(folder, target=POINT, **options):
    settings = {key: value for key, value in SMALL.items() if key != RATE}
    usual = {"ranges": {RATE: (1e-5, 1e-1, "log")}, "trials": 20, "overrides": settings, "jobs": 2}
    return goalrl.tune(target, folder, **usual | options)


def test_a_search_prunes_finds_the_best_and_confirms_it_on_held_out_seeds(tmp_path, started):
    (found,) = tune(tmp_path, grid={"replay.n_step": [1, 2]})
    assert 2e-3 < found.settings[RATE] < 4.5e-3
    assert found.confirmed == pytest.approx([found.score / 2] * 5)
    assert [folder.name for folder in started[-5:]] == [f"seed-{seed}" for seed in range(3, 8)]
    pruned = [trial for trial in found.trials if trial.state == "pruned"]
    assert (len(found.trials), len(pruned) > 3) == (20, True)
    assert len(started) <= 5 + 3 * 20 - len(pruned)
    best = goalrl.load_config(found.config)
    assert [best.replay.n_step, best.learner.learning_rate] == [
        found.settings["replay.n_step"],
        found.settings[RATE],
    ]


def test_without_pruning_every_seed_of_every_variant_runs(tmp_path, started):
    variants = {"A": {}, "B/b": {"replay.history": 2}}
    found = tune(tmp_path, trials=6, prune=False, variants=variants, confirm_seeds=[9])
    assert len(started) == 2 * (6 * 3 + 1)
    tables = [tomllib.loads(tuning.config.read_text()) for tuning in found]
    assert [(table["train"]["label"], table["replay"]["history"]) for table in tables] == [
        ("A", 1),
        ("B/b", 2),
    ]


def test_more_trials_are_new_ones_and_another_search_is_refused(tmp_path, started):
    (first,) = tune(tmp_path, trials=3)
    (later,) = tune(tmp_path, trials=6)
    assert later.trials[:3] == first.trials
    assert len({trial.settings[RATE] for trial in later.trials}) == 6
    with pytest.raises(goalrl.InputError, match=r"holds another search: its seeds is \[0, 1, 2\]"):
        tune(tmp_path, seeds=[0])


def test_an_edit_to_the_target_makes_it_another_search(tmp_path, started):
    (target := tmp_path / "point.toml").write_text(f'env.id = "{POINT}"')
    tune(tmp_path / "search", target, trials=1)
    target.write_text(f'env.id = "{POINT}"\nreplay.history = 2')
    with pytest.raises(goalrl.InputError, match=r"its replay\.history is 1, not 2"):
        tune(tmp_path / "search", target, trials=2)


def test_a_mistyped_metric_and_failed_trials_can_be_fixed(tmp_path, started, monkeypatch):
    with pytest.raises(goalrl.InputError, match="Did you mean 'eval/success_rate'"):
        tune(tmp_path, trials=2, metric="eval/sucess_rate")
    with monkeypatch.context() as broken:
        broken.setattr(JobPool, "start", lambda _, run: setattr(run, "state", "failed"))
        with pytest.raises(goalrl.TrainingError, match="no trial finished"):
            tune(tmp_path, trials=2)
    assert [trial.state for trial in tune(tmp_path, trials=2)[0].trials] == ["finished"] * 2


def test_the_range_of_a_variants_key_is_that_variants_alone(tmp_path, started):
    variants = {"Plain": {}, "Bonus": {"bonus": {"name": "ideas:Constant", "kwargs": {"value": 1}}}}
    ranges = {"bonus.kwargs.value": (0.0, 1)}
    plain, bonus = tune(tmp_path, trials=3, variants=variants, ranges=ranges)
    assert ([trial.settings for trial in plain.trials], len(bonus.trials)) == ([{}], 3)
    value = tomllib.loads(bonus.config.read_text())["bonus"]["kwargs"]["value"]
    assert 0 < value == bonus.settings["bonus.kwargs.value"] == float(f"{value:.3g}") < 1


def test_whole_ends_give_whole_numbers_only_to_a_key_that_is_whole(tmp_path, started):
    (found,) = tune(
        tmp_path, trials=1, ranges={"replay.keep_met": (0, 1), "replay.n_step": (1, 9.0)}
    )
    assert list(map(type, found.settings.values())) == [float, int]


def test_the_mean_score_rewards_learning_sooner(tmp_path):
    def scores(*successes):
        rows = [
            {"env_steps": steps, "train_seconds": 1, "eval/success_rate": success}
            for steps, success in zip((20, 200, 400), successes, strict=False)
        ]
        (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        finished = SweepRun(tmp_path, small_config(), "finished")
        return [Scoring(None, kind).score_run(finished)[-1] for kind in ("mean", "final")]

    assert scores(0, 0, 1) == pytest.approx([5.5 / 20, 1])
    # As when a threshold ends it.
    assert scores(0, 1) == pytest.approx([15 / 20, 1])


def test_ranges_as_they_are_typed():
    typed = ["a=1e-4..1e-2:log", "b = 64 .. 512", "c=-1..0.5"]
    assert parse_ranges(typed) == {"a": (1e-4, 1e-2, "log"), "b": (64, 512), "c": (-1, 0.5)}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([f"--range={RATE}=1..2"], "--trials N"),
        (["--trials=2"], "something to try"),
        (["--trials=2", "--range=replay.n_step=1-2"], "--range takes"),
        (["--trials=2", "--range=replay.n_step=1...2"], "--range takes"),
        (["--trials=2", "--range=replay.n_step=2..1"], "a lower and a higher"),
        (["--trials=2", "--range=replay.keep_met=0..1:log"], "above 0"),
        (["--trials=2", "--range=replay.keep_met=0..2"], "less than or equal to 1"),
        (["--trials=2", "--range=replay.nstep=1..2"], "Did you mean 'n_step'"),
        (
            ["--trials=2", "--range=replay.n_step=1..2", "--set=replay.n_step=1"],
            "also set or in the grid",
        ),
        (["--trials=2", "--range=replay.n_step=1..2", "--confirm-seeds=2-3"], "cannot confirm"),
        (["--trials=2", "--range=replay.n_step=1..2", "--score=best"], "unknown score"),
    ],
)
def test_a_bad_search_is_refused_before_any_run(goalrl_command, tmp_path, flags, cause):
    code, _, errors = goalrl_command("sweep", POINT, "--out=search", *flags)
    assert (code, cause in errors) == (2, True), errors
    assert not (tmp_path / "search").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with its jobs"])
def test_a_search_that_is_killed_loses_no_finished_trial(tmp_path, kill):
    def trials():
        return json.loads(record.read_text())["trials"] if record.exists() else []

    record, flags = tmp_path / "search.json", set_flags(SMALL | {"train.steps": 1200})
    command = [GOALRL, "sweep", POINT, f"--out={tmp_path}", *flags, "--trials=3", "--jobs=1"]
    command += ["--range=replay.keep_met=0..1", "--seeds=0", "--confirm-seeds=1"]
    variables = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen(command, env=variables, start_new_session=True) as process:
        wait_for((tmp_path / "trials" / "trial-1" / "seed-0" / "metrics.jsonl").exists)
        kill(process.pid, signal.SIGKILL)
    before, log = trials(), tmp_path / "trials" / "trial-0" / "seed-0" / "train.log"
    written = log.read_text()
    assert [trial["state"] for trial in before] == ["finished", "running"]
    done = run(*command)
    assert done.returncode == 0, done.stderr
    assert (trials()[0], log.read_text()) == (before[0], written)
    assert trials()[1]["settings"] == before[1]["settings"]
    assert [trial["state"] for trial in trials()] == ["finished"] * 3
    assert "on 1 fresh seeds" in done.stdout
