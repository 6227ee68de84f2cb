"""Detection of mirror symmetries in the dynamics, for data augmentation in the replay buffer.

A small dynamics model is trained on some episodes. A reflection is accepted if the model predicts
the mirrored steps of held-out episodes nearly as well as those steps themselves.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch

from goalrl.core.data import Array
from goalrl.core.mirror import Mirror, MirrorSamples
from goalrl.core.sensor_noise import usual_change
from goalrl.discovery.effectors import MAX_AXES
from goalrl.goals.tasks import TaskSet
from goalrl.nn.generator import seeded_weights
from goalrl.nn.native.kernels import acting_kernels
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.optimizer import Optimizer, OptimizerConfig
from goalrl.parallel.communicator import SingleProcess

_UPDATES, _BATCH_SIZE, _HIDDEN_SIZE = 300, 128, 64
_HELD_OUT_EVERY, _TEST_STEPS = 4, 512
# An early policy is asymmetric, so even a true mirror shows the model states that are new to it.
_MAX_ERROR_RATIO = 1.5
_NEGLIGIBLE_ERROR = 0.005
_MAX_UNEXPLAINED_REWARD = 0.25
# These are fractions of an entry's variance that an axis explains.
_RELATED, _SURELY_RELATED, _A_POSITION = 0.3, 0.6, 0.9
_MIN_GAIN = 0.003
_MAX_FLIPS, _MAX_ROUNDS = 60, 8
_MAX_ENTRIES = 500


def find_axes(tasks: TaskSet) -> Array:
    """Return the goal's indices for the parts that are positions, with shape (axes, positions)."""
    positions = tasks.positions
    size = max((len(position) for position in positions if len(position) <= MAX_AXES), default=0)
    return np.array([position for position in positions if len(position) == size], int).T


def find_mirrors(
    steps: MirrorSamples,
    random: np.random.Generator,
    axes: Array,
    sensed_goal: Sequence[int] = (),
    noisy_parts: Sequence[tuple[list[int], float]] = (),
) -> list[Mirror]:
    """Return the reflections under which the steps are symmetric, at most one for each axis.

    Each plane of reflection passes through the mean of the desired goals. The observation's entries
    at `sensed_goal` are reflected exactly as the goal's, of which they are a noisy reading. The
    `noisy_parts` are entries of the goal, each with its sensor's noise.
    """
    steps = _without_noise(_without_repeats(steps), noisy_parts)
    held_out, size = steps.episodes % _HELD_OUT_EVERY == 0, steps.before.shape[1]
    desired = (
        np.unique(values[np.isfinite(values)])
        for values in (steps.desired[:, entries] for entries in axes)
    )
    # Along an axis on which all goals are alike, nothing is gained.
    centers = {
        axis: goals.mean() for axis, goals in enumerate(desired) if len(goals) and np.ptp(goals)
    }
    if not centers or held_out.all() or not held_out.any() or size > _MAX_ENTRIES:
        return []
    columns = axes + size - steps.desired.shape[1]
    model = _DynamicsModel(steps, columns, held_out, random)
    mirrors = (_best_mirror(steps, columns, *axis, model) for axis in centers.items())
    sources = np.arange(size + steps.actions.shape[1])
    sources[list(sensed_goal)] = size - steps.desired.shape[1] + np.arange(len(sensed_goal))
    mirrors = (Mirror(signs[sources], shifts[sources]) for signs, shifts in mirrors)
    return [mirror for mirror in mirrors if model.accepts(mirror)]


def _without_repeats(steps: MirrorSamples) -> MirrorSamples:
    """Return each step once, since a held-out step that the model was trained on tests nothing."""
    firsts = np.unique(np.hstack([steps.before, steps.actions]), axis=0, return_index=True)[1]
    return _select_rows(steps, np.sort(firsts))


def _without_noise(
    steps: MirrorSamples, noisy_parts: Sequence[tuple[list[int], float]]
) -> MirrorSamples:
    """Return the steps without lost readings, and without changes that noise explains.

    No model predicts those, so they would hide that a mirror gets the real changes wrong.
    """
    for entries, noise in noisy_parts:
        columns = np.add(entries, steps.before.shape[1] - steps.desired.shape[1])
        is_seen = steps.before[:, columns].any(axis=1) & steps.after[:, columns].any(axis=1)
        steps = _select_rows(steps, np.flatnonzero(is_seen))
        before, after = steps.before[:, columns], steps.after[:, columns]
        rests = np.linalg.norm(after - before, axis=1) < usual_change(noise, len(entries))
        steps.after[:, columns] = np.where(rests[:, None], before, after)
    return steps


