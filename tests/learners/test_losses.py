"""Losses on one-layer networks, against arithmetic done without goalrl."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from goalrl.learners.base import Batch, Networks
from goalrl.learners.imitation import Imitated
from goalrl.learners.registry import LEARNERS
from goalrl.nn.optimizer import Optimizer
from goalrl.parallel.communicator import SingleProcess

ROWS, FEATURES, ACTIONS = 32, 3, 2
LOW, HIGH = -1.2, -0.2


def make(name, **settings):
    torch.manual_seed(0)
    kind = LEARNERS[name]
    networks = Networks(FEATURES, ACTIONS, torch.nn.Linear)
    learner = kind(kind.config_type(**settings), networks, SingleProcess(), torch.Generator())
    # Targets that differ from their sources show which of the two a loss reads.
    for parameter in learner.parameters():
        if not parameter.requires_grad:
            parameter += 0.5 * torch.randn_like(parameter)
    actions = torch.randint(ACTIONS, (ROWS,)) if kind.discrete else torch.rand(ROWS, ACTIONS)
    discounts = 0.9 * (torch.rand(ROWS) > 0.2)
    features, next_features = torch.randn(2, ROWS, FEATURES)
    return learner, Batch(
        features, actions, -torch.rand(ROWS), discounts, next_features, (LOW, HIGH)
    )


def linear(layer, *inputs):
    return np.hstack(inputs) @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


def values(critic, features, actions):
    return np.array([linear(member, features, actions)[:, 0] for member in critic.members])


def clipped_targets(batch, next_values, high=HIGH):
    targets = batch.rewards.numpy() + batch.discounts.numpy() * next_values
    assert ((targets < LOW) | (targets > HIGH)).any()
    return targets.clip(LOW, high)


def test_ddpg_losses():
    learner, batch = make("ddpg", action_l2=0.7)
    next_actions = np.tanh(linear(learner.target_actor.network.network, batch.next_features))
    next_values = values(learner.target_critic.network, batch.next_features, next_actions)
    errors = values(learner.critic, batch.features, batch.actions) - clipped_targets(
        batch, next_values
    )
    assert learner.critic_loss(batch).item() == pytest.approx(np.mean(errors**2), rel=1e-5)
    actions = np.tanh(linear(learner.actor.network, batch.features))
    expected = 0.7 * np.mean(actions**2) - values(learner.critic, batch.features, actions).mean()
    assert learner.actor_loss(batch).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("inverted", [False, True])
def test_inverted_gradients_scale_by_the_room_that_is_left(inverted):
    learner, batch = make("ddpg", action_l2=0, inverted_gradients=inverted)
    slopes = np.array([2.0, -3.0])
    learner.critic.members[0].weight.data[0, FEATURES:] = torch.tensor(slopes)
    actions = np.tanh(linear(learner.actor.network, batch.features))
    room = np.column_stack([1 - actions[:, 0], actions[:, 1] + 1]) / 2 if inverted else 1
    (gradient,) = torch.autograd.grad(learner.actor_loss(batch), learner.actor.network.bias)
    np.testing.assert_allclose(gradient, -(slopes * room * (1 - actions**2)).mean(0), rtol=1e-5)


def squashed_sample(learner, features):
    """The sample that the learner's generator will give next, and its log density."""
    mean, log_deviation = torch.tensor(linear(learner.actor.network, features)).double().chunk(2, 1)
    noise = torch.randn(mean.shape, generator=learner.generator.clone_state())
    actions = torch.tanh(mean + log_deviation.exp() * noise)
    distribution = TransformedDistribution(Normal(mean, log_deviation.exp()), TanhTransform())
    return actions.numpy(), distribution.log_prob(actions).sum(1).numpy()


@pytest.mark.parametrize("soft", [True, False])
def test_sac_critic_loss(soft):
    learner, batch = make("sac", discount=0.5, entropy_in_target=soft)
    actions, log_density = squashed_sample(learner, batch.next_features)
    next_values = values(learner.target_critic.network, batch.next_features, actions).min(0)
    # At most log 2 of entropy per dimension, on steps that weigh 0.5 + 0.25 + ... = 1.
    targets = clipped_targets(batch, next_values, HIGH + soft * 0.1 * ACTIONS * np.log(2))
    targets -= soft * 0.1 * batch.discounts.numpy() * log_density
    expected = np.mean((values(learner.critic, batch.features, batch.actions) - targets) ** 2)
    assert learner.critic_loss(batch, torch.tensor(0.1)).item() == pytest.approx(expected, rel=1e-4)


def test_sac_actor_and_temperature_losses():
    learner, batch = make("sac")
    actions, log_density = squashed_sample(learner, batch.features)
    expected = np.mean(0.3 * log_density - values(learner.critic, batch.features, actions).min(0))
    loss, entropy = learner.actor_loss(batch, torch.tensor(0.3))
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    (slope,) = torch.autograd.grad(learner.temperature_loss(entropy), learner.log_temperature)
    assert slope.item() == pytest.approx(ACTIONS - log_density.mean(), rel=1e-4)


@pytest.mark.parametrize(("learned", "expected"), [(True, 0.2 * np.exp(-0.01)), (False, 0.2)])
def test_the_temperature_falls_while_entropy_is_above_its_target(learned, expected):
    learner, batch = make("sac", temperature=0.2, learn_temperature=learned, learning_rate=0.01)
    learner.update(batch)
    assert learner.log_temperature.exp().item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("widening", [0, 0.8])
def test_dqn_chooses_with_the_online_network_and_values_with_the_target(widening):
    learner, batch = make("dqn", advantage_learning=widening)
    online, target, rows = learner.actor.network, learner.target_values.network, np.arange(ROWS)
    choices, next_values = (
        linear(online, batch.next_features).argmax(1),
        linear(target, batch.next_features),
    )
    assert (choices != next_values.argmax(1)).any()
    targets = clipped_targets(batch, next_values[rows, choices])
    present = linear(target, batch.features)
    targets -= widening * (present.max(1) - present[rows, batch.actions])
    expected = np.mean((linear(online, batch.features)[rows, batch.actions] - targets) ** 2)
    assert learner.critic_loss(batch).item() == pytest.approx(expected, rel=1e-5)


def test_dqn_explores_by_softmax():
    learner, batch = make("dqn", softmax_temperature=0.5)
    features = batch.features[:1].expand(20_000, -1)
    weights = np.exp(linear(learner.actor.network, batch.features)[0] / 0.5)
    share = learner.actor.sample(features, learner.generator).float().mean()
    assert share.item() == pytest.approx(weights[1] / weights.sum(), abs=0.015)


def imitated_rows(batch, filtered):
    marks = torch.arange(ROWS) % 2 == 0 if filtered else None
    return Imitated(batch.features, batch.actions, marks, torch.randn(ROWS))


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


@pytest.mark.parametrize("name", ["ddpg", "sac", "dqn"])
def test_the_imitation_weight_scales_its_part_of_the_actors_gradient(name, monkeypatch):
    gradients = []
    monkeypatch.setattr(
        Optimizer, "step", lambda self, loss: gradients.append(self.gradients(loss)[0])
    )

    def actor_gradient(weight):
        learner, batch = make(name, imitation_weight=weight)
        learner.update(batch._replace(imitated=imitated_rows(batch, filtered=False)))
        return gradients[-1]

    none, once, thrice = map(actor_gradient, (0, 1, 3))
    assert (once - none).abs().max() > 0.01
    torch.testing.assert_close(thrice - none, 3 * (once - none))
