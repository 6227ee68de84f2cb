import pytest

import goalrl
from goalrl.learners.continuous.ddpg import DDPG
from helpers import small_config, trained
from pushing import HAND, relay_on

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
