"""The terms that learners share, against arithmetic done without goalrl."""

import numpy as np
import pytest
import torch

from goalrl.nn.optimizer import Optimizer
from losses import (
    ACTIONS,
    ROWS,
    imitated_rows,
    linear,
    make,
    outputs,
    softmax,
    values,
)


def filtered_mean(losses, better, imitated):
    if imitated.filtered is None:
        return losses.mean()
    assert 0 < better[::2].sum() < ROWS / 2
    return (losses[::2][better[::2]].sum() + losses[1::2].sum()) / ROWS


@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize("name", ["ddpg", "sac"])
def test_the_cloning_loss_and_its_q_filter(name, filtered):
    learner, batch = make(name)
    batch = batch._replace(actions=2 * batch.actions - 1)
    imitated = imitated_rows(batch, filtered)
    own = np.tanh(linear(learner.actor.network, batch.features)[:, :ACTIONS])
    shown, chosen = (
        values(learner.critic, batch.features, actions).min(axis=0)
        for actions in (batch.actions, own)
    )
    losses = np.square(own - batch.actions.numpy()).sum(axis=1)
    expected = filtered_mean(losses, shown > chosen, imitated)
    assert learner.imitation_loss(imitated).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("filtered", [False, True])
def test_the_margin_loss_and_its_advantage_filter(filtered):
    learner, batch = make("dqn", imitation_margin=0.3)
    imitated, table = imitated_rows(batch, filtered), linear(learner.actor.network, batch.features)
    losses = np.array(
        [
            max(0, row[1 - shown] + 0.3 - row[shown])
            for row, shown in zip(table, batch.actions, strict=True)
        ]
    )
    expected = filtered_mean(losses, imitated.returns.numpy() > table.max(axis=1), imitated)
    assert learner.imitation_loss(imitated).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["ddpg", "sac", "mpo", "dqn", "discrete-sac"])
def test_the_imitation_weight_scales_its_part_of_the_actors_gradient(name, monkeypatch):
    gradients = []
    monkeypatch.setattr(
        Optimizer, "step", lambda self, loss: gradients.append(self.gradients(loss)[0])
    )

    def actor_gradient(weight):
        learner, batch = make(name, imitation_weight=weight)
        learner.update(batch._replace(imitated=imitated_rows(batch, filtered=False)))
        return gradients[-2 if name == "mpo" else -1]

    none, once, thrice = map(actor_gradient, (0, 1, 3))
    assert (once - none).abs().max() > 0.01
    torch.testing.assert_close(thrice - none, 3 * (once - none))


@pytest.mark.parametrize("filtered", [False, True])
def test_a_softmax_actor_imitates_by_cross_entropy(filtered):
    learner, batch = make("discrete-sac")
    imitated = imitated_rows(batch, filtered)
    losses = -np.log(softmax(linear(learner.actor.network, batch.features)))
    better = imitated.returns.numpy() > outputs(learner.critic, batch.features).min(0).max(1)
    expected = filtered_mean(losses[range(ROWS), batch.actions], better, imitated)
    assert learner.imitation_loss(imitated).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "mpo", "dqn", "discrete-sac", "tamer"])
def test_importance_weights_scale_each_rows_squared_error(name):
    learner, batch = make(name)
    weights = torch.linspace(0, 2, ROWS)
    figures = learner.update(batch._replace(weights=weights))
    expected = (figures["errors"].square() * weights).mean()
    assert figures["critic_loss"].item() == pytest.approx(expected.item(), rel=1e-5)
