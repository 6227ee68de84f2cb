import json
import tomllib

import numpy as np
import pytest
import tomli_w
from PIL import Image

import goalrl
import robots
from goalrl.datasets.summary import summarize_dataset
from goalrl.deployment import setup_aids
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.robots.robot_file import read_robot_file
from goalrl_envs.scene.hardware.motor_calibration import MotorCalibration
from goalrl_envs.scene.hardware.robot_settings import RobotSettings
from goalrl_envs.scene.hardware.shadow_scene import ShadowScene
from helpers import GOALRL, metric_rows, run, small_config
from robots import EXACT_TWIN, ODD_MOTORS, FaultyTwin, on_robot, start_readings
from scene_models import EXAMPLES

pytestmark = pytest.mark.xdist_group("deployment")
NORMALIZED = {
    name: motor | ({"span": 290.0} if "joint" in motor else {})
    for name, motor in ODD_MOTORS.items()
}
TINY = ["--set=eval.episodes=0", "--set=learner.batch_size=16"]


def robot_file(path, readings, cameras=None, **table):
    robot = {"factory": "robots:make", "readings": readings, "cameras": cameras or {}}
    path.write_text(tomli_w.dumps({"robot": robot} | table))
    return path


def test_an_exact_twin_moves_as_the_scene_does(picking):
    scene = make_gymnasium(picking.policy.env_config, training=False)
    exact = {"physics": {"delay": 0.017, "position_noise": 0, "joint_offset": 0}}
    twin = FaultyTwin(picking.policy, {"twin": EXACT_TWIN | {"delay": 0}})
    paths = []
    for environment in (scene, on_robot(picking.policy, twin)):
        path = [environment.reset(seed=3, options=exact if environment is scene else {})[0]]
        path += [environment.step(np.array([0.3, 1, 0.5, 1, -0.3]))[0] for _ in range(5)]
        paths.append(np.array([state["observation"] for state in path]))
    assert np.ptp(paths[0][:, 1]) > 0.03
    # The delays agree only to a physics step, and a cube's yaw is observed eightfold.
    np.testing.assert_allclose(*paths, atol=0.06)
    np.testing.assert_allclose(paths[0][:, :3], paths[1][:, :3], atol=0.003)


@pytest.mark.parametrize(
    "table", [{"motors": ODD_MOTORS}, {"motors": NORMALIZED, "units": "normalized"}]
)
def test_signs_offsets_and_units_change_the_commands_and_not_the_motion(picking, tmp_path, table):
    paths = []
    for number, settings in enumerate(({"twin": EXACT_TWIN}, table | {"twin": EXACT_TWIN})):
        twin = FaultyTwin(picking.policy, settings)
        goalrl.deploy(
            picking.policy, twin, settings=settings, out=tmp_path / f"d{number}", yes=True
        )
        paths.append((np.array(twin.sent), twin.data.qpos))
    (plain, plain_end), (odd, odd_end) = paths
    scale = 200 / 290 if "units" in table else 1
    np.testing.assert_allclose(odd[:, 1], -3 - scale * plain[:, 1], atol=1e-3)
    np.testing.assert_allclose(odd[:, 5], 4 + 0.67 * plain[:, 5], atol=1e-3)
    np.testing.assert_allclose(odd_end, plain_end, atol=1e-4)


