"""Losses on one-layer networks, against arithmetic done without goalrl."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from losses import (
    ACTIONS,
    FEATURES,
    HIGH,
    LOW,
    OBSERVED,
    ROWS,
    clipped_targets,
    linear,
    make,
    next_noise,
    outputs,
    projected,
    softmax,
    values,
)


def test_ddpg_losses():
    learner, batch = make("ddpg", action_l2=0.7)
    next_actions = np.tanh(linear(learner.target_actor.network.network, batch.next_features))
    next_values = values(learner.target_critic.network, batch.next_features, next_actions)
    errors = values(learner.critic, batch.features, batch.actions) - clipped_targets(
        batch, next_values
    )
    assert learner.critic_loss(batch).mean.item() == pytest.approx(np.mean(errors**2), rel=1e-5)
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
    assert learner.critic_loss(batch).mean.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("critics", "combine"), [(2, np.min), (5, np.mean)])
def test_sac_actor_and_temperature_losses(critics, combine):
    learner, batch = make("sac", temperature=0.3, critics=critics)
    actions, log_density = squashed_sample(learner, batch.features)
    expected = np.mean(
        0.3 * log_density - combine(values(learner.critic, batch.features, actions), 0)
    )
    loss, entropy, _ = learner.actor_terms(batch).values()
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    (slope,) = torch.autograd.grad(learner.temperature_loss(entropy), learner.log_temperature)
    assert slope.item() == pytest.approx(ACTIONS - log_density.mean(), rel=1e-4)


@pytest.mark.parametrize(("learned", "expected"), [(True, 0.2 * np.exp(-0.01)), (False, 0.2)])
def test_the_temperature_falls_while_entropy_is_above_its_target(learned, expected):
    learner, batch = make("sac", temperature=0.2, learn_temperature=learned, learning_rate=0.01)
    learner.update(batch)
    assert learner.log_temperature.exp().item() == pytest.approx(expected, rel=1e-5)


def test_td3_smooths_its_target_action_and_follows_the_first_critic():
    learner, batch = make("td3", target_noise=0.4, action_l2=0)
    actions = np.tanh(linear(learner.target_actor.network.network, batch.next_features))
    actions = (actions + (0.4 * next_noise(learner, ROWS, ACTIONS)).clip(-1, 1)).clip(-1, 1)
    ahead = values(learner.target_critic.network, batch.next_features, actions).min(0)
    errors = values(learner.critic, batch.features, batch.actions) - clipped_targets(batch, ahead)
    np.testing.assert_allclose(learner.critic_loss(batch).errors.detach(), errors, atol=1e-5)
    own = np.tanh(linear(learner.actor.network, batch.features))
    expected = -values(learner.critic, batch.features, own)[0].mean()
    assert learner.actor_loss(batch).item() == pytest.approx(expected, rel=1e-5)


def test_td3_moves_its_actor_on_every_second_update():
    learner, batch = make("td3")
    assert ["actor_loss" in learner.update(batch) for _ in range(4)] == [False, True] * 2
    assert (learner.critic_optimizer.count, learner.actor_optimizer.count) == (4, 2)


def test_an_ensembles_target_is_the_lowest_of_a_fresh_pair():
    learner, batch = make("ddpg", critics=4)
    every = values(learner.target_critic.network, batch.features, batch.actions)
    pairs = {(one, other): every[[one, other]].min(0) for one in range(4) for other in range(one)}
    seen = set()
    for _ in range(60):
        lowest = learner.target_predictions(batch.features, batch.actions)[:, 0]
        matching = {pair for pair, low in pairs.items() if np.allclose(lowest, low, atol=1e-5)}
        assert matching
        seen |= matching
    assert seen == set(pairs)


@pytest.mark.parametrize(("support", "critics"), [(None, 1), ((-3, 1), 2)])
def test_d4pg_projects_its_target_and_follows_the_mean(support, critics):
    learner, batch = make("d4pg", atoms=7, support=support, critics=critics, action_l2=0)
    atoms = np.linspace(*support or (LOW, HIGH), 7)
    actions = np.tanh(linear(learner.target_actor.network.network, batch.next_features))
    ahead = softmax(outputs(learner.target_critic.network, batch.next_features, actions))
    targets = projected(batch, ahead[(ahead @ atoms).argmin(0), range(ROWS)], atoms)
    chances = softmax(outputs(learner.critic, batch.features, batch.actions))
    loss = learner.critic_loss(batch)
    assert loss.mean.item() == pytest.approx(-(targets * np.log(chances)).sum(2).mean(), rel=1e-5)
    divergences = (targets * np.log(targets.clip(1e-30) / chances)).sum(2)
    np.testing.assert_allclose(loss.errors, divergences, atol=1e-5)
    own = np.tanh(linear(learner.actor.network, batch.features))
    expected = -(softmax(outputs(learner.critic, batch.features, own))[0] @ atoms).mean()
    assert learner.actor_loss(batch).item() == pytest.approx(expected, rel=1e-5)


def test_sacs_value_network_stands_between_its_critics_and_their_targets():
    learner, batch = make("sac", value_network=True, discount=0.5)
    ahead = linear(learner.target_state_value.network, batch.next_features)[:, 0]
    targets = clipped_targets(batch, ahead, HIGH + 0.1 * ACTIONS * np.log(2))
    np.testing.assert_allclose(learner.critic_targets(batch).detach(), targets, atol=1e-5)
    actions, log_density = squashed_sample(learner, batch.features)
    soft = values(learner.critic, batch.features, actions).min(0) - 0.1 * log_density
    expected = np.mean((linear(learner.state_value, batch.features)[:, 0] - soft) ** 2)
    assert learner.actor_terms(batch)["value_loss"].item() == pytest.approx(expected, rel=1e-4)


def test_the_decomposed_critic_mixes_one_value_for_each_group():
    learner, batch = make("ddpg", critic="decomposed", critic_groups=[[1], [0]])
    (critic,), features = learner.critic.members, batch.features
    first, second = (
        linear(part, features[:, [index]], features[:, OBSERVED:], batch.actions)
        for part, index in zip(critic.parts, [1, 0], strict=True)
    )
    found = learner.q_values(features, batch.actions)[0]
    np.testing.assert_allclose(found, linear(critic.mixer, first, second)[:, 0], atol=1e-5)


def test_the_metric_residual_critic_is_the_best_return_less_two_distances():
    learner, batch = make("ddpg", critic="metric-residual")
    (critic,) = learner.critic.members
    here = linear(critic.here, batch.features[:, :OBSERVED], batch.actions)
    gaps = here - linear(critic.there, batch.features)
    expected = HIGH - (gaps[:, :16] ** 2).mean(1) - gaps[:, 16:].max(1).clip(0)
    learner.critic_loss(batch)
    np.testing.assert_allclose(
        learner.q_values(batch.features, batch.actions)[0], expected, atol=1e-5
    )


def gaussian(layer, features):
    mean, log_deviation = torch.tensor(linear(layer, features)).double().chunk(2, 1)
    return Normal(mean, log_deviation.clamp_max(2).exp())


def test_mpos_target_actor_loss_and_dual_gradients():
    learner, batch = make("mpo", action_samples=6, mean_bound=0.3, deviation_bound=0.02)
    learner.log_duals.data[:] = (duals := torch.tensor([0.5, 2, 3])).log()
    old, new = (
        gaussian(layer, batch.next_features)
        for layer in (learner.target_actor.network, learner.actor.network)
    )
    raw = old.loc + old.scale * torch.tensor(next_noise(learner, 6, ROWS, ACTIONS))
    critic = learner.target_critic.network
    sampled = np.array([values(critic, batch.next_features, one.tanh())[0] for one in raw])
    targets = clipped_targets(batch, sampled.mean(0))
    np.testing.assert_allclose(learner.critic_targets(batch), targets, atol=1e-5)

    weights, halves = (
        softmax(sampled / 0.5, 0),
        [
            Normal(new.loc, old.scale),
            Normal(old.loc, new.scale),
        ],
    )
    moved = [kl_divergence(old, half).sum(1).mean().item() for half in halves]
    # Terms that no parameter affects are left out of the loss.
    likelihood = (
        sum(half.log_prob(raw) + np.log(2 * np.pi) / 2 for half in halves) + old.scale.log()
    )
    expected = -(weights * likelihood.sum(2).numpy()).sum(0).mean() + 2 * moved[0] + 3 * moved[1]
    expected += (new.loc.abs() - 2).relu().square().sum(1).mean().item()
    losses = learner.losses(batch)
    assert losses["actor_loss"].item() == pytest.approx(expected, rel=1e-4)
    # Each dual's slope is its bound less the divergence that it bounds.
    (slopes,) = torch.autograd.grad(losses["dual_loss"], learner.log_duals)
    slack = np.array([0.1, 0.3, 0.02]) - [(weights * np.log(6 * weights)).sum(0).mean(), *moved]
    np.testing.assert_allclose(slopes / duals, slack, rtol=1e-3)


def test_the_huber_loss_is_square_near_the_target_and_straight_beyond():
    learner, batch = make("ddpg", huber_delta=0.6)
    loss = learner.critic_loss(batch)
    sizes = loss.errors.detach().abs().numpy()
    assert 0.2 < (sizes > 0.6).mean() < 0.8
    expected = np.where(sizes > 0.6, 1.2 * sizes - 0.36, sizes**2).mean()
    assert loss.mean.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("extraction", ["gradient", "advantage"])
def test_iql_losses(extraction):
    own = {"imitation_weight": 0.7, "advantage_temperature": 0.1, "expectile": 0.8}
    learner, batch = make("iql", extraction=extraction, **own)
    shown = values(learner.target_critic.network, batch.features, batch.actions).min(axis=0)
    advantages = shown - linear(learner.value, batch.features)[:, 0]
    expected = np.mean(np.abs(0.8 - (advantages < 0)) * advantages**2)
    assert learner.value_loss(batch, learner.advantages(batch)).item() == pytest.approx(
        expected, rel=1e-5
    )
    targets = clipped_targets(batch, linear(learner.value, batch.next_features)[:, 0])
    errors = values(learner.critic, batch.features, batch.actions) - targets
    assert learner.critic_loss(batch).mean.item() == pytest.approx(np.mean(errors**2), rel=1e-5)
    actions = np.tanh(linear(learner.actor.network, batch.features))
    distances = np.square(actions - batch.actions.numpy()).sum(axis=1)
    if extraction == "gradient":
        expected = np.mean(0.7 * distances - values(learner.critic, batch.features, actions)[0])
    else:
        weights = np.exp(advantages.astype(float) / 0.1)
        assert weights.max() > 100 > weights.min()
        expected = np.mean(weights.clip(max=100) * distances)
    assert learner.actor_loss(batch, learner.advantages(batch)).item() == pytest.approx(
        expected, rel=1e-4
    )
