"""The interfaces between packages.

Five of them hide what differs between families of learners. A Trainer drives this chain: Problem ->
Behavior -> ExperienceSource -> replay buffer -> Sampler -> learner.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy. When a
run resumes with another number of ranks (MPI processes), `share` is the slice of the saved episodes
that this rank takes. A behavior is an object that chooses actions for a batch of episodes, with or
without exploration.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from goalrl.core.data import (
    Array,
    Columns,
    Episode,
    Experience,
    GoalOutcome,
    Info,
    PolicyInput,
    PolicyOutput,
)
from goalrl.core.moved_objects import MovedObjects
from goalrl.core.state import StateDict, Stateful

Item = TypeVar("Item")
# These types are defined in packages that this one may not import.
SpecType = TypeVar("SpecType", covariant=True)
BatchType = TypeVar("BatchType", covariant=True)
PolicyType = TypeVar("PolicyType", covariant=True)


class GoalSpec(Protocol):
    """Computes reward, success and termination under any goal, for batches, without a simulator."""

    @property
    def masks(self) -> Array:
        """Return a row for each task that marks the entries of the goal which count for it."""

    def evaluate(self, achieved: Array, desired: Array, tasks: Array, info: Info) -> GoalOutcome:
        """Return the reward, success and termination of steps that arrive at `achieved`."""

    def unmet_rewards(self, outcome: GoalOutcome, tasks: Array) -> Array:
        """Return the rewards that those steps would get if they fell just short of their goals."""

    @property
    def native(self) -> Array:
        """Return a mask of the tasks whose reward and success come from the environment itself."""

    @property
    def surplus(self) -> Array:
        """Return what the environment's `step` adds per unit of goal reward, and for a success."""

    @property
    def time_limit(self) -> int | None:
        """Return the episode length, if any, at which `terminated` really means `truncated`."""

    @property
    def follows_a_part(self) -> Array:
        """Return a mask of the tasks whose goal is a part of the state, so every episode has it."""

    @property
    def separate(self) -> Array:
        """Return a mask of the tasks that have an environment, and so episodes, of their own."""

    @property
    def objects(self) -> Mapping[int, MovedObjects]:
        """Return the objects of each task that moves several, one at a time."""

    def task_goals(self, achieved: Array, desired: Array, tasks: Array) -> Array:
        """Return the goal that each row's task pursues. A guide's goal follows its object."""

    def steadied(self, achieved: Array) -> Array:
        """Return an episode's achieved goals without the changes that are only a sensor's."""

    def is_lost(self, achieved: Array) -> Array:
        """Return for each row whether a sensor had lost sight of its object."""


class Communicator(Protocol):
    """Collective operations between ranks. All ranks must call them in the same order."""

    patience: float
    """A rank waits so many seconds for another."""

    @property
    def rank(self) -> int:
        """Return the index of this process."""

    @property
    def size(self) -> int:
        """Return the number of ranks."""

    @property
    def local_rank(self) -> int:
        """Return the index of this process among the ranks on its machine."""

    @property
    def local_size(self) -> int:
        """Return the number of ranks on this machine."""

    def average(self, values: Array) -> None:
        """Replace a contiguous float array by its mean over ranks."""

    def gather(self, item: Item) -> list[Item]:
        """Return every rank's item in rank order, on every rank."""


class Link(Protocol):
    """An ordered channel for messages to and from one other rank."""

    def send(self, item: Any) -> None:
        """Send an item to the other rank."""

    def receive(self) -> Any:
        """Wait for the other rank's next item, and return it."""


class Problem(Protocol[SpecType]):
    """The problem that one agent is to learn. Defaults and checks read it, not an environment."""

    @property
    def env_spec(self) -> SpecType:
        """Return the problem's spaces and tasks."""

    @property
    def horizon(self) -> int:
        """Return the largest number of steps in an episode."""

    @property
    def spec(self) -> GoalSpec:
        """Return the goal spec, which computes the rewards of relabeled goals."""

    def published(self, name: str) -> Any:
        """Return what the environment offers under this name, such as an expert, or None."""


class Behavior(Protocol):
    """Chooses actions, in the learner's units, for several episodes at once."""

    @property
    def history(self) -> int:
        """Return how many of an episode's latest observations the behavior acts on."""

    @property
    def info_keys(self) -> Sequence[str]:
        """Return the keys of the entries of `info` that the behavior acts on."""

    def initial_memory(self) -> Columns:
        """Return the memory that one episode starts with, without a batch axis."""

    def act(self, policy_input: PolicyInput, memory: Columns) -> PolicyOutput:
        """Return actions, new memory and extras, with a row for each episode."""


