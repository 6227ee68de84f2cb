"""Step 4 of a resumed run's start: read its checkpoint, and restore the state that it holds.

When a run resumes with another number of ranks (MPI processes), `share` is the slice of the saved
episodes that this rank takes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from goalrl.config.schema import Config
from goalrl.core.errors import InputError
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict
from goalrl.goals.environment_spec import EnvironmentSpec
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.checkpoint import Checkpoint, reading_checkpoint
from goalrl.runs.formats.description import read_description
from goalrl.runs.run import Run
from goalrl.runs.start.job import LearnerJob
from goalrl.runs.start.resumed_config import check_same_dataset, resumed_config


class SavedRun(NamedTuple):
    """The part of a checkpoint that this rank has read.

    Attributes:
        checkpoint: The checkpoint's files.
        state: The state that all ranks share, with a list of the saved `ranks` that this one reads.
        share: The slice of those ranks' episodes that this rank takes. It is None if the number of
            ranks has not changed.
    """

    checkpoint: Checkpoint
    state: StateDict
    share: slice | None

    @property
    def env_spec(self) -> EnvironmentSpec:
        """Return the spaces and tasks that the run was trained with."""
        return EnvironmentSpec.from_description(self.state["interface"])

    def restore_policy(self, policy: Policy) -> None:
        """Load the saved weights into a policy, unless its environment has changed."""
        with self._loading_weights():
            # Describing the saved spec anew gives each key that it lacks its default.
            saved, present = self.env_spec.describe(), policy.env_spec.describe()
            for key in (*saved, "sensed_goal"):
                if present.get(key) != saved.get(key):
                    raise InputError(
                        f"the environment has changed: the run has other {key.replace('_', ' ')} "
                        "settings. Restore the environment, or train in a new folder."
                    )
            policy.weights.load_state_dict(self.state["trainer"]["policy"])

    def restore_run(self, run: Run) -> None:
        """Load the saved state into a newly built run's history, trainer and callbacks."""
        state = self.state
        with self._loading_weights():
            run.train_seconds = state["train_seconds"]
            run.history.load_state_dict(state["evaluations"])
            run.trainer.load_shared_state(state["trainer"])
        with reading_checkpoint(self.checkpoint.folder):
            run.callbacks.resume([rank["callbacks"] for rank in state["ranks"]], self.share)
            run.trainer.resume(state["ranks"], self.share)

    @contextmanager
    def _loading_weights(self) -> Iterator[None]:
        """Turn torch's refusal of weights that do not fit into an InputError."""
        try:
            with reading_checkpoint(self.checkpoint.folder):
                yield
        except RuntimeError as error:
            raise InputError(f"the learner has changed since the run was saved: {error}") from error


def read_saved_run(config: Config, job: LearnerJob) -> tuple[Config, SavedRun]:
    """Read this rank's part of the checkpoint, and return it with the config to resume with."""
    with sharing_input_errors(job.learners):
        # A damaged run.json, or one of a later format, is refused before anything else is read.
        read_description(job.folder)
        checkpoint = Checkpoint(job.folder)
        saved_ranks, share = _share_of_saved_ranks(checkpoint.ranks, job.learners)
        state = checkpoint.read(saved_ranks)
        config = resumed_config(config, checkpoint, state["config"])
        if job.learners.rank == 0:
            check_same_dataset(job.folder, config, state["config"])
    return config, SavedRun(checkpoint, state, share)


def _share_of_saved_ranks(saved_ranks: int, learners: Communicator) -> tuple[range, slice | None]:
    """Return the saved ranks that this rank reads, and its share of their episodes.

    Fewer ranks each take the experience of several saved ranks. More ranks divide one saved rank's
    experience among them.
    """
    rank, size = learners.rank, learners.size
    groups = min(saved_ranks, size)
    share = slice(rank // groups, None, len(range(rank % groups, size, groups)))
    return range(rank % groups, saved_ranks, groups), None if saved_ranks == size else share
