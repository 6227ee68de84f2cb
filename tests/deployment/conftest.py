import os
import pty
import sys

import pytest

import goalrl
from goalrl.environments.robots.operator import TerminalOperator
from helpers import small_config
from scene_models import EXAMPLES

BRIEF = {"env.max_episode_steps": 15, "eval.episodes": 1, "train.steps": 300}


@pytest.fixture(scope="session")
def picking(tmp_path_factory):
    """A hardly trained run, whose policy moves the arm about."""
    config = small_config(EXAMPLES / "jaw_arm.xml", BRIEF, {"scene.task": "pick"})
    return goalrl.train(config, tmp_path_factory.mktemp("picking"))


@pytest.fixture(scope="session")
def seeing(picking, tmp_path_factory):
    small = {"train.steps": 40, "eval.episodes": 1, "scene.vision.size": 32}
    return goalrl.distill(picking.folder, tmp_path_factory.mktemp("seeing"), small)


@pytest.fixture
def terminal(monkeypatch):
    """Gives a function that takes another, which answers each prompt on a pseudo-terminal."""
    keyboard, device = pty.openpty()
    answer = TerminalOperator.answer

    def attend(reply):
        class Typist:
            def write(self, text):
                if text.endswith(("[y/N]", "Enter.")):
                    os.write(keyboard, f"{reply(text)}\n".encode())

            def flush(self):
                pass

        def answer_when_asked(operator, prompt):
            with monkeypatch.context() as patch:
                patch.setattr(sys, "stderr", Typist())
                return answer(operator, prompt)

        monkeypatch.setattr(TerminalOperator, "answer", answer_when_asked)
        return keyboard

    with os.fdopen(device) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield attend
    os.close(keyboard)
