"""Scenes from the command line to the exported files."""

import csv
import json
import runpy
import shutil
import zipfile
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from PIL import Image

import goalrl
from helpers import GOALRL, SMALL, TESTS, run, run_python, set_flags, small_config
from resuming import read_state
from scene_models import (
    ARM,
    EXACT,
    EXAMPLES,
    GANTRY,
    JAW_ARM,
    PLANAR_ARM,
    PUSH,
    ROVER,
    changed,
    make,
    published_arm,
)

BRIEF = SMALL | {"train.steps": 200, "eval.episodes": 1, "env.max_episode_steps": 10}
REACHING = ["--set=scene.move=flange", *set_flags(BRIEF)]


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    settings = {
        "scene.move": "flange",
        "train.steps": 2500,
        "env.max_episode_steps": 15,
        "eval.interval": 5000,
    }
    return goalrl.train(small_config(ARM, settings), tmp_path_factory.mktemp("reach"))


def test_a_model_file_and_a_name_are_enough_to_learn_reaching(reach):
    assert goalrl.evaluate(reach.policy, episodes=30).success_rate >= 0.9
    assert goalrl.evaluate(reach.policy, episodes=30, do_nothing=True).success_rate == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "move", "steps"), [(GANTRY, "puck", 20_000), (ROVER, "base", 10_000)]
)
def test_pushing_and_driving_are_learned_with_no_settings(tmp_path, file, move, steps):
    config = goalrl.load_config(
        file, {"scene.move": move, "train.steps": steps, "eval.episodes": 0}
    )
    assert goalrl.evaluate(goalrl.train(config, tmp_path).policy, episodes=50).success_rate >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("task", "steps"), [("pick", 25_000), ("open", 12_000)])
def test_an_expert_learns_to_grasp_from_the_model_file_alone(tmp_path, task, steps):
    settings = {"scene.task": task, "train.steps": steps, "train.until_success": 0.8}
    result = goalrl.train(goalrl.load_config(ARM, settings, expert=True), tmp_path)
    assert goalrl.evaluate(result.policy, episodes=30).success_rate >= 0.6
    idle = goalrl.evaluate(result.policy, episodes=2, do_nothing=True)
    assert idle.motion["failures"] == {"never reached": 2}


@pytest.mark.parametrize(("task", "n_step"), [("reach", 1), ("push", 3), ("pick", 3)])
def test_returns_span_the_delay_where_an_object_is_moved(task, n_step):
    assert goalrl.load_config(ARM, {"scene.task": task}).replay.n_step == n_step


def test_tasks_on_one_object_share_a_guide_and_a_tower_is_guided_level_by_level(tmp_path):
    def guides(**scene):
        config = small_config(ARM, BRIEF | {"scene": scene, "eval.episodes": 0})
        tasks = goalrl.train(config, tmp_path / str(len(scene))).policy.env_spec.tasks
        return {name: task.guide for name, task in zip(tasks.names, tasks.configs, strict=True)}

    shared = dict.fromkeys(("pick", "stack"), "approach-cube")
    assert guides(task=["reach", "pick", "stack"]) == shared | {
        "reach": None,
        "approach-cube": None,
    }
    tower = guides(task="stack", objects={name: {} for name in "abc"})
    assert tower == {"b": "approach-b", "c": "approach-c", "approach-b": None, "approach-c": "b"}


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.slow
def test_a_run_holds_its_model_and_nothing_else_of_that_folder(
    goalrl_command, tmp_path, caplog, absolute
):
    folder = tmp_path / "mes modèles"
    file = published_arm(folder, folder / "meshes" if absolute else "../meshes")
    assert goalrl_command("train", file, "--out=first", *REACHING)[0] == 0
    assert "control_period 0.2 s" in caplog.text
    before = goalrl_command("eval", "first", "--episodes=2")
    shutil.rmtree(folder)
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    names = zipfile.ZipFile(next(moved.glob("model-*.zip"))).namelist()
    assert sorted(names)[1:] == ["meshes/foot.obj", "robot/arm.xml", "robot/scene.xml"]
    # Another process, since this one still has the model in memory.
    assert (
        run(GOALRL, "eval", moved / "policy-latest.safetensors", "--episodes=2").stdout == before[1]
    )
    assert "240 steps" in goalrl_command("resume", "moved", "--steps=240")[1]
    assert goalrl_command("train", "moved/config.toml", "--out=again")[0] == 0
    assert len(list((tmp_path / "again").glob("model-*.zip"))) == 1


