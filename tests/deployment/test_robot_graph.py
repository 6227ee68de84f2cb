import json

import numpy as np
import onnxruntime
import pytest
import tomli_w

import goalrl
from goalrl_envs.scene.hardware import graph_controller
from helpers import small_config
from robots import EXACT_TWIN, ODD_MOTORS, FaultyTwin
from scene_models import EXAMPLES

pytestmark = pytest.mark.xdist_group("deployment")
BRIEF = {"train.steps": 120, "eval.episodes": 0, "env.max_episode_steps": 15}


def test_a_driver_with_onnxruntime_alone_sends_what_deploy_sends(picking, tmp_path):
    table = {"motors": ODD_MOTORS, "twin": EXACT_TWIN}
    (file := tmp_path / "robot.toml").write_text(tomli_w.dumps(table))
    goalrl.export(picking.policy, tmp_path / "pick.onnx", robot=file)
    session = onnxruntime.InferenceSession(tmp_path / "pick.robot.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["goalrl"])
    assert about["motors"] == list(ODD_MOTORS)
    twin, given = FaultyTwin(picking.policy, table), []

    def tracker(observation):
        pose = twin.track(observation)["cube"]
        readings = [observation[f"{name}.pos"] for name in about["motors"]]
        inputs = {"readings": readings, "cube.position": pose[:3], "cube.quaternion": pose[3:]}
        given.append((len(twin.sent), inputs))
        return {"cube": pose}

    goal = picking.policy.env_config.scene.of("goal_high", "cube")
    goalrl.deploy(
        picking.policy,
        twin,
        settings=table,
        tracker=tracker,
        goal=goal,
        yes=True,
        out=tmp_path / "d",
    )
    state = np.zeros(next(entry.shape for entry in session.get_inputs() if entry.name == "state"))
    for sent, inputs in given[1:-1]:
        inputs |= {"state": state, "desired_goal": goal}
        commands, state = session.run(None, {name: np.float32(at) for name, at in inputs.items()})
        np.testing.assert_allclose(commands, twin.sent[sent : sent + len(commands)], atol=0.5)
    assert np.ptp(twin.sent[given[1][0] :], axis=0).max() > 5
    inputs["cube.position"] = [np.inf, 0, 0]
    commands, _ = session.run(None, {name: np.float32(at) for name, at in inputs.items()})
    assert np.isnan(commands).all()


def test_a_camera_policys_graph_takes_an_image_and_no_object(seeing, tmp_path):
    goalrl.export(seeing.policy, tmp_path / "see.onnx")
    inputs = onnxruntime.InferenceSession(tmp_path / "see.robot.onnx").get_inputs()
    assert {entry.name for entry in inputs} == {"readings", "state", "front", "desired_goal"}


def test_a_graph_that_differs_from_the_controller_is_not_written(picking, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_controller, "POSTURE_GAIN", 0)
    monkeypatch.setattr(graph_controller, "YAW_RANGE", 0.01)
    with pytest.raises(goalrl.TrainingError, match="differ from the controller's"):
        goalrl.export(picking.policy, tmp_path / "pick.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "scene"),
    [
        ("arm.xml", {"task": "push"}),
        ("arm.xml", {"task": "reach", "control": "joints"}),
        ("arm.xml", {"task": "reach", "orientation": True}),
        ("arm.xml", {"task": "open", "move": "door"}),
        ("arm.xml", {"task": ["reach", "pick", "stack"]}),
        ("planar_arm.xml", {"move": "puck"}),
    ],
    ids=str,
)
def test_each_kind_of_scene_has_a_whole_graph_and_runs_on_its_twin(tmp_path, model, scene):
    config = small_config(EXAMPLES / model, BRIEF, {"scene": scene})
    policy = goalrl.train(config, tmp_path / "run").policy
    # Export checks the graph against the controller, and with a robot it may not skip it.
    goalrl.export(policy, tmp_path / "policy.onnx", robot="sim")
    assert (tmp_path / "policy.robot.onnx").exists()
    assert goalrl.deploy(policy, "sim", episodes=3, yes=True, out=tmp_path / "d").commands > 30


@pytest.mark.slow
def test_a_scene_without_a_whole_graph_says_why_and_exports_the_rest(tmp_path, caplog):
    config = small_config(EXAMPLES / "rover.xml", BRIEF, {"scene.move": "base"})
    policy = goalrl.train(config, tmp_path / "run").policy
    (stale := tmp_path / "rover.robot.onnx").write_text("")
    goalrl.export(policy, tmp_path / "rover.onnx")
    assert "a robot is sent positions" in caplog.text
    assert (stale.exists(), (tmp_path / "rover.controller.json").exists()) == (False, True)
