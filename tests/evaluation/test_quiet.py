import json

import pytest

import goalrl
from helpers import GOALRL, run

CHATTY = """
import atexit, ctypes, gymnasium

printf = ctypes.CDLL(None).printf
printf(b"imported\\n")
atexit.register(printf, b"farewell\\n")

class Chatty(gymnasium.Wrapper):
    def step(self, action):
        printf(b"from C\\n")
        print("from Python")
        return self.env.step(action)
"""


@pytest.mark.parametrize("subprocesses", ["false", pytest.param("true", marks=pytest.mark.slow)])
def test_json_is_alone_on_stdout_whatever_the_simulator_prints(point_run, tmp_path, subprocesses):
    (tmp_path / "chatty.py").write_text(CHATTY)
    flags = '--set=env.wrappers=[{name="chatty:Chatty"}]', f"--set=env.subprocesses={subprocesses}"
    command = GOALRL, "eval", point_run.folder, "--json", "--floor", "--episodes=2", "--trust-code"
    done = run(*command, *flags, cwd=tmp_path)
    assert json.loads(done.stdout)["floor"]["episodes"] == 2
    assert all(words in done.stderr for words in ("imported", "from C", "from Python", "farewell"))


def test_the_floor_does_not_run_the_policy(point_run, monkeypatch):
    monkeypatch.setattr(point_run.policy.behavior, "act", None)
    report = goalrl.evaluate(point_run.policy, episodes=2, do_nothing=True, trust_code=True)
    assert report.episodes == 2