class _DynamicsModel:
    """A small network that predicts a step's change of state and extra reward, to test mirrors."""

    def __init__(
        self, steps: MirrorSamples, columns: Array, held_out: Array, random: np.random.Generator
    ) -> None:
        self._columns, self._steps = columns, steps
        inputs, outputs = self._inputs_and_targets(steps)
        self._origin = np.median(inputs, axis=0)
        self._scales = _scales(inputs - self._origin), _scales(outputs)
        self._fit(*self._scaled_tensors(_select_rows(steps, ~held_out)), random)
        self._test_steps = _select_rows(
            steps, random.permutation(np.flatnonzero(held_out))[:_TEST_STEPS]
        )
        self._baseline_errors = self._errors(self._test_steps)
        # Among many entries that are predicted well, a few that are not would go unnoticed.
        self._groups = [slice(None), *columns.T]

    def errors(self, mirror: Mirror) -> Array:
        """Return the errors on mirrored test steps: for each entry's change, then the reward."""
        return self._errors(_mirrored(self._test_steps, mirror))

    def accepts(self, mirror: Mirror) -> bool:
        """Return whether mirrored steps are predicted nearly as well as the real ones."""
        errors = self.errors(mirror)
        return self._predicts_rewards(mirror) and all(
            errors[group].mean()
            < _MAX_ERROR_RATIO * self._baseline_errors[group].mean() + _NEGLIGIBLE_ERROR
            for group in self._groups
        )

    def _predicts_rewards(self, mirror: Mirror) -> bool:
        """Return whether the model explains most of the extra reward of all mirrored steps.

        It misses a rare cost in real and mirrored steps alike, so equal errors would prove nothing.
        """
        if not np.ptp(self._steps.extra_rewards):
            return True
        variance = self._scaled_tensors(self._steps)[1][:, -1].var().item()
        error = self._errors(_mirrored(self._steps, mirror))[-1]
        return bool(error < _MAX_UNEXPLAINED_REWARD * variance)

    def _errors(self, steps: MirrorSamples) -> Array:
        """Return the mean squared error of each output on some steps."""
        inputs, outputs = self._scaled_tensors(steps)
        with torch.no_grad():
            errors: Array = (self._network(inputs) - outputs).square().mean(dim=0).numpy()
        return errors

    def _inputs_and_targets(self, steps: MirrorSamples) -> tuple[Array, Array]:
        """Return the network's inputs and targets, unscaled.

        The inputs include the differences between positions, which reveal contacts.
        """
        positions = steps.before[:, self._columns]
        gaps = np.diff(positions, axis=2).reshape(len(positions), -1)
        outputs = np.column_stack([steps.after - steps.before, steps.extra_rewards])
        return np.hstack([steps.before, steps.actions, gaps]), outputs

    def _scaled_tensors(self, steps: MirrorSamples) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the network's inputs and targets, scaled and squashed.

        Without squashing, an object that falls off a table would outweigh everything else.
        """
        inputs, outputs = self._inputs_and_targets(steps)
        inputs = (2 * (inputs - self._origin) / self._scales[0]).astype(np.float32)
        outputs = (outputs / self._scales[1]).astype(np.float32)
        return torch.from_numpy(np.arcsinh(inputs)), torch.from_numpy(np.tanh(outputs))

    def _fit(
        self, inputs: torch.Tensor, outputs: torch.Tensor, random: np.random.Generator
    ) -> None:
        """Create the network, and train it on the squared error."""
        sizes = inputs.shape[1], _HIDDEN_SIZE, _HIDDEN_SIZE, outputs.shape[1]
        with seeded_weights(random):
            self._network = MLP(sizes, acting_kernels())
        config = OptimizerConfig(learning_rate=0.01, schedule="linear", schedule_updates=_UPDATES)
        optimizer = Optimizer(self._network.parameters(), config, SingleProcess())
        rows = torch.from_numpy(random.integers(len(inputs), size=(_UPDATES, _BATCH_SIZE)))
        for batch in rows:
            optimizer.step(
                (self._network(inputs[batch]) - outputs[batch]).square().sum() / _BATCH_SIZE
            )


def _best_mirror(
    steps: MirrorSamples, columns: Array, axis: int, center: float, model: _DynamicsModel
) -> Mirror:
    """Return the reflection along an axis whose mirrored steps the model predicts best.

    Regressions decide for most entries whether they change sign. A greedy search decides the
    others, such as an object's angular velocity.
    """
    values, size = np.hstack([steps.after, steps.actions]), steps.after.shape[1]
    changes = steps.after - steps.before
    motion = np.concatenate([steps.after[:, columns], changes[:, columns]], axis=2)
    related = _regress(values, motion)[0] - _regress(values, np.delete(motion, axis, axis=1))[0]
    related[columns] = 0
    related[columns[axis]] = 1
    # An entry that follows from the positions is mirrored about its value where they are all at
    # the center. Any other, such as a velocity, is mirrored about zero.
    explained, slopes = _regress(values, positions := steps.after[:, columns])
    moved = np.zeros(columns.shape)
    moved[axis] = center - positions[:, axis].mean(axis=0)
    centers = np.where(explained > _A_POSITION, values.mean(axis=0) + moved.ravel() @ slopes, 0)
    centers[size:] = 0

    def mirror(flipped: Array) -> Mirror:
        return Mirror(np.where(flipped, -1.0, 1.0), np.where(flipped, 2 * centers, 0))

    undecided = (related < _SURELY_RELATED) & (explained < _A_POSITION) & (values.std(0) > 0)
    flipped = related > _RELATED
    flips = _candidate_flips(values, changes, np.flatnonzero(undecided))
    for _ in range(_MAX_ROUNDS):
        errors = [model.errors(mirror(flipped ^ flip)).mean() for flip in flips]
        if min(errors) > (1 - _MIN_GAIN) * errors[0]:
            break
        flipped = flipped ^ flips[np.argmin(errors)]
    return mirror(flipped)


def _candidate_flips(values: Array, changes: Array, entries: Array) -> Array:
    """Return masks of the sign changes to try among `entries`, starting with no change.

    Single entries follow, and then correlated pairs, such as an angle and its rate.
    """
    changes = np.hstack([changes, values[:, changes.shape[1] :]])
    current, changed = (
        np.tanh(array[:, entries] / _scales(array[:, entries])) for array in (values, changes)
    )
    current, changed = _standardized(current), _standardized(changed)
    correlations = np.maximum(np.abs(current.T @ current), np.abs(current.T @ changed))
    correlations = np.maximum(correlations, correlations.T) / len(current)
    pairs = sorted(combinations(range(len(entries)), 2), key=lambda pair: -correlations[pair])
    groups = [
        (),
        *zip(range(len(entries))),
        *(pair for pair in pairs if correlations[pair] > _RELATED),
    ]
    everything = np.arange(values.shape[1])
    return np.array([np.isin(everything, entries[list(group)]) for group in groups[:_MAX_FLIPS]])


def _regress(values: Array, regressors: Array) -> tuple[Array, Array]:
    """Return the R² of each column of `values` in a linear regression, and the slopes."""
    values, regressors = (
        array - array.mean(axis=0) for array in (values, regressors.reshape(len(regressors), -1))
    )
    slopes = np.linalg.pinv(regressors.T @ regressors, 1e-10) @ (regressors.T @ values)
    total = values.var(axis=0)
    return (regressors @ slopes).var(axis=0) / np.where(total > 0, total, 1), slopes


def _scales(values: Array) -> Array:
    """Return a positive scale for each column, which outliers affect little."""
    scales = np.maximum(np.quantile(np.abs(values), 0.9, axis=0), 0.3 * values.std(axis=0))
    return np.where(scales > 0, scales, 1)


def _standardized(values: Array) -> Array:
    """Return the columns with mean 0 and, unless they are constant, standard deviation 1."""
    deviations = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1))


def _mirrored(steps: MirrorSamples, mirror: Mirror) -> MirrorSamples:
    """Return the steps with their states and actions reflected."""
    return steps._replace(
        before=mirror.of(steps.before),
        actions=mirror.of(steps.actions, steps.before.shape[1]),
        after=mirror.of(steps.after),
    )


def _select_rows(steps: MirrorSamples, rows: Array) -> MirrorSamples:
    """Return the steps that a mask or an array of indices selects."""
    return MirrorSamples._make(column[rows] for column in steps)