def test_resuming_tells_a_moved_model_from_an_edited_one(goalrl_command, tmp_path):
    assert goalrl_command("train", ARM, "--out=run", *REACHING)[0] == 0
    again = ["--out=run", "--resume", *REACHING, "--steps=220"]
    code, _, errors = goalrl_command(
        "train", changed(ARM, tmp_path / "a", "0.85 0.85", "1 1"), *again
    )
    assert (code, "it has scene.sha256" in errors) == (2, True)
    assert goalrl_command("train", changed(ARM, tmp_path / "b"), *again)[0] == 0


def test_a_policy_whose_folder_is_gone_uses_the_original_model(tmp_path):
    result = goalrl.train(
        goalrl.load_config(ARM, BRIEF | {"scene.move": "flange"}), tmp_path / "run"
    )
    before = goalrl.evaluate(result.policy, episodes=1)
    shutil.rmtree(result.folder)
    assert goalrl.evaluate(result.policy, episodes=1) == before


@pytest.mark.slow
def test_a_sweep_stores_its_model_once(tmp_path):
    settings = BRIEF | {"scene.move": "flange"}
    runs = goalrl.sweep(ARM, tmp_path, seeds=[0, 1], overrides=settings)
    assert [run.state for run in runs] == ["finished"] * 2
    copies = list(tmp_path.rglob("model-*.zip"))
    assert (len(copies), len({copy.stat().st_ino for copy in copies})) == (3, 1)
    assert [row["group"] for row in goalrl.compare(tmp_path)] == ["arm.xml"]


@pytest.mark.slow
def test_two_ranks_train_a_scene(tmp_path):
    done = run(GOALRL, "train", ARM, f"--out={tmp_path}", *REACHING, ranks=2)
    assert (done.returncode, done.stderr.count("scene arm.xml")) == (0, 1), done.stderr


def test_demonstrations_fit_a_scene_that_starts_further_along_in_training(goalrl_command):
    scene = [ARM, "--set=scene.task=pick", "--set=scene.proof=off"]
    recorded = ["--expert=scripted", "--episodes=2", "--out=./shown"]
    assert goalrl_command("demos", "record", *scene, *recorded)[0] == 0
    shown = ["--demos=./shown", "--set=demos.cloning_updates=2", "--set=eval.episodes=1"]
    code, _, errors = goalrl_command("train", *scene, *shown, "--steps=20")
    assert code == 0, errors


def test_demonstrations_of_a_scene_fit_its_run(goalrl_command):
    recorded = [
        "demos",
        "record",
        ARM,
        "--set=scene.move=flange",
        "--expert=scripted",
        "--episodes=3",
    ]
    assert goalrl_command(*recorded, "--out=./shown")[0] == 0
    shown = ["--demos=./shown", "--set=demos.cloning_updates=5", "--set=env.max_episode_steps=50"]
    code, _, errors = goalrl_command("train", ARM, *REACHING, *shown)
    assert code == 0, errors
    code, _, errors = goalrl_command("train", ARM, *REACHING, *shown, "--set=scene.tool_step=0.01")
    assert (code, "it was recorded on" in errors) == (2, True)
    refusal = errors[errors.index("it was recorded on") :]
    assert ('"tool_step": 0.01' in refusal, "sha256" in refusal) == (True, False)


