"""The on-policy learners' arithmetic, against the papers' formulas written as plain loops."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from goalrl.learners.base import Networks
from goalrl.learners.on_policy.direct import DirectStep
from goalrl.learners.on_policy.ppo import PPO, PPOConfig, Samples
from goalrl.learners.on_policy.returns import hindsight_weights
from goalrl.nn.batch import TrajectoryBatch
from goalrl.nn.native.kernels import choose_kernels
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.policies.stochastic_actors import NormalActor, StochasticActor
from goalrl.parallel.communicator import SingleProcess
from helpers import make_trainer, on_policy_config
from losses import ACTIONS, FEATURES, linear, make, softmax

LENGTHS, DISCOUNT = (5, 3, 4), 0.9
RUNS = [range(0, 5), range(6, 9), range(10, 14)]
"""The rows of their steps. The second ends in a termination, and the others are cut off."""


def trajectories(learner, hindsight=False, apart=0.0):
    """Drawn from distributions that lie so far `apart` from the learner's."""
    positions = np.concatenate([np.arange(length + 1) for length in LENGTHS])
    final = np.append(np.diff(positions) < 0, True)
    discounts = np.float32(DISCOUNT * ~final)
    discounts[RUNS[1][-1]] = 0
    features = torch.randn(len(final), FEATURES)
    distributions = learner.actor.distributions(features).detach()
    distributions += apart * torch.randn_like(distributions)
    return TrajectoryBatch(
        features=features,
        rewards=torch.randn(len(final)).numpy() * ~final,
        discounts=discounts,
        positions=positions,
        final=final,
        drawn=~final,
        hindsight=np.full(len(final), hindsight),
        draws=learner.actor.draw(distributions, torch.Generator()),
        distributions=distributions,
        value_range=(-1e9, 1e9),
    )


def in_torch(distributions, discrete):
    if discrete:
        return Categorical(logits=distributions)
    normal = Normal(distributions[:, :ACTIONS], distributions[:, ACTIONS:].exp())
    return torch.distributions.Independent(normal, 1)


@pytest.mark.parametrize("choices", [(), (3,)])
def test_the_distributions_are_torchs(choices):
    actor = make("ppo", choices)[0].actor
    first, second = torch.randn(2, 4000, sum(choices) or 2 * ACTIONS)
    one, other = (in_torch(own, choices) for own in (first, second))
    draws = actor.draw(first, torch.Generator())
    close = torch.testing.assert_close
    close(actor.log_probabilities(first, draws), one.log_prob(draws), atol=1e-3, rtol=1e-3)
    close(actor.entropies(first), one.entropy())
    close(actor.divergences(first, second), kl_divergence(one, other), atol=1e-4, rtol=1e-4)
    close(-one.log_prob(draws).mean(), one.entropy().mean(), atol=0.05, rtol=0)


@pytest.mark.parametrize("decay", [0, 0.7, 1])
def test_advantages_are_gae_and_only_a_truncation_bootstraps(decay):
    learner, _ = make("ppo", trace_decay=decay)
    batch = trajectories(learner)
    values, expected = linear(learner.critic, batch.features)[:, 0], []
    for run in RUNS:
        ahead = {row: values[row + 1] * (row != RUNS[1][-1]) for row in run}
        errors = [batch.rewards[row] + DISCOUNT * ahead[row] - values[row] for row in run]
        expected += [
            sum((DISCOUNT * decay) ** later * error for later, error in enumerate(errors[step:]))
            for step in range(len(run))
        ]
    with torch.no_grad():
        samples, explained = learner.prepare(batch, batch.features)
    steps, expected = ~batch.final, np.array(expected)
    returns = values[steps] + expected
    standardized = (expected - expected.mean()) / expected.std()
    assert samples.advantages[steps].numpy() == pytest.approx(standardized, abs=1e-4)
    assert learner.scale.to_returns(samples.targets)[steps] == pytest.approx(returns, abs=1e-4)
    assert explained == pytest.approx(1 - expected.var() / returns.var(), abs=1e-4)
    assert samples.policy_weights.tolist() == samples.value_weights.tolist() == steps.tolist()


