import json
import re
import sys
import tomllib

import pytest

import goalrl
from goalrl.config.recipes import recipe_files
from helpers import GOALRL, ROOT, SMALL, TESTS, run, set_flags


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["recipes"]])
def test_help_and_recipes_answer_without_torch(arguments):
    done = run(GOALRL, *arguments, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0
    assert "goalrl.cli.train" in done.stderr
    assert " torch" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "check-env toys:Point-v0 --steps 50",
        "demos record goalrl/Playroom-v0 --expert scripted --episodes 1 --out shown",
        f"demos show {TESTS / 'fixtures' / 'collected-v0'}",
        f"compare {TESTS / 'fixtures' / 'runs-7' / 'ddpg-discovered'}",
        f"plot {TESTS / 'fixtures' / 'runs-7' / 'ddpg-discovered'} --out curve.png",
    ],
)
def test_a_command_that_runs_no_network_does_without_torch(command, tmp_path):
    done = run(GOALRL, *command.split(), cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0, done.stderr[-500:]
    assert " torch" not in done.stderr


def test_recipes_lists_each_with_a_summary(goalrl_command):
    lines = goalrl_command("recipes")[1].splitlines()
    assert [line.split()[0] for line in lines] == list(recipe_files())
    assert all(": " in line for line in lines)


def test_a_dry_run_prints_the_config_with_flags_applied(goalrl_command, tmp_path):
    flags = "--seed 3 --workers 3 --set learner.name=sac --set learner.hidden_sizes=[8,8]"
    code, out, _ = goalrl_command("train", "toys:Point-v0", "--dry-run", *flags.split())
    config = tomllib.loads(out)
    assert code == 0
    assert out.startswith("# The budget is 100,000 steps.")
    assert (config["train"]["seed"], config["train"].get("steps")) == (3, None)
    assert (config["learner"]["name"], config["learner"]["hidden_sizes"]) == ("sac", [8, 8])
    assert not any(tmp_path.iterdir())


def test_progress_is_plain_lines_on_stderr_and_the_result_goes_to_stdout(goalrl_command, tmp_path):
    code, out, err = goalrl_command("train", "toys:Point-v0", *set_flags(SMALL))
    (folder,) = (tmp_path / "runs").iterdir()
    assert code == 0
    assert [line.split()[0] for line in err.splitlines()] == ["200/400", "400/400"]
    assert all("success" in line for line in err.splitlines())
    assert [line.endswith("left") for line in err.splitlines()] == [True, False]
    assert "success rate" in out
    assert folder.name in out


def test_one_worker_runs_alone_inside_a_launcher(goalrl_command, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    out = goalrl_command("train", "toys:Point-v0", "--workers=1", "--dry-run")[1]
    assert out.startswith("# The budget is 100,000 steps.")


def test_a_terminal_gets_a_bar(goalrl_command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, _, err = goalrl_command("train", "toys:Point-v0", *set_flags(SMALL))
    assert "━" in err
    assert "400/400 steps  success" in err


def test_eval_reports_per_task(goalrl_command, sliders_run):
    arguments = "eval", sliders_run.folder, "--episodes=4", "--json", "--trust-code"
    report = json.loads(goalrl_command(*arguments)[1])
    figures = {
        "episodes",
        "success_rate",
        "success_rate_any_step",
        "success_interval",
        "mean_return",
        "return_deviation",
        "dropped_episodes",
    }
    assert report.keys() == figures | {"tasks", "environment"}
    assert (report["episodes"], list(report["tasks"])) == (12, ["a", "b", "c"])
    one = goalrl_command(*arguments, "--task=b")[1]
    assert json.loads(one)["tasks"] == {"b": report["tasks"]["b"]}
    assert "\n  c  success rate" in goalrl_command("eval", sliders_run.folder, "--trust-code")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train fetch-psh", "Did you mean 'fetch-push'?"),
        ("train FetchPush-v2", "Did you mean 'FetchPush-v4'?"),
        ("train fetch-reach --set train.sead=1", "Did you mean 'seed'?"),
        ("train fetch-reach --set train.seed", "--set takes KEY=VALUE"),
        ("train fetch-reach --set eval.tasks=[main]", "need quotes"),
        ("train fetch-reach --steps 0", "train.steps = 0"),
        ("train fetch-reach --until-success 90", "less than or equal to 1"),
        ("train fetch-reach --set learner.name=dqn", "does not fit the continuous actions"),
        ("train bit-flip --set learner.name=sac", "Set learner.name to one of: dqn"),
        ("train fetch-multitask --set tasks.push.guide=raech", "task 'push': unknown guide"),
        ("train fetch-multitask --set tasks.psuh.guide=reach", "Did you mean 'push'?"),
        ("train playroom --set tasks.chest_1.practice=false", "Did you mean 'chest1'?"),
        ("train fetch-reach --set learning_rate=0.1", "Did you mean 'learner.learning_rate'?"),
        ("train fetch-reach --set replay.capacity=1e12", "GB"),
        ("train robot.py", "write robot:ItsId-v0"),
        ("train ./robot.py:Arm-v0", "Write robot:Arm-v0"),
        ("train missing.toml", "cannot read missing.toml"),
        (f"train {ROOT / 'Makefile'}", "is not valid TOML"),
        ("eval runs/missing", "there is no run folder at runs/missing"),
        ("eval .", "holds no policy"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(
    goalrl_command, tmp_path, arguments, cause
):
    code, out, err = goalrl_command(*arguments.split())
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert not any(tmp_path.iterdir())


def test_a_folder_that_holds_a_run_is_left_untouched(goalrl_command, point_run):
    def contents():
        return {path: path.read_bytes() for path in point_run.folder.rglob("*") if path.is_file()}

    before = contents()
    code, _, err = goalrl_command("train", "toys:Point-v0", "--out", point_run.folder)
    assert (code, contents()) == (2, before)
    assert "already holds a run" in err


@pytest.mark.slow
def test_the_example_script_learns_fetch_reach_on_two_ranks(tmp_path):
    shorter = {"train.steps": 2000, "eval.interval": 2000}
    (tmp_path / "reach.toml").write_text(goalrl.load_config("fetch-reach", shorter).to_toml())
    script = ROOT / "experiments" / "train_fetch.py"
    done = run(sys.executable, script, "reach.toml", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) >= 0.9


def test_the_version_is_the_newest_in_the_changelog(goalrl_command):
    newest = re.search(r"^## (.+)$", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert goalrl_command("--version") == (0, f"goalrl {newest}\n", "")
