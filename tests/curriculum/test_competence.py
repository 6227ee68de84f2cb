import numpy as np
import pytest

from goalrl.curriculum.base import CurriculumConfig
from goalrl.curriculum.competence import CompetenceProgress
from helpers import make_trainer, small_config, trained
from toys import Sliders

ALL = np.ones(3, bool)


def after(*histories, **settings):
    curriculum = CompetenceProgress(
        CurriculumConfig(window=10, **settings), "abcdefgh"[: len(histories)]
    )
    for task, history in enumerate(histories):
        for result in history:
            curriculum.record(task, result == "1")
    return curriculum


def test_windows_shrink_to_half_the_history_and_old_results_expire():
    curriculum = after("1", "10011", "1" * 50 + "0" * 10 + "1110000000")
    assert curriculum.competence == pytest.approx([1, 1, 0.3])
    assert curriculum.progress == pytest.approx([0, 1, 0.3])


def test_gains_count_in_full_and_drops_beyond_a_tenth():
    # Progress is +0.2, -0.7 and -0.1, so interest is 0.2, 0.6 and 0.
    curriculum = after("0" * 18 + "11", "1" * 13 + "0" * 7, "1" * 19 + "0")
    assert curriculum.probabilities(ALL) == pytest.approx(0.4 / 3 + np.array([0.15, 0.45, 0]))
    assert curriculum.probabilities(np.array([True, False, True])) == pytest.approx([0.8, 0, 0.2])


def test_significance_tells_luck_from_progress():
    histories = "0" * 19 + "1", "0" * 12 + "1" * 8, "1" * 20
    assert after(*histories).weights() == pytest.approx([0.1, 0.8, 0])
    # The standard errors are sqrt(2 * 0.05 * 0.95 / 10) and sqrt(2 * 0.4 * 0.6 / 10).
    assert after(*histories, significance=2).weights() == pytest.approx([0, 0.36182, 0], abs=1e-5)


def test_choice_is_uniform_without_interest_and_in_the_control():
    assert after("1" * 19 + "0", "00", "").probabilities(ALL) == pytest.approx([1 / 3] * 3)
    assert after("01", "00", "", uniform_share=1).probabilities(ALL) == pytest.approx([1 / 3] * 3)


@pytest.mark.slow
def test_a_task_whose_dynamics_change_gets_attention_and_recovers(monkeypatch):
    settings = {
        "curriculum.self_evaluation_share": 0.3,
        "curriculum.window": 10,
        "replay.capacity": 2000,
        "train.updates_per_step": 0.25,
    }
    trainer = make_trainer(small_config("toys:Sliders-v0", settings))
    curriculum = trainer.components.curriculum

    def watch(rounds):
        """Competence and probability of slider a after each round."""
        history = []
        for _ in range(rounds):
            trainer.step()
            history.append((curriculum.competence[0], curriculum.probabilities(ALL)[0]))
        return np.transpose(history)

    competence, probability = watch(700)
    assert competence[-1] == 1
    assert probability[-1] <= 1 / 3 + 1e-9
    monkeypatch.setattr(Sliders, "swapped", True)
    competence, probability = watch(1300)
    assert competence.min() <= 0.3
    assert probability[: competence.argmin() + 1].max() > 0.6
    assert competence[-1] >= 0.9


def test_without_a_success_key_competence_comes_from_the_reward():
    settings = {
        "env.kwargs.success_key": "",
        "parts.x": {"goal": [0]},
        "tasks": {"own": {}, "other": {"parts": ["x"]}},
        "curriculum": {"self_evaluation_share": 0.5, "window": 5},
        "train.steps": 1600,
    }
    assert trained(small_config("toys:Point-v0", settings)).take_metrics()["competence/own"] > 0.5