def made_up_samples(learner, features):
    distributions, rows = learner.actor.distributions(features).detach(), len(features)
    draws = learner.actor.draw(distributions, torch.Generator())
    before = learner.actor.log_probabilities(distributions, draws) + 0.3 * torch.randn(rows)
    weights = torch.rand(2, rows) * (torch.rand(2, rows) > 0.2)
    return Samples(draws, before, *torch.randn(2, rows), *weights)


@pytest.mark.parametrize("choices", [(), (3,)])
@pytest.mark.parametrize("name", ["a2c", "ppo"])
def test_the_losses_are_the_papers(name, choices):
    learner, batch = make(name, choices)
    samples = made_up_samples(learner, batch.features)
    now = in_torch(learner.actor.distributions(batch.features).detach(), choices)
    logs = (now.log_prob(samples.draws) - samples.log_probabilities).tolist()
    gains = []
    for log, advantage, weight in zip(
        logs, samples.advantages, samples.policy_weights, strict=True
    ):
        bounded = min(math.exp(log), 1.2) if advantage > 0 else max(math.exp(log), 0.8)
        gains.append(float(weight * advantage) * (bounded if name == "ppo" else log))
    errors = linear(learner.critic, batch.features)[:, 0] - samples.targets.numpy()
    losses = {key: one.item() for key, one in learner.losses(batch.features, samples).items()}
    assert losses["actor_loss"] == pytest.approx(-np.mean(gains), abs=1e-5)
    assert losses["critic_loss"] == pytest.approx(
        np.mean(samples.value_weights.numpy() * errors**2)
    )
    if name == "ppo":
        ratios = np.exp(logs * (samples.policy_weights > 0).numpy())
        assert 0 < losses["clipped_share"] == np.mean(abs(ratios - 1) > 0.2) < 1
        kl = np.mean(ratios - 1 - np.log(ratios))
        assert losses["approximate_kl"] == pytest.approx(kl, abs=1e-6)


def test_the_rate_and_the_clip_range_decay_over_the_budget():
    learner, _ = make("ppo", decay_clip_range=True, learning_rate=0.01, schedule_end=0)
    learner.set_progress(0.75)
    assert (learner.optimizer.rate, learner.clip_range) == pytest.approx((0.0025, 0.05))


@pytest.mark.parametrize(
    ("choices", "has_masks"), [((), False), ((3,), False), ((3,), True), ((2, 4, 3), True)]
)
def test_the_written_out_step_is_autograds(choices, has_masks):
    def learner():
        def network(inputs, outputs):
            return MLP([inputs, 32, outputs], choose_kernels("float32"))

        torch.manual_seed(0)
        networks = Networks(7, sum(choices) or 2, network, 7, choices)
        return PPO(PPOConfig(entropy_weight=0.1), networks, SingleProcess(), torch.Generator())

    direct, plain = learner(), learner()
    step = DirectStep(direct)
    for rows in (64, 37, 64):
        features = torch.randn(rows, 7)
        samples = made_up_samples(plain, features)
        if has_masks:
            allowed = torch.rand(rows, sum(choices)) > 0.3
            allowed.scatter_(1, plain.actor.heads.columns(samples.draws), True)
            samples = samples._replace(allowed=allowed)
        figures = step(features, samples)
        for name, value in plain.step_by_autograd(features, samples).items():
            assert figures[name] == pytest.approx(float(value), abs=1e-4)
        # The moments are the gradients, which Adam's step itself would hide the size of.
        torch.testing.assert_close(direct.optimizer.means, plain.optimizer.means)


@pytest.mark.parametrize("target", ["toys:Point-v0", "toys:Sliders-v0"])
def test_training_takes_the_written_out_step(target):
    (step,) = make_trainer(on_policy_config("ppo", target)).components.update.args
    assert isinstance(step, DirectStep)


def test_hindsight_weighs_a_step_by_the_ratios_up_to_it():
    batch = trajectories(make("ppo")[0], hindsight=True)
    logs = np.random.default_rng(0).normal(size=len(batch.final))
    products = [np.cumprod(np.exp(logs[run])) for run in RUNS]
    expected = [
        product / np.mean([other[step] for other in products if step < len(other)])
        for own in products
        for step, product in enumerate(own)
    ]
    assert hindsight_weights(batch, logs)[~batch.final] == pytest.approx(expected, rel=1e-5)


