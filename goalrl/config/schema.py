"""The classes of a run's whole config, which has one table for each component.

A value's source is where it came from, such as a file, a flag or a preset. A scene is an
environment that the config's `scene` table builds from a MuJoCo model file.
"""

from dataclasses import dataclass, field
from functools import cache, reduce
from operator import getitem, or_
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tomli_w
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr

from goalrl.config.environment_tables import EnvironmentTables
from goalrl.config.preset import apply_presets
from goalrl.config.presets import (
    ALWAYS_MEASURED_KEYS,
    CONTINUOUS_GOALS,
    MEASURED_KEYS,
    SCHEDULE_PRESETS,
)
from goalrl.config.value_sources import ValueSources
from goalrl.core.settings import Keywords, Settings, Share
from goalrl.core.user_code.imports import module_of
from goalrl.curriculum.base import CurriculumConfig
from goalrl.environments.config import LIMITS, NO_ENVIRONMENT, EnvConfig, Source
from goalrl.environments.scenes import RandomizationConfig
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.imitation.feedback import FeedbackConfig
from goalrl.imitation.tutor import TutorConfig
from goalrl.learners.continuous.ddpg import DDPG, DDPGConfig
from goalrl.learners.registry import AgentConfig, AnyLearnerConfig, find_learner
from goalrl.replay.bonus import BonusConfig
from goalrl.replay.buffers import DemosConfig, SelfImitationConfig
from goalrl.replay.goal_selection import RelabelingConfig
from goalrl.replay.her_buffer import ReplayConfig
from goalrl.rollout.exploration import ExplorationConfig
from goalrl.rollout.goal_choice import GoalChoiceConfig
from goalrl.rollout.relay import RelayConfig
from goalrl.storage.toml_tables import dotted

MOST_EPISODES = 1_000_000
_MEASURED_TABLES = {key.partition(".")[0] for key in MEASURED_KEYS}
_INHERITED_UNLESS_CLEARED = {
    "exploration.max_episode_steps",
    *(f"env.{key}" for key in LIMITS),
    *(f"scene.randomize.{key}" for key in RandomizationConfig.model_fields),
}


