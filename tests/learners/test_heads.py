"""Losses with a head for each dimension, against the same sums over all joint actions."""

from itertools import product

import numpy as np
import pytest
import torch

from losses import ROWS, clipped_targets, imitated_rows, linear, make, outputs, projected, softmax

CHOICES = (2, 3)
JOINT = list(product(range(2), range(3)))


def joint(table):
    """From [rows, 5, ...] to [rows, 6, ...]."""
    return np.stack([(table[:, first] + table[:, 2 + second]) / 2 for first, second in JOINT], 1)


def taken(table, batch):
    return table[np.arange(ROWS), [JOINT.index(tuple(row)) for row in batch.actions.tolist()]]


def weighted_mean(losses, values, batch):
    """A row counts a fifth if both of its choices differ from the best."""
    both = (np.array(JOINT)[values.argmax(1)] != batch.actions.numpy()).all(1)
    assert 0 < both.mean() < 0.9
    return np.average(losses, weights=np.where(both, 0.2, 1))


def test_dqn_bootstraps_from_the_best_joint_action():
    learner, batch = make("dqn", CHOICES)
    online, target = learner.actor.network, learner.target_values.network
    best = joint(linear(online, batch.next_features)).argmax(1)
    assert learner.actor(batch.next_features).tolist() == [list(JOINT[one]) for one in best]
    targets = clipped_targets(batch, joint(linear(target, batch.next_features))[range(ROWS), best])
    present = joint(linear(online, batch.features))
    expected = weighted_mean((taken(present, batch) - targets) ** 2, present, batch)
    assert learner.critic_loss(batch).mean.item() == pytest.approx(expected, rel=1e-5)


def test_a_joint_actions_distribution_is_the_mixture_of_its_heads():
    learner, batch = make("dqn", CHOICES, atoms=4, support=(-2, 1), double=False)
    support = np.linspace(-2, 1, 4)
    present, ahead = (
        joint(softmax(linear(network, features).reshape(ROWS, 5, 4)))
        for network, features in (
            (learner.actor.network, batch.features),
            (learner.target_values.network, batch.next_features),
        )
    )
    targets = projected(batch, ahead[range(ROWS), (ahead @ support).argmax(1)], support)
    expected = weighted_mean(
        -(targets * np.log(taken(present, batch))).sum(1), present @ support, batch
    )
    assert learner.critic_loss(batch).mean.item() == pytest.approx(expected, rel=1e-5)


def test_discrete_sac_takes_expectations_over_the_joint_policy():
    learner, batch = make("discrete-sac", CHOICES, critics=1, temperature=0.3)
    logits = linear(learner.actor.network, batch.features)
    first, second = softmax(logits[:, :2]), softmax(logits[:, 2:])
    chances = (first[:, :, None] * second[:, None]).reshape(ROWS, 6)
    entropy = -(chances * np.log(chances)).sum(1).mean() / 2
    value = (chances * joint(outputs(learner.critic, batch.features)[0])).sum(1).mean()
    loss, found = learner.actor_loss(batch)
    assert (loss.item(), found.item()) == pytest.approx((-value - 0.3 * entropy, entropy), rel=1e-4)
    cloning = learner.imitation_loss(imitated_rows(batch, False)).item()
    assert cloning == pytest.approx(-np.log(taken(chances, batch)).mean() / 2, rel=1e-5)
    drawn = learner.actor.sample(batch.features[:1].repeat(6000, 1), torch.Generator())
    shares = np.bincount(3 * drawn[:, 0] + drawn[:, 1]) / 6000
    np.testing.assert_allclose(shares, chances[0], atol=0.02)


def test_the_margin_grows_with_the_dimensions_that_differ():
    learner, batch = make("dqn", CHOICES, imitation_margin=0.3)
    table = joint(linear(learner.actor.network, batch.features))
    differing = (np.array(JOINT) != batch.actions.numpy()[:, None]).mean(2)
    expected = ((table + 0.3 * differing).max(1) - taken(table, batch)).mean()
    found = learner.imitation_loss(imitated_rows(batch, False)).item()
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_table_moves_the_joint_value_by_its_step_size():
    learner, batch = make("tabular", CHOICES, step_size=0.25)
    learner.update(batch)
    found = taken(joint(learner.actor.network(batch.features).numpy()), batch)
    np.testing.assert_allclose(found, 0.25 * clipped_targets(batch, 0), rtol=1e-5)
