"""Functions that build a run's replay buffers, and load its dataset into them.

A practiced task is one that gets training episodes.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence

from goalrl.config.schema import Config
from goalrl.core.data import Episode, Experience, Transitions
from goalrl.core.errors import InputError
from goalrl.core.log import log_info
from goalrl.core.random_streams import Streams
from goalrl.datasets.conversion import DemonstrationConverter
from goalrl.datasets.demonstration import OBSERVATION, Demonstration
from goalrl.datasets.problem import DatasetProblem
from goalrl.datasets.provenance import check_same_dynamics, check_same_order, open_dataset_for
from goalrl.environments.problem import EnvironmentProblem
from goalrl.environments.wrappers.api_guard import SUCCESS_KEYS
from goalrl.learners.families.registry import make_family
from goalrl.replay.buffers import DemosConfig, ReplayBuffers
from goalrl.training.plugins import Plugins

_COMPARED_STEPS = 20_000
_HELD_OUT_ROWS = 4096
_MOST_HELD_OUT_STEPS = 50_000
AnyProblem = EnvironmentProblem | DatasetProblem


def build_stores(
    config: Config, problem: AnyProblem, streams: Streams, plugins: Plugins | None = None
) -> ReplayBuffers:
    """Return empty replay buffers for collected steps, demonstrations and self-imitation."""
    tasks = problem.env_spec.tasks
    one_task = sum(task.toward is None for task in tasks.configs) <= 1
    problem.spec.objects = make_family(config, problem.env_spec).objects_in_turn
    return ReplayBuffers(
        config.replay,
        config.demos,
        config.self_imitation,
        config.learner.discount,
        problem.spec,
        tasks.practiced,
        # A critic learns from failures too.
        keeps_failures=one_task or (config.offline and not config.demos.cloning_only),
        streams=streams,
        horizon=problem.horizon,
        rule=plugins.rule if plugins else None,
        bonuses=plugins.bonuses if plugins else None,
        layout=problem.env_spec.layout,
    )


def add_dataset(
    config: Config, problem: AnyProblem, stores: ReplayBuffers, plugins: Plugins, announces: bool
) -> Transitions | None:
    """Fill the store with the dataset, and return a sample of the episodes that are held out.

    Every rank loads the whole dataset. The one that `announces` tells the user how it was read.
    """
    demos, converter = config.demos, DemonstrationConverter(problem)
    # These streams are the same on every rank, and separate from those of training.
    held_out = build_stores(config, problem, Streams(config.train.seed, 0, 0))
    compared: list[Episode] = []
    compares = isinstance(problem, EnvironmentProblem) and not demos.allow_mismatch

    unused: dict[str, None] = {}

    def noted(episodes: Iterator[Demonstration]) -> Iterator[Demonstration]:
        read = [*problem.spec.info_keys, *SUCCESS_KEYS]
        for episode in episodes:
            unused.update(dict.fromkeys(episode.unused_beside(read)))
            yield episode

    def kept(experiences: Iterator[Experience]) -> Iterator[Experience]:
        steps = 0
        for number, experience in enumerate(experiences):
            assert experience.steps is not None
            if compares and steps < _COMPARED_STEPS:
                compared.append(experience.steps)
                steps += len(experience.steps)
            # The held-out episodes are evenly spaced, and a very small dataset keeps all.
            due = round((number + 1) * demos.held_out + 1e-9) > round(
                number * demos.held_out + 1e-9
            )
            if due and number and held_out.demonstrations.store.end < _MOST_HELD_OUT_STEPS:
                held_out.add(experience)
            else:
                plugins.observe([experience.steps])
                yield experience

    with open_dataset_for(demos, problem) as (dataset, episodes):
        if announces and dataset.camera_fields:
            cameras = ", ".join(dict.fromkeys(dataset.camera_fields.values()))
            log_info(f"decoding the frames of these cameras: {cameras}.")
        experiences = converter.experiences(noted(episodes), demos.allow_mismatch)
        stores.add_dataset(kept(experiences), dataset.rows)
        if compares and isinstance(problem, EnvironmentProblem):
            check_same_order(demos, problem, compared)
            check_same_dynamics(problem, compared)
        if not stores.demonstrations.has_samples.any():
            raise InputError(
                "no episode achieves any of the tasks "
                f"{', '.join(problem.env_spec.tasks.practiced_names)}, so there is nothing to "
                "imitate."
            )
    if announces:
        _announce(demos, dataset.repairs, unused)
    if not (available := held_out.demonstrations.has_samples).any():
        if demos.held_out:
            warnings.warn(
                f"the dataset is too small to hold out {demos.held_out:g} of its episodes, so no "
                "validation loss is reported. To get one, raise demos.held_out.",
                stacklevel=1,
            )
        return None
    held_out.returns.sync_across_ranks(
        [stores.returns.measurements()], problem.spec.reward_unit, problem.spec.step_cost
    )
    return held_out.demonstrations.sample(_HELD_OUT_ROWS, available / available.sum())


def _announce(demos: DemosConfig, repairs: Sequence[str], unused: Collection[str]) -> None:
    """Log how the dataset was repaired, joined or cut down as it was read."""
    for repair in repairs:
        log_info(f"repaired the dataset's episode boundaries: {repair}")
    if isinstance(observed := demos.fields.get(OBSERVATION), tuple):
        log_info(f"the observation concatenates these columns: {', '.join(observed)}.")
    if unused:
        log_info(f"these columns of the dataset are not used: {', '.join(unused)}.")