class EpisodeHooks(Stateful, Protocol):
    """The part of a rank's callbacks that the collector and the actors use."""

    @property
    def prepare_episodes(self) -> bool:
        """Return whether any callback is given the environment before a reset."""

    def start_episode(self, environment: Any, seed: int) -> StateDict:
        """Let the callbacks set up an environment, and return what it takes to repeat that."""

    def repeat_start(self, environment: Any, seed: int, stored: StateDict) -> None:
        """Repeat the setup of an episode that is being resumed, leaving the callbacks unchanged."""

    def end_episode(self, episode: Episode) -> None:
        """Show a finished training episode to the callbacks."""

    def pop_messages(self) -> StateDict:
        """Return and clear the messages for the other end of an actor's link.

        Evaluations go to the actor. Logged values and a request to stop come from it.
        """

    def receive_messages(self, messages: StateDict) -> None:
        """Take in what `pop_messages` returned at the other end of the link."""

    def end_round(self) -> None:
        """Tell the callbacks that every environment has taken a step."""


class ExperienceSource(Protocol):
    """Gives the trainer finished experience, one round at a time."""

    @property
    def round_steps(self) -> int:
        """Return the number of environment steps that a round takes on this rank."""

    def collect(self) -> Iterator[Experience]:
        """Advance by one round, and yield the experience that this completed."""

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no episode."""

    def pause(self) -> tuple[list[Experience], int]:
        """Return the pending experience and the rounds that it took, as a job ends early."""

    def state_dict(self) -> StateDict:
        """Return this rank's state for a checkpoint."""

    def resume(self, states: list[StateDict], share: slice | None) -> list[Episode]:
        """Restore a checkpoint, and return the steps of unfinished episodes that cannot go on.

        Without a `share`, `states` holds only this rank's state. With one, the number of ranks has
        changed, and this rank takes that share of the given states.
        """

    def close(self) -> None:
        """Close any environments and connections."""


class Sampler(Stateful, Protocol[BatchType]):
    """Turns stored experience into batches, and says how many updates are due.

    All ranks call it together. If the number of ranks changes, it is given an old rank's state.
    """

    @property
    def has_samples(self) -> bool:
        """Return whether this rank could give a batch."""

    def updates_due(self) -> int:
        """Return the number of updates to make now.

        It is called once at the end of each cycle in which every rank has samples.
        """

    def batches(self, most: int) -> Sequence[BatchType]:
        """Return as many batches as are cheap to make at once, between one and `most`."""

    def report_errors(self, errors: list[Any]) -> None:
        """Take the learner's errors on each of the last batches, if any, to update priorities."""


class Trainer(Protocol[PolicyType]):
    """The interface through which a run drives learning."""

    @property
    def policy(self) -> PolicyType:
        """Return the policy that collects, is evaluated and is saved."""

    @property
    def time(self) -> int:
        """Return the progress in the unit of the run's budget, such as environment steps."""

    @property
    def updates(self) -> int:
        """Return the number of updates so far."""

    @property
    def pretraining(self) -> bool:
        """Return whether it is still learning from stored data, before its time starts."""

    @property
    def between_cycles(self) -> bool:
        """Return whether the ranks have just synchronized, so that a collective costs no wait."""

    @property
    def at_rest(self) -> bool:
        """Return whether evaluating now would disturb no episode."""

    @property
    def fault(self) -> str | None:
        """Return why training must stop, or None. All ranks find that in the same step."""

    def step(self) -> None:
        """Do a short piece of work, after which the run may evaluate, save or stop."""

    def catch_up(self) -> None:
        """Finish the work that `step` has left for later, before evaluating or saving."""

    def pause(self) -> None:
        """Store any pending experience before a job ends early. No environment moves afterward."""

    def pop_metrics(self) -> dict[str, float]:
        """Return the counters, and the means of the metrics since the last call."""

    def diagnose(self, successes: Mapping[str, float | None], last: bool) -> str | None:
        """Return why the agent is not learning, at most once, given its success by task."""

    def shared_state(self) -> StateDict:
        """Return the state that all ranks have in common, for a checkpoint."""

    def load_shared_state(self, state: StateDict) -> None:
        """Restore the state that all ranks have in common."""

    def state_dict(self) -> StateDict:
        """Return the state that is particular to this rank, for a checkpoint."""

    def resume(self, states: list[StateDict], share: slice | None) -> None:
        """Restore this rank's state, or a `share` of the states of another number of ranks."""
