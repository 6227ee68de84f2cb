from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import goalrl
from goalrl.core.data import NO_TASK, EpisodeResult, EpisodeScore, InfluenceEvidence
from goalrl.learners.continuous.ddpg import DDPG
from goalrl.training.diagnosis import Diagnosis
from goalrl.training.factories.trainer_factory import open_problem
from helpers import small_config, trained
from pushing import HAND, relay_on
from scene_models import ARM

PUCK = "pushing:Puck-v0"
SHORT = {"train.steps": 1600, "train.updates_per_step": 0.2, "eval.interval": 400}
FROZEN = {"learner.learning_rate": 1e-9}


def advice(caplog):
    return [line for line in caplog.messages if line.startswith("not learning")]


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        (PUCK, {"env.kwargs.reach": 0, "relay.enabled": False}, "never moves, so HER"),
        (PUCK, {"env.kwargs": {"reach": 0, "noise": 0.1}, "relay.enabled": False}, "never moves"),
        (PUCK, relay_on(HAND) | {"env.kwargs.away": 5}, "never brings the end effector to the"),
        (
            PUCK,
            {"env.kwargs.shown": [2, 3], "train.steps": 9200},
            "no end effector was found. To find one",
        ),
        ("toys:Point-v0", FROZEN | {"learner.name": "sac"}, "doing nothing gives about 0.0"),
    ],
)
def test_a_run_that_does_not_learn_says_why_once(target, settings, words, tmp_path, caplog):
    config = small_config(target, SHORT, settings)
    goalrl.train(config, tmp_path)
    goalrl.resume(tmp_path, steps=config.train.steps + 400, trust_code=True)
    (line,) = advice(caplog)
    assert words in line


@pytest.mark.parametrize(
    ("value", "words"), [(-10, "lower bound"), (0, "upper bound"), (-5, "--video")]
)
def test_values_at_their_bound_are_named(value, words, monkeypatch):
    trainer = trained(small_config("toys:Point-v0", SHORT, FROZEN))
    monkeypatch.setattr(
        DDPG, "q_values", lambda _, features, _actions: 0 * features[None, :, 0] + value
    )
    assert trainer.diagnose({"main": 0.0}, last=False) is None
    assert words in trainer.diagnose({"main": 0.0}, last=True)


def test_a_run_that_learns_says_nothing(tmp_path, caplog):
    result = goalrl.train(small_config("toys:Point-v0", {"train.steps": 1600}), tmp_path)
    assert result.report.success_rate >= 0.8
    assert not advice(caplog)


def diagnosed(env_steps, *, scene=None, crashed=False, unstable=False, moved=True, success=0.0):
    """The message after a hundred like episodes, of which two in three may go unstable."""
    config = goalrl.load_config(*(("toys:Point-v0", {}) if scene is None else (ARM, scene)))
    with closing(open_problem(config, None)) as problem:
        clock = SimpleNamespace(env_steps=env_steps, updates=env_steps)
        diagnosis = Diagnosis(config, problem.env_spec, clock)
    unmet = np.zeros(len(problem.env_spec.tasks))
    evidence = InfluenceEvidence(unmet, unmet, unmet, moved, NO_TASK, True, False, False, crashed)
    for episode in range(100):
        ended = EpisodeResult(0, EpisodeScore(-9, False, False), None, evidence)
        diagnosis.add(EpisodeResult(0, None, None) if unstable and episode % 3 else ended)
    assert diagnosis.is_due(last=True)
    return diagnosis.explain({problem.env_spec.tasks.names[0]: success}, None)


@pytest.mark.parametrize(
    ("steps", "signs", "words"),
    [
        (30_000, {}, "flat for so long"),
        (3_000, {"unstable": True}, "goes unstable in 6"),
        (6_000, {"scene": {}}, "flat for so long"),
        (3_000, {"scene": {}, "crashed": True}, "hits something hard in 100% of episodes"),
        (3_000, {"scene": {}, "moved": False}, "never moves, so the tool does not follow"),
        (3_000, {"scene": {"env.max_episode_steps": 2}}, "proof was in doubt"),
    ],
)
def test_more_steps_are_not_advised_where_they_will_not_help(steps, signs, words):
    message = diagnosed(steps, **signs)
    assert words in message
    assert "goalrl check-env" in message
    assert "--steps" not in message


@pytest.mark.parametrize(
    ("steps", "signs"), [(3_000, {}), (3_000, {"crashed": True}), (30_000, {"success": 0.08})]
)
def test_more_steps_are_advised_for_a_short_run_or_one_that_begins_to_learn(steps, signs):
    assert "try more --steps" in diagnosed(steps, **signs)
