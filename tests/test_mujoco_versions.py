"""The oldest and the newest MuJoCo that goalrl allows, each installed into a folder of its own."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from goalrl_envs.scene.environment import Scene
from goalrl_envs.scene.runtime.contact_forces import ContactForces
from helpers import ROOT, TESTS

ENDS = {"3.3.0": ["mujoco==3.3.0"], "4.2.0": ["mujoco==4.2.0", "mujoco-core==4.2.0"]}
ARM = ROOT / "examples" / "arm.xml"


@pytest.fixture(scope="module", params=ENDS)
def python(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mujoco")
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([sys.executable, *install, *ENDS[request.param]], check=True)
    variables = os.environ | {"PYTHONPATH": str(folder)}

    def call(*words):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert call("-c", "import mujoco; print(mujoco.__version__)").strip() == request.param
    return call


def success(python, run, *flags):
    return json.loads(python("-m", "goalrl", "eval", run, "--json", *flags))["success_rate"]


@pytest.mark.slow
@pytest.mark.xdist_group("mujoco versions")
class TestBothEnds:
    def test_the_demo_learns(self, python):
        python("-m", "goalrl", "train", "fetch-reach", "--out=demo")
        assert success(python, "demo", "--episodes=20") >= 0.9

    def test_a_scene_picks_by_its_script_and_learns_to_reach(self, python):
        record = [
            "demos",
            "record",
            ARM,
            "--set=scene.task=pick",
            "--expert=scripted",
            "--episodes=10",
        ]
        python("-m", "goalrl", *record, "--out=picks")
        shown = json.loads(python("-m", "goalrl", "demos", "show", "picks", "--json"))
        assert shown["success_rate"] >= 0.9
        python("-m", "goalrl", "train", ARM, "--set=scene.task=reach", "--steps=3k", "--out=arm")
        assert success(python, "arm", "--episodes=20") >= 0.9

    @pytest.mark.parametrize("name", ["runs-7/ddpg-scene", "runs-3/td3-relay"])
    def test_a_stored_run_opens(self, python, name):
        stored = TESTS / "fixtures" / name
        report = json.loads(python("-m", "goalrl", "eval", stored, "--json", "--episodes=2"))
        assert report["episodes"] == 2


def test_the_stand_in_for_contact_sensors_reads_what_they_do():
    scene = Scene(file=ARM, task="pick")
    observation, script = scene.reset(seed=0)[0], scene.scripted_expert()
    forces, largest = ContactForces(scene.model), 0
    for _ in range(20):
        observation = scene.step(script.act(observation))[0]
        sensed = scene.data.sensordata.copy()
        forces.measure(scene.data)
        np.testing.assert_allclose(np.abs(scene.data.sensordata), np.abs(sensed), atol=1e-6)
        largest = max(largest, np.abs(sensed[3:]).max())
    assert largest > 0.05