def test_a_deployment_is_recorded_for_demos_and_for_offline_learning(picking, goalrl_command):
    command = ["deploy", picking.folder, "--robot=sim", "--episodes=3", "--out=recorded", "--json"]
    code, _, errors = goalrl_command(*command)
    assert (code, "--yes" in errors) == (2, True)
    code, printed, errors = goalrl_command(*command, "--yes")
    assert (code, json.loads(printed)["episodes"]) == (0, 3), errors
    assert summarize_dataset("recorded").episodes == 3
    small = ["--demos=recorded", "--set=demos.cloning_updates=2", "--steps=30", *TINY]
    for words in (
        [
            EXAMPLES / "jaw_arm.xml",
            "--set=scene.task=pick",
            "--set=env.max_episode_steps=15",
            *small,
        ],
        ["--offline", "--updates=2", "--demos=recorded", "--out=alone", *TINY],
        [
            EXAMPLES / "jaw_arm.xml",
            "--set=scene.task=pick",
            "--set=env.max_episode_steps=15",
            *TINY,
            "--offline",
            "--updates=2",
            "--demos=recorded",
            "--out=off",
        ],
    ):
        code, _, errors = goalrl_command("train", *words)
        assert code == 0, errors
    assert goalrl_command("deploy", "off", "--robot=sim", "--yes")[0] == 0
    assert "Name the scene too" in goalrl_command("deploy", "alone", "--robot=sim", "--yes")[2]


def test_a_camera_policy_runs_without_a_tracker_and_can_be_cloned(seeing, tmp_path, goalrl_command):
    readings, cameras = start_readings(seeing.policy, ODD_MOTORS), {"webcam": [48, 64, 3]}
    file = robot_file(tmp_path / "robot.toml", readings, cameras, motors=ODD_MOTORS)
    file.write_text(f'cameras.front = "webcam"\n{file.read_text()}')
    flags = ["--robot", file, "--yes", "--out=recorded", "--set=env.max_episode_steps=3"]
    code, printed, errors = goalrl_command("deploy", seeing.folder, *flags, "--episodes=2")
    assert (code, "unknown without a tracker" in printed) == (0, True), errors
    flags = [
        "--offline",
        "--demos=recorded",
        "--set=learner.name=bc",
        "--updates=2",
        "--out=cloned",
    ]
    code, _, errors = goalrl_command("train", *flags, *TINY)
    assert code == 0, errors
    assert "front" in goalrl.load_policy("cloned").env_spec.observation_space.spaces
    code, _, errors = goalrl_command("train", file, "--init", seeing.folder)
    assert (code, "Name a tracker" in errors) == (2, True)


def test_a_run_goes_on_learning_on_a_robot_and_exports_without_it(
    picking, tmp_path, goalrl_command
):
    readings = start_readings(picking.policy, ODD_MOTORS)
    file = robot_file(
        tmp_path / "robot.toml", readings, motors=ODD_MOTORS, tracker="robots:resting_cube"
    )
    words = [
        "train",
        file,
        "--init",
        picking.folder,
        "--steps=8",
        "--set=env.max_episode_steps=4",
        *TINY,
    ]
    code, _, errors = goalrl_command(*words)
    assert (code, "ask = false" in errors, robots.OPENED[-1].events) == (2, True, [])
    file.write_text(f"ask = false\n{file.read_text()}")
    code, _, errors = goalrl_command(*words, "--out=tuned")
    assert code == 0, errors
    arm = robots.OPENED[-1]
    assert (arm.events, metric_rows(tmp_path / "tuned")[-1]["env_steps"]) == (
        ["connect", "disconnect"],
        8,
    )
    assert goalrl_command("export", "tuned", "--out=tuned.onnx")[0] == 0
    again = goalrl.load_config(EXAMPLES / "jaw_arm.xml", {"init.run": "tuned"})
    assert (again.env.robot_file, again.env.control_period) == (None, None)
    assert robots.OPENED[-1] is arm
    code, _, errors = goalrl_command("eval", "tuned")
    assert (code, "--trust-code" in errors) == (2, True)


def test_a_run_goes_on_learning_on_the_twin(picking, tmp_path):
    (file := tmp_path / "twin.toml").write_text("ask = false\n[twin]\ndelay = 1")
    config = goalrl.load_config(
        file,
        {
            "init.run": str(picking.folder),
            "train.steps": 60,
            "train.warmup_steps": 20,
            "eval.episodes": 1,
        },
    )
    assert config.exploration.random_actions == 0
    result = goalrl.train(config, tmp_path / "run")
    assert result.policy.env_spec.tasks.parts["cube"].noise == 0.005
    assert metric_rows(result.folder)[-1]["updates"] > 0
    with pytest.raises(goalrl.InputError, match="is a robot file"):
        goalrl.load_config(file)