def retrace(batch, taken, values, traces):
    """Algorithm 2 of Wang et al. 2017."""
    targets = {}
    for run in RUNS:
        target = 0 if run is RUNS[1] else values[run[-1] + 1]
        for row in reversed(run):
            targets[row] = target = batch.rewards[row] + DISCOUNT * target
            target = traces[row] * (target - taken[row]) + values[row]
    return np.array([targets[row] for row in sorted(targets)])


def test_discrete_acer_learns_retrace_with_the_truncated_gradient_and_its_correction():
    learner, _ = make("acer", (3,), truncation=1.2, entropy_weight=0, trust_region=1e9)
    batch = trajectories(learner, apart=1)
    steps, rows, draws = ~batch.final, np.arange(len(batch.final)), batch.draws.numpy()
    table = linear(learner.critic, batch.features)
    chances = softmax(linear(learner.actor.network, batch.features))
    ratios, values = chances / softmax(batch.distributions.numpy()), (chances * table).sum(axis=1)
    assert 0 < (ratios[rows, draws] > 1.2).mean() < 1
    targets = retrace(batch, table[rows, draws], values, ratios[rows, draws].clip(max=1))
    truncated = (ratios.clip(max=1.2) * np.log(chances))[rows, draws][steps]
    corrections = (1 - 1.2 / ratios).clip(0) * chances * np.log(chances) * (table.T - values).T
    objectives = truncated * (targets - values[steps]) + corrections.sum(axis=1)[steps]
    losses = learner.update(batch)
    squares = (table[rows, draws][steps] - targets) ** 2
    assert losses["critic_loss"].item() == pytest.approx(squares.mean(), rel=1e-4)
    assert losses["actor_loss"].item() == pytest.approx(-objectives.mean(), rel=1e-4)


def test_continuous_acer_has_a_dueling_critic_and_softer_traces():
    learner, _ = make("acer")
    batch = trajectories(learner, apart=0.3)
    steps, distributions = ~batch.final, learner.actor.distributions(batch.features).detach()
    others = learner.actor.draw(distributions.repeat(5, 1), deepcopy(learner.generator)).chunk(5)
    own, *advantages = (
        linear(learner.advantage, batch.features, draws.clamp(-1, 1))[:, 0]
        for draws in (batch.draws, *others)
    )
    values = linear(learner.critic, batch.features)[:, 0]
    taken = values + own - np.mean(advantages, axis=0)
    now, then = (
        in_torch(one, False).log_prob(batch.draws) for one in (distributions, batch.distributions)
    )
    ratios = (now - then).exp().numpy().clip(max=1)
    errors = retrace(batch, taken, values, ratios ** (1 / ACTIONS)) - taken[steps]
    expected = np.mean(errors**2 + (ratios[steps] * errors) ** 2)
    assert learner.update(batch)["critic_loss"].item() == pytest.approx(expected, rel=1e-4)


def test_the_trust_region_takes_off_only_what_leads_too_far_from_the_average():
    learner, _ = make("acer", (3,), trust_region=0.1)
    batch = trajectories(learner)
    now, wanted = batch.distributions.clone().requires_grad_(), torch.randn(len(batch.final), 3)
    average = linear(learner.average.network.network, batch.features)
    # The gradient of KL(average || now) by the logits.
    away = softmax(batch.distributions.numpy()) - softmax(average)
    allowed = learner.within_trust_region(batch, now, wanted).numpy()
    before = (away * wanted.numpy()).sum(axis=1)
    assert 0 < (before > 0.1).mean() < 1
    assert (away * allowed).sum(axis=1) == pytest.approx(before.clip(max=0.1), abs=1e-5)
    assert np.cross(allowed - wanted.numpy(), away) == pytest.approx(0, abs=1e-5)


def test_exploring_in_numpy_gives_the_draws_of_the_definition():
    actor, features = NormalActor(MLP([3, 8, 2]), 2, deviation=0.9), torch.randn(50, 3)
    with torch.inference_mode():
        found = actor.explore(features, torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = StochasticActor.explore(actor, features, torch.Generator().manual_seed(0))
    assert np.abs(expected[1]).max() > 1
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-6)
