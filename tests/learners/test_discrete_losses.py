"""Losses on one-layer networks, against arithmetic done without goalrl."""

import numpy as np
import pytest
import torch

import goalrl
from helpers import small_config, trained
from losses import (
    ACTIONS,
    FEATURES,
    HIGH,
    LOW,
    ROWS,
    clipped_targets,
    linear,
    make,
    outputs,
    projected,
    softmax,
)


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
    assert learner.critic_loss(batch).mean.item() == pytest.approx(expected, rel=1e-5)


def test_dqn_explores_by_softmax():
    learner, batch = make("dqn", softmax_temperature=0.5)
    features = batch.features[:1].expand(20_000, -1)
    weights = np.exp(linear(learner.actor.network, batch.features)[0] / 0.5)
    share = learner.actor.sample(features, learner.generator).float().mean()
    assert share.item() == pytest.approx(weights[1] / weights.sum(), abs=0.015)


def test_without_double_dqn_takes_the_highest_mean_of_its_last_targets():
    learner, batch = make("dqn", double=False, averaged_targets=3)
    ahead = np.mean([linear(one, batch.next_features) for one in learner.target_values.copies], 0)
    own = linear(learner.actor.network, batch.features)[range(ROWS), batch.actions]
    errors = own - clipped_targets(batch, ahead.max(1))
    np.testing.assert_allclose(learner.critic_loss(batch).errors.detach(), errors, atol=1e-5)


def test_hard_targets_are_the_network_as_it_was_at_the_last_intervals():
    learner, batch = make("dqn", averaged_targets=3, target_rate=1, target_interval=2)
    weights = []
    for _ in range(9):
        learner.update(batch)
        weights.append(learner.actor.network.weight.tolist())
    kept = [one.weight.tolist() for one in learner.target_values.copies]
    assert kept == [weights[7], weights[5], weights[3]]


def test_dueling_adds_centered_advantages_to_the_states_value():
    learner, batch = make("dqn", dueling=True)
    state, advantages = np.split(linear(learner.actor.network, batch.features), [1], axis=1)
    expected = state + advantages - advantages.mean(1, keepdims=True)
    found = learner.actor.action_values(batch.features).detach()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_categorical_dqn_projects_the_distribution_of_the_best_mean():
    learner, batch = make("dqn", atoms=5)
    atoms, rows = np.linspace(LOW, HIGH, 5), range(ROWS)

    def chances(layer, features):
        return softmax(linear(layer, features).reshape(ROWS, ACTIONS, 5))

    choices = (chances(learner.actor.network, batch.next_features) @ atoms).argmax(1)
    ahead = chances(learner.target_values.network, batch.next_features)[rows, choices]
    own = chances(learner.actor.network, batch.features)[rows, batch.actions]
    expected = -(projected(batch, ahead, atoms) * np.log(own)).sum(1).mean()
    assert learner.critic_loss(batch).mean.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "temperature"), [("discrete-sac", 0.1), ("actor-critic-dqn", 0)])
def test_discrete_sac_sums_over_actions(name, temperature):
    learner, batch = make(name, discount=0.5)

    def soft_values(critic, features):
        chances = softmax(linear(learner.actor.network, features))
        lowest = outputs(critic, features).min(0)
        return (chances * (lowest - temperature * np.log(chances))).sum(1)

    ahead = soft_values(learner.target_critic.network, batch.next_features)
    targets = clipped_targets(batch, ahead, HIGH + temperature * np.log(ACTIONS))
    errors = outputs(learner.critic, batch.features)[:, range(ROWS), batch.actions] - targets
    assert learner.critic_loss(batch).mean.item() == pytest.approx(np.mean(errors**2), rel=1e-5)
    loss, entropy = learner.actor_loss(batch)
    assert loss.item() == pytest.approx(-soft_values(learner.critic, batch.features).mean(), 1e-5)
    chances = softmax(linear(learner.actor.network, batch.features))
    (slope,) = torch.autograd.grad(learner.temperature_loss(entropy), learner.log_factor)
    expected = -(chances * np.log(chances)).sum(1).mean() - 0.3 * np.log(ACTIONS)
    assert slope.item() == pytest.approx(expected, rel=1e-5)


def test_the_table_moves_halfway_to_the_weighted_mean_of_its_targets():
    learner, _ = make("tabular")
    here, there = torch.eye(FEATURES)[:2]

    def step(features, actions, rewards, following, weights=None):
        columns = torch.stack(features), torch.tensor(actions), torch.tensor(rewards)
        ahead = torch.full([len(actions)], 0.5), torch.stack(following)
        learner.update(goalrl.Batch(*columns, *ahead, (-99, 99), weights=weights))

    step([there, there], [0, 1], [-8.0, -4.0], [here, here])
    step([here, here], [1, 1], [-1.0, -5.0], [there, -there], torch.tensor([3.0, 1.0]))
    table = learner.actor.network(torch.stack([there, here, -there]))
    assert table.tolist() == [[-4, -2], [0, 0.5 * (3 * (-1 - 0.5 * 2) - 5) / 4], [0, 0]]


def test_tamer_regresses_on_the_labels_alone():
    learner, batch = make("tamer")
    own = linear(learner.actor.network, batch.features)[range(ROWS), batch.actions]
    expected = np.mean((own - batch.rewards.numpy()) ** 2)
    assert learner.update(batch)["critic_loss"].item() == pytest.approx(expected, rel=1e-5)


def test_noisy_dqn_explores_by_its_noise_and_learns_how_much():
    trainer = trained(small_config("toys:Counter-v0", {"learner.noisy": True, "train.steps": 100}))
    learner, (batch,) = trainer.components.learner, trainer.components.sampler.batches(1)
    choices = {int(learner.actor.sample(batch.features[:1], learner.generator)) for _ in range(50)}
    assert len(choices) > 1
    before = learner.actor.network.deviations.clone()
    learner.update(batch)
    assert not torch.equal(learner.actor.network.deviations, before)