class TrainConfig(Settings):
    """The `train` table holds the seed, the budget and the pace of collecting and updating.

    Attributes:
        seed: The seed of all random streams.
        label: The run's name in legends and tables.
        steps: The budget in environment steps, over all ranks. By default it is `base_steps`.
        offline: Whether to learn from `demos.dataset` alone, without taking a step.
        updates: The budget of an offline run, in gradient updates.
        base_steps: The budget of a run that does not set `steps`.
        until_success: Stop once the success rate of every evaluated task reaches this.
        until_return: Stop once the mean return of every evaluated task reaches this.
        warmup_steps: The number of first steps, over all ranks, in which actions are uniformly
            random and no update is made. The warm-up lasts at least until discovery ends. With 0
            there is no discovery.
        environments: The number of copies of the environment. The ranks share them out, and each
            has at least one. With `actors`, it is the number on each actor rank.
        actors: The number of ranks that only collect experience.
        weights_interval: The number of an actor's steps after which it gets fresh weights, at the
            start of its next cycle.
        cycle_length: The number of steps that each environment takes between two bursts of updates.
        updates_per_step: The update-to-data ratio: gradient updates for each step of any rank.
        policy_averaging: The policy that acts, is evaluated and is saved is a running mean of the
            actor's weights over about this many updates. Early in a run it spans at most a
            twentieth of the updates so far.
        device: Where the updates run: "cpu", "cuda" or "cuda:N". With "cuda", the ranks on a
            machine take its GPUs in turn.
        cores: The most CPU cores that a rank may use. By default it uses those that it is given:
            its share of what the machine, the scheduler and any container allow. The number never
            changes a result.
        threads: The number of torch threads, up to the rank's share of the cores.
        checkpoint_interval: The number of steps between checkpoints, over all ranks.
        stall_seconds: How long ranks wait for each other before the run ends with an error.
    """

    seed: NonNegativeInt = 0
    label: Annotated[str, Field(min_length=1)] | None = None
    steps: PositiveInt | None = None
    offline: bool = False
    updates: PositiveInt | None = None
    base_steps: PositiveInt = 100_000
    until_success: Share | None = None
    until_return: float | None = None
    warmup_steps: NonNegativeInt = 1000
    environments: Annotated[int, Field(gt=0, le=2**17)] = 4
    actors: Annotated[int, Field(ge=0, le=100_000)] = 0
    weights_interval: PositiveInt = 200
    cycle_length: Annotated[int, Field(gt=0, le=10_000)] = 10
    updates_per_step: Annotated[float, Field(gt=0, le=1000)] = 0.5
    policy_averaging: PositiveInt = 1
    device: str = "cpu"
    cores: PositiveInt | None = None
    threads: PositiveInt = 1
    checkpoint_interval: PositiveInt = 10_000
    stall_seconds: PositiveFloat = 900

    @property
    def has_threshold(self) -> bool:
        """Return whether an evaluation can end the run before its budget does."""
        return self.until_success is not None or self.until_return is not None

    @property
    def budget(self) -> int:
        """Return the environment steps that the run takes, over all of its ranks."""
        return self.steps or self.base_steps

    def round_steps(self, learners: int) -> int:
        """Return the steps that a learning rank gets per round, from its environments or actors."""
        return self.environments * max(self.actors // learners, 1)

    def all_ranks(self, given: int) -> int:
        """Return the number of ranks to start: those `given` or, if that is one, the actors too."""
        return given + self.actors * (given == 1)


class EvalConfig(Settings):
    """The `eval` table says how often a run evaluates, on which tasks and for how many episodes.

    Attributes:
        interval: The number of steps between evaluations, over all ranks. Without it, a preset
            chooses the schedule. The end of a run is always evaluated.
        most_share: An evaluation is skipped while the earlier ones have taken more than this share
            of the training's steps.
        episodes: The number of episodes for each task. 0 turns evaluation off.
        tasks: The tasks to evaluate during training. By default they are all that are practiced.
    """

    interval: PositiveInt | None = None
    most_share: PositiveFloat | None = None
    episodes: Annotated[int, Field(ge=0, le=MOST_EPISODES)] = 50
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] | None = None


class EvaluationSchedule(NamedTuple):
    """A run evaluates every `interval` steps, unless that has taken over `most_share` of them."""

    interval: int
    most_share: float | None


class CallbackConfig(Settings):
    """An entry of `callbacks` names a callback class and its keyword arguments.

    Attributes:
        name: A subclass of `Callback`, as `module:Class`.
        kwargs: The keyword arguments of its constructor.
    """

    name: str
    kwargs: Keywords = Field(default_factory=dict)


class InitConfig(Settings):
    """The `init` table names the run whose policy is fine-tuned, and says how to start from it.

    Attributes:
        run: The run folder or policy file to start from.
        trust_code: Whether to import the modules, and use the paths, that this run names.
        hold_updates: The number of first updates in which the actor's weights stay fixed, while the
            critics and the normalizer catch up. Raise it if success drops afterwards, as it may
            with a policy file, which has no critics. `dqn`, `tabular` and `tamer` have no separate
            critic, and are not held.
    """

    run: str | None = None
    trust_code: bool = False
    hold_updates: NonNegativeInt = 500


@dataclass(frozen=True)
class _Provenance:
    """This holds the sources of a config's values, and keeps them out of comparisons of configs."""

    sources: ValueSources = field(default_factory=dict, compare=False)