@pytest.mark.parametrize(("motors", "units"), [(ODD_MOTORS, "degrees"), (NORMALIZED, "normalized")])
def test_calibration_finds_each_motors_joint_sign_and_offset(
    picking, tmp_path, terminal, monkeypatch, motors, units
):
    settings = picking.policy.env_config.scene_settings()
    true = ShadowScene(settings, read_robot_file({"motors": motors, "units": units})).motors
    poses = [
        pose.positions
        for pose in MotorCalibration(ShadowScene(settings, RobotSettings()), units).poses
    ]
    # The operator agrees twice, and at first forgets to turn the first joint.
    poses = iter([poses[0]] * 4 + poses[1:])

    def set_pose(prompt):
        robots.OPENED[-1].readings = dict(zip(true.keys, true.readings(next(poses)), strict=True))
        return "y"

    terminal(set_pose)
    monkeypatch.setattr(setup_aids, "_views", lambda *_: [Image.new("RGB", (8, 8))])
    file = robot_file(tmp_path / "robot.toml", dict.fromkeys(sorted(motors), 0.0), units=units)
    setup_aids.calibrate(picking.policy, file)
    found = tomllib.loads(file.read_text())["motors"]
    assert found == {name: pytest.approx(motor, abs=0.01) for name, motor in motors.items()}
    assert robots.OPENED[-1].sent == []
    with pytest.raises(goalrl.InputError, match=r"already has \[motors\]"):
        setup_aids.calibrate(picking.policy, file)


@pytest.mark.slow
def test_a_preview_outlines_the_arm_where_the_camera_sees_it(seeing, tmp_path):
    exact = ["--set=scene.vision.position_error=0", "--set=scene.vision.angle_error=0"]
    done = run(
        GOALRL, "deploy", seeing.folder, "--robot=sim", "--preview=view.png", *exact, cwd=tmp_path
    )
    assert (done.returncode, done.stdout.splitlines()[0][:5]) == (0, "pan: "), done.stderr
    with Image.open(tmp_path / "view.png") as picture:
        laid_over = np.array(picture)[:, 480:].astype(int)
    rows, columns = np.nonzero((laid_over == (255, 220, 0)).all(axis=2))
    inside = laid_over[int(rows.mean()), int(columns.mean())]
    assert inside[0] > inside[2] + 60, "the red cube lies within its outline"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["view.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat = 30\n[twin]", "Did you mean 'rate'"),
        ("rate = 2\n[twin]", "longer scene.control_period"),
        ("rate = 1000\n[twin]", "faster than the scene's physics"),
        ('[robot]\ntype = "x"\ntracker = "a:b"', r"tracker has to come above the line \[robot\]"),
        ('[robot]\nfactory = "robots:StiffArm"\n[motors.pan]\njoint = "pan"', "'readings'"),
        ('[twin]\n[robot]\ntype = "x"', "both"),
        ('[twin]\n[motors.pan]\njoint = "pan"\nsign = 2', "motors.pan.sign"),
        ("[twin]\n[motors.claw]\nclosed = 3", "closed and open"),
        ('tracker = "robots:nothing"\n[twin]', "no class or function 'nothing'"),
        ('[motors.pan]\njoint = "pan"', r"no table \[robot\]"),
    ],
)
def test_a_faulty_robot_file_is_refused_with_its_cause(picking, tmp_path, text, message):
    (file := tmp_path / "robot.toml").write_text(text)
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.deploy(picking.policy, file, yes=True, out=tmp_path / "demos")


def test_only_a_scenes_policy_is_deployed(tmp_path):
    policy = goalrl.train(small_config(), tmp_path).policy
    with pytest.raises(goalrl.InputError, match="the policy of a scene"):
        goalrl.deploy(policy, "sim", yes=True)
