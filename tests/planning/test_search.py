"""The search, in models that are known."""

import itertools

import numpy as np
import pytest

from goalrl.learners.muzero.search import Nodes, Noise, Settings, halving_schedules, search
from goalrl.learners.muzero.tree import CompiledTree, Tree

RULES = pytest.mark.parametrize("selection", ["gumbel", "puct"])
DEPTH, DISCOUNT = 3, 0.9


class Game:
    """Three moves of two choices. Node n has the children 2n + 1 and 2n + 2.

    The first choice pays at once, and the second more, but only after two more right ones.
    """

    rewards = np.zeros(64, np.float32)
    rewards[[1, 4, 12]] = 1, 0.5, 4

    def nodes(self, states):
        zeros, goes_on = np.zeros(len(states), np.float32), states < 2**DEPTH - 1
        logits = np.zeros((len(states), 2), np.float32)
        return Nodes(states, logits, zeros, self.rewards[states], DISCOUNT * goes_on)

    def __call__(self, states, actions):
        return self.nodes(np.where(states < 2**DEPTH - 1, 2 * states + 1 + actions, 63))

    def best(self, state, depth):
        """By trying every way."""

        def total(moves):
            path = list(itertools.accumulate(moves, lambda n, a: 2 * n + 1 + a, initial=state))
            return self.rewards[path[1:]] @ DISCOUNT ** np.arange(depth)

        moves = max(itertools.product((0, 1), repeat=depth), key=total)
        return moves[0], total(moves)


class Jungle:
    """A model of arbitrary numbers."""

    def __init__(self, seed, actions):
        random = np.random.default_rng(seed)
        self.following = random.integers(50, size=(50, actions))
        self.logits = 2 * random.normal(size=(50, actions)).astype(np.float32)
        self.columns = random.uniform((-9, -1, 0), (9, 1, 1), (50, 3)).astype(np.float32)
        self.allowed = random.random((12, actions)) < 0.5
        self.allowed[np.arange(12), random.integers(actions, size=12)] = True
        self.noise = Noise.draw(random, self.allowed.shape, 1)

    def nodes(self, states):
        return Nodes(states, self.logits[states], *self.columns[states].T)

    def __call__(self, states, actions):
        return self.nodes(self.following[states, actions])

    def search(self, settings, rows=slice(None), kind=None):
        noise = Noise._make(one[rows] for one in self.noise)
        roots = self.nodes(np.arange(12)[rows])
        return search(roots, self, settings, self.allowed[rows], noise, kind)


@RULES
def test_the_true_model_gives_the_best_action_and_its_value(selection):
    game, states = Game(), np.array([0, 1, 2, 5])
    found = search(game.nodes(states), game, Settings(2000, selection))
    actions, values = zip(*map(game.best, states, (3, 2, 2, 1)), strict=True)
    assert (actions[0], values[0]) == (1, pytest.approx(4 * DISCOUNT**2))
    assert found.actions.tolist() == found.policies.argmax(axis=1).tolist() == list(actions)
    assert found.values == pytest.approx(values, rel=0.12)


def test_too_few_simulations_take_the_early_reward():
    game = Game()
    assert search(game.nodes(np.array([0])), game, Settings(2)).actions == [0]


@RULES
@pytest.mark.parametrize("seed", range(3))
def test_a_batch_gives_what_its_rows_do_one_by_one(selection, seed):
    jungle, settings = Jungle(seed, 5), Settings(20, selection, 4)
    alone = [jungle.search(settings, slice(row, row + 1)) for row in range(12)]
    for together, rows in zip(jungle.search(settings), zip(*alone, strict=True), strict=True):
        np.testing.assert_array_equal(together, np.concatenate(rows))


@RULES
@pytest.mark.parametrize(("actions", "simulations"), [(1, 3), (2, 40), (7, 1), (20, 17)])
def test_the_compiled_tree_is_the_plain_one(selection, actions, simulations):
    jungle, settings = Jungle(actions, actions), Settings(simulations, selection)
    plain, compiled = (jungle.search(settings, kind=kind) for kind in (Tree, CompiledTree))
    for one, other in zip(plain, compiled, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@RULES
@pytest.mark.parametrize("simulations", [0, 1, 16])
def test_only_allowed_actions_are_taken_or_taught(selection, simulations):
    jungle = Jungle(0, 6)
    jungle.logits[:12] += 500 * ~jungle.allowed
    found = jungle.search(Settings(simulations, selection))
    assert jungle.allowed[np.arange(12), found.actions].all()
    assert not found.policies[~jungle.allowed].any()
    assert found.policies.sum(axis=1) == pytest.approx(1)


def test_the_improved_policy_is_the_papers():
    """Two simulations try two of three actions, whose values are 1 + 0.5 * 2 and 0 + 0.5 * -2."""
    logits = np.log(np.float32([[0.5, 0.3, 0.2]]))

    def dynamics(states, actions):
        first = np.float32(actions == 0)
        return Nodes(states, logits, 4 * first - 2, first, np.float32([0.5]))

    zero = np.zeros(1, np.float32)
    found = search(Nodes(zero, logits, zero, zero, zero), dynamics, Settings(2))
    values = np.array([2, -1, (0 + 2 * (0.5 * 2 + 0.3 * -1) / 0.8) / 3])
    weights = [0.5, 0.3, 0.2] * np.exp((50 + 1) * 0.1 * (values + 1) / 3)
    assert found.policies[0] == pytest.approx(weights / weights.sum(), rel=1e-4)
    assert found.values[0] == pytest.approx(weights @ values / weights.sum(), rel=1e-4)


def test_halving_shares_the_simulations_among_its_rounds():
    one, two, _, four = halving_schedules(16, 4).tolist()
    assert (one, two) == (list(range(16)), [visits // 2 for visits in range(16)])
    assert four == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


@RULES
def test_a_lower_temperature_keeps_nearer_to_the_best(selection):
    def share_of_the_likelier(temperature):
        zeros, logits = np.zeros(2000, np.float32), np.tile(np.float32([1, 0]), (2000, 1))
        nodes = Nodes(zeros, logits, zeros, zeros, zeros)
        noise = Noise.draw(np.random.default_rng(0), logits.shape, temperature)
        found = search(nodes, lambda *_: nodes, Settings(16, selection), noise=noise)
        return (found.actions == 0).mean()

    assert 0.6 < share_of_the_likelier(1) < 0.8 < share_of_the_likelier(0.1)
