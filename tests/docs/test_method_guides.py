"""Runs the commands of the guides on imitation, recorded data and one's own method."""

import pytest

import goalrl
from helpers import GOALRL, SMALL, metric_rows, run, run_python, set_flags
from manual import FILES, commands_in, examples, page_commands, page_text, write_files
from resuming import read_state, stored_state

pytestmark = pytest.mark.slow


# The expert meets its lowered threshold before its first update.
@pytest.mark.filterwarnings("ignore:the run made no update")
def test_the_imitation_guide_records_trains_and_plots(follow, tmp_path):
    short = ["--steps=240", "--set=eval.episodes=1", "--set=train.warmup_steps=0"]
    smaller = {
        "runs/imitated": [*short, "--set=demos.cloning_updates=20"],
        "runs/from-scratch": short,
        "runs/expert": ["--until-return=-5000", "--set=eval.interval=40", "--set=eval.episodes=1"],
        "demos/pendulum": ["--episodes=2"],
    }
    printed = follow("guides/imitation", smaller)
    recorded = printed["demos record FetchPickAndPlace-v4"]
    page = page_text("guides/imitation")
    assert recorded.replace(str(tmp_path), "/home/you") in page
    assert printed["demos show demos/pick"] in page
    assert printed["demos record Pendulum-v1"].startswith("recorded 2 episodes in 2 attempts")
    cloned, *_, practiced = metric_rows(tmp_path / "runs/imitated")
    assert (cloned["env_steps"], practiced["env_steps"]) == (0, 240)
    assert practiced["updates"] > cloned["updates"]
    assert (tmp_path / "imitation.png").exists()


def test_the_recorded_data_guide_learns_to_reach_from_random_motion(follow, tmp_path):
    done = run_python(FILES["make_log.py"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    smaller = {
        "runs/offline": ["--updates=500"],
        "eval": ["--episodes=10"],
        "runs/watched": ["--updates=20", "--set=eval.episodes=1"],
        "runs/online": ["--steps=240", "--set=eval.episodes=10"],
    }
    printed = follow("guides/recorded-data", smaller)
    page = page_text("guides/recorded-data")
    assert printed["demos show log.npz"] in page
    score, environment = printed["eval runs/offline"].splitlines()
    assert float(score.split()[2]) >= 0.8
    assert environment in page
    assert metric_rows(tmp_path / "runs/online")[0]["eval/success_rate"] >= 0.8
    assert goalrl.load_config(tmp_path / "runs/online/config.toml").demos.share == 0.5
    assert (tmp_path / "offline.png").exists()
    done = run_python(FILES["use_offline.py"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    # The goal is straight above the end effector.
    assert float(done.stdout.strip("[]\n").split()[2]) > 0.3


def test_two_short_ideas_go_through_a_sweep_to_a_figure_and_a_table(tmp_path):
    write_files(tmp_path)
    assert all(FILES[name].count("\n") < 30 for name in ("geometric.py", "counting.py"))
    for words in page_commands("guides/own-method"):
        done = run(GOALRL, *words, cwd=tmp_path)
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    rows = [line.split(" & ") for line in done.stdout.splitlines() if " & " in line][1:]
    assert sorted(row[0] for row in rows) == ["{Count bonus}", "{Geometric (ours)}", "{HER}"]
    assert all(row[1] == "3" and float(row[2][1:5]) > 0.5 for row in rows)
    # In points.
    assert b"/MediaBox [ 0 0 234 " in (tmp_path / "ideas.pdf").read_bytes()


@pytest.mark.xdist_group("ranks")
def test_those_ideas_resume_exactly_on_two_ranks(tmp_path):
    write_files(tmp_path)
    ideas = {"relabeling.name": "geometric:Geometric", "bonus.name": "counting:Count"}
    train = GOALRL, "train", "toys:Point-v0", *set_flags(SMALL | ideas)
    for words in (
        (*train, "--out=whole", "--steps=760"),
        (*train, "--out=pieces", "--steps=368"),
        (GOALRL, "resume", "pieces", "--steps=760", "--trust-code"),
    ):
        done = run(*words, ranks=2, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert stored_state(tmp_path / "whole") == stored_state(tmp_path / "pieces")
    first, second = (rank["plugins"]["own"] for rank in read_state(tmp_path / "whole")["ranks"])
    assert first == second
    assert sum(visits for _, visits in first["bonus"]["visits"]["$counter"]["$pairs"]) == 760


@pytest.mark.parametrize(
    "commands", [block for block in examples("console") if block.id == "reference/extending"]
)
def test_a_network_a_curriculum_and_learners_of_ones_own_learn(goalrl_command, tmp_path, commands):
    write_files(tmp_path)
    for words in commands_in(commands):
        code, _, errors = goalrl_command(*words)
        assert code == 0, errors
    (folder,) = (tmp_path / "runs").iterdir()
    last = metric_rows(folder)[-1]
    assert last["updates"] > 0
    if "Cart" in commands:
        assert last["eval/success_rate"] >= 0.9
