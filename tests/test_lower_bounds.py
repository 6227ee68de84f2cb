"""The product runs with every dependency at the lowest version that it allows."""

import re
import subprocess
import sys
import tomllib

import pytest

from helpers import ROOT

# dm-control needs a newer MuJoCo than the lowest, and its bound is the version that is pinned.
EXTRAS = ("mpich", "plot", "video", "export", "lerobot", "panda")


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = [one for extra in EXTRAS for one in project["optional-dependencies"][extra]]
    bounds = [re.match(r"(.+)>=([\d.]+)", one) for one in project["dependencies"] + ranges]
    return [f"{name}=={version}" for name, version in (bound.groups() for bound in bounds)]


@pytest.mark.slow
def test_the_demo_and_an_export_run_at_the_lower_bounds(tmp_path):
    def call(program, *words):
        done = subprocess.run([program, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call(sys.executable, "-m", "venv", "lowest")
    pip, goalrl = (tmp_path / "lowest" / "bin" / name for name in ("pip", "goalrl"))
    call(pip, "install", "--no-compile", ROOT, *lowest())
    trained = call(goalrl, "train", "fetch-reach", "--out=run")
    assert float(re.search(r"success rate ([\d.]+)", trained)[1]) >= 0.9
    assert "saved" in call(goalrl, "export", "run", "--out=policy.onnx")
    assert "saved" in call(goalrl, "plot", "run", "--out=run.png")
    call(
        goalrl, "demos", "record", "FetchReach-v4", "--expert=run", "--episodes=2", "--out=./shown"
    )
    brief = ["--steps=200", "--set=eval.episodes=1", "--set=demos.cloning_updates=5"]
    call(goalrl, "train", "FetchReach-v4", "--demos=./shown", "--workers=2", *brief)
    call(goalrl, "check-env", "PandaReach-v3", "--steps=20")
