import numpy as np
import pytest

from goalrl.core.data import NO_TASK, EpisodeResult, Evidence
from goalrl.curriculum.base import CurriculumConfig
from goalrl.curriculum.competence import CompetenceProgress
from goalrl.curriculum.influence import Influence, responses
from goalrl.curriculum.stones import SteppingStones
from helpers import make_trainer, small_config, trained

NONE = np.zeros(3, bool)


def result(task=0, met=NONE, sums=None, stone=NO_TASK, promptness=0.0):
    sums = np.zeros((3, 3, 2)) if sums is None else sums
    return EpisodeResult(
        task, None, None, Evidence(NONE, met, sums, promptness, stone, True, False, False)
    )


def test_the_belief_is_the_posterior_of_a_bayes_factor():
    influence = Influence(np.eye(3, dtype=bool), 1, discrete=False)
    changes, actions = (
        np.array([[1, 1, 0], [-1, 1, 0], [1, 0, 0], [-1, 0, 0]]),
        np.array([[1.0], [-1], [1], [-1]]),
    )
    influence.add(result(sums=responses(changes, actions)))
    # Four changes one deviation out, two at the mean, and none. The alternatives are ±0.3.
    factors = np.array([np.cosh(4 * 0.3) * np.exp(-4 * 0.045), np.exp(-2 * 0.045), 1])
    assert influence.belief == pytest.approx(0.2 * factors / (0.2 * factors + 0.8))


@pytest.mark.parametrize("discrete", [False, True])
def test_caused_changes_earn_belief_and_spontaneous_ones_lose_it(discrete):
    random, influence = np.random.default_rng(0), Influence(np.eye(3, dtype=bool), 4, discrete)
    for _ in range(40):
        actions = (
            np.eye(4)[random.integers(4, size=50)] if discrete else random.uniform(-1, 1, (50, 4))
        )
        caused = (actions[:, 2] > 0.5) & (random.random(50) < 0.1)
        spontaneous = (random.random(50) < 0.02) if discrete else random.choice([-1, 1], 50)
        changes = np.column_stack([caused, spontaneous, np.zeros(50)])
        influence.add(result(sums=responses(changes, actions)))
    assert influence.belief == pytest.approx([1, 0, 0.2], abs=0.01)


def test_success_beyond_chance_proves_influence_that_no_action_shows():
    influence = Influence(np.eye(3, dtype=bool), 2, discrete=False)
    for number in range(300):
        task = number % 3
        influence.add(result(task, np.array([task == 0, number % 2 == 0, False])))
    assert influence.belief == pytest.approx([1, 0.2, 0.2])


@pytest.mark.slow
def test_distractors_are_rejected_and_their_changes_teach_nothing():
    settings = {"env.kwargs.distractors": 2, "train.warmup_steps": 10**6, "train.steps": 60_000}
    trainer = trained(small_config("playroom", settings, {"curriculum.self_evaluation_share": 0}))
    metrics, store = trainer.take_metrics(), trainer.components.stores.replay.store
    assert min(metrics["belief/key1"], metrics["belief/key2"]) > 0.99
    assert metrics["belief/chest1"] == pytest.approx(0.2)
    assert metrics["belief/distractor1"] < 0.01
    assert metrics["probability/distractor1"] < 0.02
    late = store.end - 6000
    others = [
        (store.read("task", steps) != task)[steps > late].sum()
        for task in (0, 6)
        for steps in [store.useful_steps(task)]
    ]
    assert others[0] > others[1] == 0


def test_stones_are_believed_tasks_and_those_that_have_helped_count_more():
    curriculum = CompetenceProgress(CurriculumConfig(), "abcd")
    stones = SteppingStones(0.8, ~np.eye(4, dtype=bool), curriculum)
    assert not stones.probabilities(0).any()
    curriculum.belief[:], curriculum.competence[:] = [0.2, 1, 1, 0.1], [0, 1, 1, 1]
    assert stones.probabilities(0) == pytest.approx([0, 0.4, 0.4, 0])
    assert not stones.probabilities(1).any()
    for stone, promptness in [(1, 0.5), (2, 0.0)] * 2:
        stones.add(result(stone=stone, promptness=promptness))
    assert stones.probabilities(0) == pytest.approx([0, 0.72, 0.08, 0])
    random = np.random.default_rng(0)
    chosen = np.array([stones.choose(0, random) for _ in range(2000)])
    assert [np.mean(chosen == one) for one in (NO_TASK, 1, 2)] == pytest.approx(
        [0.2, 0.72, 0.08], abs=0.03
    )


@pytest.mark.slow
def test_stones_lead_to_doors_that_are_seldom_found_without():
    def doors_opened(share):
        trainer = make_trainer(small_config("playroom", {"curriculum.stone_share": share}))
        while trainer.time < 40_000:
            trainer.step()
        store = trainer.components.stores.replay.store
        doors = store.read("achieved", np.arange(store.end))[:, [1, 4]]
        return (np.diff(doors, axis=0) > 0).sum()

    assert doors_opened(0.8) > 3 * doors_opened(0)