class Config(EnvironmentTables):
    """All hyperparameters and settings of one run, as a frozen object with one attribute per table.

    Make one with `load_config`, which also fills in the defaults that suit the environment. Every
    config key is an attribute, as in `config.learner.batch_size`.

    Attributes:
        env: Which environment is made, and with which arguments, wrappers and limits.
        scene: The MuJoCo model and its task, if the environment is a scene.
        parts: The named parts of the goal that the config declares.
        tasks: The tasks that the config declares or amends, by name.
        learner: The algorithm, its networks and its optimizers.
        agents: The learner of each agent of a team that does not just follow `learner`.
        replay: The replay buffer and hindsight experience replay (HER).
        exploration: The action noise and the length of exploring episodes.
        relay: How guides lead exploration toward an object.
        curriculum: How the task of each episode is chosen.
        relabeling: The plug-in that chooses hindsight goals.
        bonus: The plug-in that adds an exploration bonus to rewards.
        goal_choice: The plug-in that chooses the goals of exploring episodes.
        callbacks: The callbacks that the run calls.
        demos: The dataset of demonstrations, and how it is learned from.
        self_imitation: How the policy imitates its successful episodes.
        tutor: How a scripted tutor demonstrates during training.
        feedback: How a tutor's comments stand in for rewards.
        init: The run that is fine-tuned.
        train: The seed, the budget and the pace of updates.
        eval: The evaluations during training.
    """

    parts: dict[str, PartConfig] = Field(default_factory=dict)
    tasks: dict[str, TaskConfig] = Field(default_factory=dict)
    learner: AnyLearnerConfig = DDPGConfig()
    agents: dict[str, AgentConfig] = Field(default_factory=dict)
    replay: ReplayConfig = ReplayConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    relay: RelayConfig = RelayConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    relabeling: RelabelingConfig = RelabelingConfig()
    bonus: BonusConfig = BonusConfig()
    goal_choice: GoalChoiceConfig = GoalChoiceConfig()
    callbacks: tuple[CallbackConfig, ...] = ()
    demos: DemosConfig = DemosConfig()
    self_imitation: SelfImitationConfig = SelfImitationConfig()
    tutor: TutorConfig = TutorConfig()
    feedback: FeedbackConfig = FeedbackConfig()
    init: InitConfig = InitConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    _provenance: _Provenance = PrivateAttr(default_factory=_Provenance)

    @property
    def value_sources(self) -> ValueSources:
        """Return the source of each dotted key that does not have its plain default."""
        return self._provenance.sources

    @property
    def stated(self) -> frozenset[str]:
        """Return the dotted keys that were written down, and so are not left to defaults."""
        return frozenset(key for key, source in self.value_sources.items() if source.stated)

    def states(self, key: str) -> bool:
        """Return whether that key is stated, or any key in the table of that name."""
        return any(f"{stated}.".startswith(f"{key}.") for stated in self.stated)

    @property
    def typed(self) -> frozenset[str]:
        """Return the stated keys that come from the user, and not from one of goalrl's recipes."""
        return frozenset(key for key, source in self.value_sources.items() if source.typed)

    @property
    def training_modules(self) -> set[str]:
        """Return the user's modules that training imports, and that a loaded policy does not."""
        names = self.curriculum.name, self.relabeling.name, self.bonus.name, self.goal_choice.name
        return set(map(module_of, [*names, *(callback.name for callback in self.callbacks)])) - {""}

    @property
    def offline(self) -> bool:
        """Return whether the run learns from its dataset alone, and so counts updates."""
        return self.train.offline or self.demos.cloning_only

    @property
    def budget(self) -> int:
        """Return the run's length, in updates if it is offline and otherwise in steps."""
        if self.offline:
            return self.train.updates or self.demos.cloning_updates
        return self.train.budget

    @property
    def evaluation_schedule(self) -> EvaluationSchedule:
        """Return the schedule that `eval.interval` states, or without it that of the presets."""
        if self.eval.interval is not None:
            return EvaluationSchedule(self.eval.interval, self.eval.most_share)
        defaults = reduce(or_, apply_presets(SCHEDULE_PRESETS, self)[0])
        most_share = self.eval.most_share or defaults["eval.most_share"]
        return EvaluationSchedule(defaults["eval.interval"], most_share)

    @property
    def starts_at_random(self) -> bool:
        """Return whether training may begin with random actions."""
        repeats_discovery = bool(self.demos.dataset and self.relay.discovery_steps)
        wanted = self.train.warmup_steps > 0 or repeats_discovery
        return wanted and not (self.init.run or self.offline)

    @property
    def may_discover(self) -> bool:
        """Return whether a relay is wanted, and neither declared nor looked for yet."""
        wanted = self.relay.enabled and self.relay.discovery_steps is None
        return wanted and not (self.tasks or self.parts)

    @property
    def discovers(self) -> bool:
        """Return whether the run has yet to look for a relay."""
        return self.may_discover and self.starts_at_random

    @property
    def open_keys(self) -> list[str]:
        """Return the dotted keys that are left to discovery, which `to_table` leaves out."""
        if not self.discovers:
            return []
        values, stated = dict(dotted(self.model_dump(include=_MEASURED_TABLES))), self.stated
        return [
            key
            for key in MEASURED_KEYS
            if key in values
            and key not in stated
            and (key in ALWAYS_MEASURED_KEYS or values[key] == provisional_defaults()[key])
        ]

    def with_value_sources(self, sources: ValueSources) -> "Config":
        """Return a copy whose values have these sources, in place of those that they had."""
        config = self.model_copy()
        config._provenance = _Provenance(sources)
        return config

    def with_train(self, **changes: Any) -> "Config":
        """Return a copy with these keys of the `train` table changed, without validating them."""
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def with_source(self, source: Source | None) -> "Config":
        """Return a copy whose environment comes from this id, factory or object, if given."""
        return self if source is None else self.with_env(self.env.with_source(source))

    def with_env(self, env: EnvConfig) -> "Config":
        """Return a copy with this environment and its scene."""
        return self.model_copy(update={"env": env, "scene": env.scene})

    def with_model_in(self, folder: Path) -> "Config":
        """Return a copy that reads its scene's model from the folder, if that holds a copy."""
        return self.with_env(self.env.with_model_in(folder))

    def to_table(self) -> dict[str, Any]:
        """Return the nested tables that `load_config` and `validate_whole` read back as this run.

        They leave out the keys that are left to discovery, and those that the learner never reads.
        """
        table = self.model_dump(mode="json", exclude_none=True)
        # Only declared keys are written, since a default would amend the environment's tasks.
        declared = self.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        table.update({key: declared.get(key) for key in ("parts", "tasks")})
        for key in (*self.open_keys, *find_learner(self.learner.name).needs.meaningless_keys):
            *path, last = key.split(".")
            agents = table["agents"].values() if path == ["learner"] else ()
            for holder in (reduce(lambda outer, name: outer.get(name, {}), path, table), *agents):
                holder.pop(last, None)
        if self.discovers and "exploration.max_episode_steps" in self.stated:
            table["exploration"].setdefault("max_episode_steps", "none")
        # What the user has cleared must not come back from the --init run when this is read.
        for key in self.stated & _INHERITED_UNLESS_CLEARED if self.init.run else ():
            *path, last = key.split(".")
            reduce(getitem, path, table).setdefault(last, "none")
        return {key: value for key, value in table.items() if value}

    def to_toml(self) -> str:
        """Return the text of the run's config.toml."""
        return tomli_w.dumps(self.to_table())


@cache
def provisional_defaults() -> dict[str, Any]:
    """Return the values that discovery may replace: those of DDPG with continuous goals.

    Discovery's presets were tuned from these, so a learner or preset that chose another value keeps
    it. It also follows that a table which leaves a key open can be read without its environment.
    """
    plain = Config(env=EnvConfig(id=NO_ENVIRONMENT)).model_dump(include=_MEASURED_TABLES)
    assert isinstance(CONTINUOUS_GOALS.values, dict)
    values = dict(dotted(plain)) | CONTINUOUS_GOALS.values | dict(dotted(DDPG.defaults))
    return {key: values[key] for key in MEASURED_KEYS if key not in ALWAYS_MEASURED_KEYS}