def test_a_config_finds_its_model_beside_itself(goalrl_command, tmp_path):
    changed(ARM, tmp_path / "work")
    shutil.copy(EXAMPLES / "push.toml", tmp_path / "work")
    assert goalrl.load_config("work/push.toml").scene.file == str(tmp_path / "work" / "arm.xml")
    assert goalrl_command("check-env", "work/push.toml", "--steps=120")[0] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("scene.move=flang", "Near names: 'flange'"),
        ("scene.tolerence=1", "Did you mean 'tolerance'"),
        ("scene.tolerance=-1", "scene.tolerance = -1: input should be greater than 0"),
        ("scene.goal_low=[1,2,3,4]", "scene.goal_low = [1, 2, 3, 4]: "),
        ("scene.tool_low=[1,2]", "scene.tool_low = [1, 2]: that is too few numbers"),
        ("scene.randomize.mass=[2,1]", "Put the lower factor first"),
        ("scene.objects.cube.size=[1,2]", "a box's size is one number, or 3"),
        ("scene.objects.cube={size=0.02,shape='cone'}", "scene.objects.cube.shape = 'cone'"),
        ("env.id=Pendulum-v1", "a scene is an environment"),
    ],
)
def test_bad_settings_exit_2_and_leave_nothing(goalrl_command, tmp_path, setting, message):
    code, _, errors = goalrl_command("train", ARM, "--set=scene.move=flange", "--set", setting)
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert message in errors


def test_bad_models_exit_2(goalrl_command, tmp_path):
    meshless = published_arm(tmp_path)
    (tmp_path / "meshes" / "foot.obj").unlink()
    text = ROVER.read_text()
    motorless = changed(
        ROVER, tmp_path, text[text.index("<actuator>") : text.index("<sensor>")], ""
    )
    for file, message in ((meshless, "foot.obj"), (motorless, "has no actuators")):
        code, _, errors = goalrl_command("train", file, "--set=scene.move=base")
        assert (code, message in errors) == (2, True), errors


def test_a_stricter_tolerance_is_what_gets_scored_and_named(goalrl_command, reach):
    _, printed, _ = goalrl_command(
        "eval", reach.folder, "--episodes=5", "--set=scene.tolerance=1e-5"
    )
    assert "success rate 0.000" in printed
    assert "tolerance=1e-05" in printed


def test_evaluation_reports_motion_and_success_across_each_range(reach, tmp_path):
    weak = {"scene.randomize": {"gain": [1e-4, 1], "damping": [0.9, 1.1]}}
    report = goalrl.evaluate(reach.policy, episodes=20, overrides=weak, csv=tmp_path / "rows.csv")
    gains = report.ranges["gain"]
    assert [level["factor"] for level in gains] == pytest.approx([1e-4, 1e-3, 1e-2, 0.1, 1])
    assert (gains[0]["success_rate"], gains[-1]["success_rate"]) == (0, 1)
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    distances = [float(row["final_distance"]) for row in rows]
    assert report.motion["final_distance"]["max"] == max(distances)
    within_limits = np.array([not row["broken_limits"] for row in rows])
    assert report.success_rate == np.mean((np.array(distances) <= 0.043) & within_limits)
    assert max(report.motion["peak_joint_speeds"].values()) == max(
        float(row["peak_joint_speed"]) for row in rows
    )


def test_chosen_goals_are_each_reported_and_must_lie_in_the_region(goalrl_command, reach, tmp_path):
    (tmp_path / "goals.csv").write_text("x;y;z\n0,3;0,1;0,5\n\n0,45;-0,1;0,4\n")
    _, printed, _ = goalrl_command(
        "eval", reach.folder, "--goals=goals.csv", "--episodes=2", "--json"
    )
    first, second = json.loads(printed)["goals"]
    assert (first["goal"], first["success_rate"], second["episodes"]) == ([0.3, 0.1, 0.5], 1, 2)
    (tmp_path / "goals.csv").write_text("0.3,0.1,0.5\n300,100,500\n")
    code, _, errors = goalrl_command("eval", reach.folder, "--goals=goals.csv")
    assert code == 2
    assert "line 2: the goal [300.0, 100.0, 500.0] is outside the scene's region" in errors


def test_names_from_the_model_stay_text(goalrl_command, tmp_path):
    name = "=$x^2$ [red]"
    file = changed(ARM, tmp_path, '"flange"', f'"{name}"')
    assert (
        goalrl_command("train", file, "--out=run", *set_flags(BRIEF | {"scene.move": name}))[0] == 0
    )
    assert goalrl_command("eval", "run", "--episodes=4", "--map=map.svg", "--csv=rows.csv")[0] == 0
    assert f">{name}: " in (tmp_path / "map.svg").read_text()
    assert (tmp_path / "rows.csv").read_text().splitlines()[1].startswith(f"'{name},")


@pytest.mark.slow
def test_a_video_shows_the_goal(reach, tmp_path):
    words = [
        "eval",
        reach.folder,
        "--episodes=1",
        "--set=env.max_episode_steps=2",
        "--video=one.gif",
    ]
    done = run(GOALRL, *words, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    red, green, blue = np.asarray(Image.open(tmp_path / "one.gif").convert("RGB"), int).T
    assert ((red > green + 20) & (red > blue + 20)).sum() > 50


@pytest.mark.slow
def test_the_exported_files_alone_score_as_evaluation_does(reach, tmp_path):
    goalrl.export(reach.policy, tmp_path / "reach.onnx")
    code = f"""
import runpy, sys
sys.modules.update(torch=None, goalrl=None, goalrl_envs=None, gymnasium=None)
sys.argv = ["drive.py", "reach.controller.json", "100"]
runpy.run_path({str(EXAMPLES / "drive.py")!r}, run_name="__main__")"""
    done = run_python(code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    scored = goalrl.evaluate(reach.policy).success_rate
    assert float(done.stdout.split()[-1]) == pytest.approx(scored, abs=0.03)


@pytest.mark.parametrize(
    ("file", "given"),
    [
        (ARM, PUSH | {"actuators": ["pan", "shoulder", "elbow", "pitch", "gripper"]}),
        (ARM, PUSH | {"control": "joints"}),
        (ARM, {"task": "stack"}),
        (JAW_ARM, {"task": ["pick", "open"]}),
        (GANTRY, {"move": "puck"}),
        (PLANAR_ARM, {"move": "puck"}),
        (ROVER, {"move": "base"}),
    ],
)
def test_the_described_controller_repeats_the_scenes_every_step(tmp_path, file, given):
    drive = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "drive.py")))

    scene = make(file, **given | EXACT).unwrapped
    scene.save_model(tmp_path / "scene.mjb")
    described = json.loads(json.dumps(scene.describe_controller(), allow_nan=False))
    model = mujoco.MjModel.from_binary_path(str(tmp_path / "scene.mjb"))
    observation, _ = scene.reset(seed=0)
    data, _ = drive.start_episode(described, model, random := np.random.default_rng(0))
    data.qpos, data.ctrl = scene.data.qpos, scene.data.ctrl
    mujoco.mj_forward(model, data)
    controller = drive.Controller(described, model, data)
    for action in np.repeat(random.uniform(-1, 1, (3, *scene.action_space.shape)), 4, axis=0):
        np.testing.assert_allclose(controller.observe(), observation["observation"], atol=1e-5)
        for data.ctrl in controller.apply(action):
            mujoco.mj_step(model, data)
        mujoco.mj_kinematics(model, data)
        observation, *_ = scene.step(action)


def test_a_run_of_0_2_resumes_within_its_motors_limits_and_loses_no_step(tmp_path):
    stored = TESTS / "fixtures" / "runs-7" / "ddpg-scene"
    result = goalrl.resume(folder := shutil.copytree(stored, tmp_path / "run"), steps=92)
    (old,), (new,) = (read_state(run)["ranks"] for run in (stored, folder))
    unfinished = [len(episode["actions"]) for episode in old["source"]["unfinished"]]
    assert sum(unfinished) > 0
    ends = [state["stores"]["replay"]["store"]["end"] for state in (old, new)]
    # The store has a row for each state of an episode, the last included.
    assert ends[1] - ends[0] == sum(unfinished) + len(unfinished)
    scene = make(**result.policy.env_config.keywords).unwrapped
    assert scene.describe_controller()["joint_limits"]["elbow"]["force_range"] == [-60, 60]
