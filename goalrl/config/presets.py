"""Every default that depends on the kind of run, as ordered lists of named presets.

A later preset wins over an earlier one, and a value that the user or a recipe states wins over all.
A key that no preset sets has the plain default of its config class. `PRESETS` apply when a config
is loaded, `DISCOVERY_PRESETS` when discovery ends, and `SCHEDULE_PRESETS` while the run trains.

`make reference` generates docs/reference/defaults.md from this file.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from goalrl.config.preset import Computed, Preset

if TYPE_CHECKING:
    from goalrl.config.run_facts import RunFacts
    from goalrl.config.schema import Config

ENOUGH_DEMONSTRATIONS = 50
_PACED_INTERVAL = 1000
_SLOW_CROSSING = 20


def default_learner(run: RunFacts) -> str:
    """Return the name of the learner for a run that names none."""
    if run.is_team:
        return "maddpg"
    if run.discrete:
        return "dqn"
    if run.given.train.offline:
        return "iql"
    grasps = run.given.scene is not None and run.given.scene.grasps
    return "ddpg" if grasps or (run.has_goals and not run.expert) else "sac"


def _has_scene_object(run: RunFacts) -> bool:
    """Return whether a run is to explore from scratch, in a scene that moves more than its tool."""
    scene = run.given.scene
    explores = run.given.discovers and not run.has_dataset and run.suits_family("continuous-goals")
    return scene is not None and scene.moved != (scene.tool,) and explores


def _discount(step_limit: int, crossing_steps: float = math.inf, most: float = 0.99) -> float:
    """Return the discount for a horizon of a third of the step limit, or 1.2 crossings if less."""
    horizon = min(step_limit / 3, 1.2 * crossing_steps)
    return round(_clip(1 - 1 / horizon, 0.9, most), 3)


def _episode_cut(steps: float, step_limit: int, least: int = 30) -> int | None:
    """Return a length of at least `least` steps for exploring episodes, if below the limit."""
    return round(length) if (length := max(steps, least)) < step_limit else None


def _clip(value: float, least: float, most: float) -> float:
    """Return the nearest value within the bounds."""
    return min(max(value, least), most)


def _next_share(run: RunFacts) -> float:
    """Return the share of goals that are relabeled as reached by the very next step."""
    return 0.0 if run.given.demos.tolerance else 0.2


# These three have names because other modules read their values too.
CONTINUOUS_GOALS: Preset[RunFacts] = Preset(
    "continuous goals",
    "with goals and continuous actions, but not to on-policy learners or tuned experts",
    lambda run: (
        run.has_goals
        and run.suits_family("continuous-goals")
        and not (run.discrete or run.expert_defaults)
    ),
    {
        "learner.learning_rate": 0.002,
        "learner.weight_decay": 0.1,
        "learner.schedule": "cosine",
        "replay.keep_met": 0.1,
        "replay.relabel.future": 0.6,
        "replay.relabel.past_desired": 0.2,
        "train.warmup_steps": 500,
        "train.policy_averaging": 300,
    },
)
TEAM_WITH_GOALS: Preset[RunFacts] = Preset(
    "team with goals",
    "to a team that has goals, and to each of its agents",
    lambda run: run.is_team and run.has_goals,
    {
        "learner.hidden_sizes": [128, 128, 128],
        "learner.output_l2": 0.03,
        "learner.target_rate": 0.02,
        "exploration.noise": 0.2,
        "exploration.random_actions": 0.1,
    },
)
ONE_INSTANCE: Preset[RunFacts] = Preset(
    "one instance",
    "to an environment that cannot be copied, such as a real robot",
    lambda run: run.given.env.one_instance,
    {"train.environments": 1},
)

PRESETS: tuple[Preset[RunFacts], ...] = (
    Preset(
        "environment",
        "to every run",
        lambda run: True,
        {
            "learner.name": Computed(
                "`maddpg` for a team, or else `dqn` for discrete actions, or else `iql` offline. "
                "Any other run gets `ddpg` if it has goals and is not an expert, or is a scene "
                "that grasps, and otherwise `sac`",
                default_learner,
            ),
            "env.max_episode_steps": Computed(
                "the environment's step limit", lambda run: run.step_limit
            ),
            "learner.discount": Computed(
                "0.99 without goals. With goals it is set for a horizon of a third of the step "
                "limit, between 0.9 and 0.99",
                lambda run: _discount(run.step_limit) if run.has_goals else 0.99,
            ),
            "replay.capacity": Computed(
                "the key's default, or as many rows as fit in 4 GB if that is fewer, but at least "
                "two episodes",
                lambda run: run.replay_capacity(most_bytes=4 * 10**9),
            ),
        },
        "A step limit usually leaves several times the steps that a task needs.",
    ),
    Preset(
        "short evaluations",
        "unless a threshold lets an evaluation end the run",
        lambda run: not run.has_threshold,
        {
            "eval.episodes": Computed(
                "as many as fit in 2,500 steps over all evaluated tasks, between 10 and 50",
                lambda run: _clip(2500 // (run.evaluated_tasks * run.step_limit), 10, 50),
            )
        },
    ),
    CONTINUOUS_GOALS,
    Preset(
        "no discovery",
        "where the environment has no goal space, or the learner cannot learn from random steps",
        lambda run: not (run.has_goal_space and run.suits_family("discovery")),
        {"relay.discovery_steps": 0},
    ),
    Preset(
        "learner",
        "to every run",
        lambda run: True,
        Computed(
            "[the learner's defaults](#each-learners-defaults)", lambda run: run.learner.defaults
        ),
    ),
    TEAM_WITH_GOALS,
    Preset(
        "agents' learners",
        "to a team without goals",
        lambda run: run.is_team and not run.has_goals,
        Computed("the defaults of each agent's learner", lambda run: run.agent_defaults),
        "If one agent needs noise to explore, all agents get it.",
    ),
    Preset(
        "team without goals",
        "to a team without goals",
        lambda run: run.is_team and not run.has_goals,
        {
            "learner.discount": Computed(
                "set for a horizon of a third of the step limit, between 0.95 and 0.99",
                lambda run: round(_clip(1 - 3 / run.step_limit, 0.95, 0.99), 3),
            ),
            "replay.absorbing_endings": False,
        },
    ),
    Preset(
        "learner with goals",
        "with goals",
        lambda run: run.has_goals,
        Computed(
            "those that an [on-policy learner](learners.md#on-policy-learners) or "
            "[MuZero](planning.md) has for goals",
            lambda run: run.learner.needs.goal_defaults,
        ),
    ),
    Preset(
        "memory",
        "to an off-policy learner with [`learner.memory`](learners.md#memory)",
        lambda run: run.has_memory and run.suits_family("memory"),
        {
            "learner.batch_size": 32,
            "learner.target_interval": 1,
            "train.updates_per_step": 0.2,
            "replay.n_step": Computed(
                "1 with goals, and 3 without", lambda run: 1 if run.has_goals else 3
            ),
        },
        "A batch holds sequences, so each update sees many more steps. Multi-step returns are "
        "wrong for goals that are relabeled in hindsight.",
    ),
    Preset(
        "tuned expert",
        "to `goalrl expert`, if the learner has separate defaults as an expert, as `sac` does",
        lambda run: run.expert_defaults,
        Computed("[those defaults](#each-learners-defaults)", lambda run: run.expert_defaults),
    ),
    Preset(
        "tuned expert's evaluations",
        "to the same runs",
        lambda run: run.expert_defaults,
        {
            "eval.episodes": Computed(
                "50 if the threshold is a success rate, and 10 if it is a return",
                lambda run: 50 if run.stops_at_success else 10,
            )
        },
        "Ten episodes estimate a mean return well enough, but not a success rate.",
    ),
    Preset(
        "expert with goals",
        "to `goalrl expert` with goals, if you give no threshold",
        lambda run: run.expert and run.has_goals and not run.given.train.has_threshold,
        {"train.until_success": 0.9},
    ),
    Preset(
        "expert without goals",
        "to `goalrl expert` without goals, if you give no threshold",
        lambda run: run.expert and not run.has_goals and not run.given.train.has_threshold,
        {
            "train.until_return": Computed(
                "the environment's registered `reward_threshold`",
                lambda run: run.registered_threshold(),
            )
        },
    ),
    Preset(
        "scene",
        "to a [scene](scenes.md)",
        lambda run: run.given.scene is not None,
        {"learner.common_goal_scale": True},
        "An object's height on a table hardly varies. Scaled up like x and y, it would tell the "
        "critic which goals came from hindsight, and little would carry over to the real ones.",
    ),
    Preset(
        "object in a scene",
        "to DDPG, SAC and their like, in a scene with an object that a relay is to lead to",
        lambda run: _has_scene_object(run) and run.learner.gives_errors and not run.has_memory,
        {"replay.n_step": 3},
        "Commands are ramped and arrive late, so an action shows its effect only after some steps.",
    ),
    Preset(
        "state beside images",
        "to an environment that gives [a state too](images.md#a-state-beside-the-images)",
        lambda run: run.state_keys and not run.is_team,
        {"learner.privileged": Computed("the keys of that state", lambda run: run.state_keys)},
        "A policy that saw the state would not learn to see.",
    ),
    Preset(
        "images",
        "with images and continuous actions, to DDPG, SAC, behavior cloning and their like, unless "
        "they have a memory",
        lambda run: run.has_images and run.learner.needs.shares_encoder and not run.has_memory,
        {
            "learner.shared_encoder": Computed(
                "true, unless the critics see a state", lambda run: not run.privileged
            ),
            "replay.image_shift": Computed(
                "2, or 0 with a frozen encoder or where goals are vectors",
                lambda run: 0 if run.has_frozen_encoder or run.has_goal_coordinates else 2,
            ),
            "learner.batch_size": 64,
            "learner.learning_rate": 0.001,
        },
        "Convolutions cost far more than the dense layers, so a frame should pass them only once. "
        "A shifted image would misplace things against a goal's coordinates.",
    ),
    Preset(
        "vector environment",
        "to a Gymnasium vector environment",
        lambda run: run.sub_environments,
        {"train.environments": Computed("its `num_envs`", lambda run: run.sub_environments)},
    ),
    ONE_INSTANCE,
    Preset(
        "control period",
        "to a [real robot](real-robots.md) with `env.control_period`",
        lambda run: run.given.env.control_period is not None,
        {
            "train.checkpoint_interval": _PACED_INTERVAL,
            "eval.episodes": Computed(
                "10, or 20 with a threshold", lambda run: 20 if run.has_threshold else 10
            ),
        },
        "A robot's steps are slow and costly.",
    ),
    Preset(
        "demonstrations",
        "with a dataset",
        lambda run: run.has_dataset,
        {"train.warmup_steps": 0},
        "A cloned policy explores better than uniform actions do.",
    ),
    Preset(
        "few demonstrations",
        f"with fewer than {ENOUGH_DEMONSTRATIONS} [demonstrations]"
        "(imitation.md#a-few-demonstrations), a goal space and continuous actions, but not "
        "offline, with `--init` or on one instance",
        lambda run: run.has_few_demonstrations,
        {"demos.cloning_updates": 1000, "demos.filter": True, "train.updates_per_step": 1.0},
        "A clone of so few does not reach the goal, so the run must still explore. The "
        "demonstrations make more updates worthwhile.",
    ),
    Preset(
        "discovery beside demonstrations",
        "to the same runs, if they could use discovery",
        lambda run: (
            run.has_few_demonstrations and run.suits_family("discovery") and run.given.may_discover
        ),
        {"train.warmup_steps": 1},
        "Discovery takes the uniform steps that it needs, but a warm-up of 0 would allow none.",
    ),
    Preset(
        "demonstrations in place of discovery",
        "to every other run with a dataset",
        lambda run: run.has_dataset and not run.has_few_demonstrations,
        {"relay.discovery_steps": 0},
        "Many demonstrations show the way, and a robot that was given some should not move at "
        "random.",
    ),
    Preset(
        "offline",
        "to an [offline run](offline.md#defaults), and to the learner `bc`",
        lambda run: run.offline,
        {
            "learner.learning_rate": 0.001,
            "learner.weight_decay": 0.1,
            "learner.schedule": "constant",
            "demos.cloning_updates": 0,
            "demos.relabel.future": 1.0,
            "train.updates": 50_000,
            "train.policy_averaging": 300,
        },
        "An action that is cloned toward a goal from another episode is only noise.",
    ),
    Preset(
        "offline with a critic",
        "offline, unless the run only clones",
        lambda run: run.offline and not run.only_clones,
        {"replay.n_step": 3, "train.updates": 30_000},
    ),
    Preset(
        "offline with goals",
        "offline, with goals",
        lambda run: run.offline and run.has_goals,
        {
            "learner.discount": Computed(
                "set for a horizon of two thirds of the step limit, between 0.9 and 0.99",
                lambda run: _discount(2 * run.step_limit),
            )
        },
        "The data take longer ways to a goal than a trained policy does.",
    ),
    Preset(
        "no environment",
        "offline, without an environment",
        lambda run: (run.offline or run.only_clones) and not run.given.env.exists,
        {"env.max_episode_steps": None, "demos.held_out": 0.05, "eval.episodes": 0},
        "The episodes of a dataset do not say how long the task takes.",
    ),
    Preset(
        "critic without an environment",
        "to the same runs, unless they only clone",
        lambda run: run.offline and not run.given.env.exists and not run.only_clones,
        {
            "demos.relabel.future": Computed(
                "0.9 with `demos.tolerance`, and 0.7 without",
                lambda run: round(0.9 - _next_share(run), 1),
            ),
            "demos.relabel.next": Computed(
                "0 with `demos.tolerance`, and 0.2 without", _next_share
            ),
            "demos.relabel.past_achieved": 0.1,
        },
    ),
    Preset(
        "stitching",
        "offline with a critic, goals and an environment, if the dataset's median episode lasts at "
        "most a third of the step limit",
        lambda run: run.needs_stitching,
        {
            "learner.discount": Computed(
                "set for a horizon of a third of the step limit, between 0.9 and 0.998",
                lambda run: _discount(run.step_limit, most=0.998),
            ),
            "learner.weight_decay": 0.0,
            "learner.target_interval": 1,
            "learner.target_rate": 0.1,
            "replay.keep_met": 0.5,
            "replay.n_step": Computed(
                "a thirtieth of the step limit, between 1 and 50",
                lambda run: _clip(round(run.step_limit / 30), 1, 50),
            ),
            "demos.relabel.future": 0.5,
            "demos.relabel.past_achieved": 0.5,
        },
        "Only goals from other episodes join short episodes into long ones. Values must travel "
        "across many episodes, and none of those shows how to stay at a goal.",
    ),
    Preset(
        "learner for stitching",
        "to the same runs, if there are no images and every task has a goal",
        lambda run: run.needs_stitching and run.has_only_vector_goals,
        Computed(
            "those that the learner has [for stitching](offline.md#defaults)",
            lambda run: run.learner.needs.stitching_defaults,
        ),
    ),
)


class Measurements(NamedTuple):
    """What discovery has found out about an environment.

    Attributes:
        step_limit: The most steps that an episode takes.
        crossing_steps: The steps that it takes to get to the goal, or infinity if unknown. With
            several objects, this is for one of them.
        dense: Whether the reward is dense.
        has_object: Whether an end effector moves an object, and the learner suits those presets.
        coasts: Whether that object slides on after it is struck.
        mirrorable: Whether the replay buffer could mirror the run's transitions.
        self_contained: Whether the environment is a simulator that can be copied freely.
        grasps: Whether the environment says that the policy drives a gripper.
        objects: The most objects that one task has to move.
        has_memory: Whether the learner has a recurrent network.
    """

    step_limit: int
    crossing_steps: float
    dense: bool = False
    has_object: bool = False
    coasts: bool = False
    mirrorable: bool = False
    self_contained: bool = False
    grasps: bool = False
    objects: int = 1
    has_memory: bool = False

    def episode_cut(self, crossings: float, least: int = 30) -> int | None:
        """Return the length of exploring episodes that gives each object so many crossings."""
        return _episode_cut(crossings * self.objects * self.crossing_steps, self.step_limit, least)


_MEASURED_HORIZON: Preset[Measurements] = Preset(
    "measured horizon",
    "after every discovery",
    lambda found: True,
    {
        "learner.discount": Computed(
            "set for a horizon of 1.2 crossings or, if less, a third of the step limit, "
            "between 0.9 and 0.99",
            lambda found: _discount(found.step_limit, found.crossing_steps),
        ),
        "exploration.max_episode_steps": Computed(
            "3.2 crossings for each object and at least 30 steps, if that is below the step limit",
            lambda found: found.episode_cut(3.2),
        ),
    },
    "A horizon longer than the way to a goal makes values harder to learn. After a few crossings, "
    "an episode has usually reached its goal or got stuck, and a new one teaches more.",
)
_DENSE_REWARD: Preset[Measurements] = Preset(
    "dense reward",
    "where the reward is dense",
    lambda found: found.dense,
    {"learner.action_l2": 0.03},
    "A dense reward differs less between actions, so the usual penalty would outweigh it.",
)

_TO_SUITABLE_LEARNERS = (
    "to a learner for continuous actions that supports prioritized replay, as DDPG and SAC do"
)
DISCOVERY_PRESETS: tuple[Preset[Measurements], ...] = (
    _MEASURED_HORIZON,
    _DENSE_REWARD,
    Preset(
        "object",
        f"{_TO_SUITABLE_LEARNERS}, where an end effector moves an object that does not coast",
        lambda found: found.has_object and not found.coasts,
        {"learner.batch_size": 128, "learner.target_interval": 3, "train.updates_per_step": 1.0},
        "Contacts are rare. Twice as many updates, on batches of half the size, get more from "
        "them at little cost.",
    ),
    Preset(
        "positions",
        "to the same runs",
        lambda found: found.has_object and not found.coasts,
        {"learner.common_goal_scale": True},
        "This is for the same reason as in a scene.",
    ),
    Preset(
        "slow end effector",
        f"to the same runs, if a crossing takes {_SLOW_CROSSING} steps or more and the learner has "
        "no memory",
        lambda found: (
            found.has_object
            and not (found.coasts or found.has_memory)
            and _SLOW_CROSSING <= found.crossing_steps < math.inf
        ),
        {"replay.n_step": 3},
        "One step changes so little that its effect on the value is lost in the critic's error.",
    ),
    Preset(
        "simulated object",
        "to the same runs, if the environment is a [self-contained simulator](cores.md)",
        lambda found: found.has_object and not found.coasts and found.self_contained,
        {"train.environments": 8},
        "Acting and sampling cost less for each step in larger batches. Such a task takes too many "
        "steps for the longer wait for its episodes to matter.",
    ),
    Preset(
        "grasping",
        "to the same runs, if the policy drives a gripper",
        lambda found: found.has_object and found.grasps,
        {
            "learner.discount": Computed(
                "set for a horizon of 0.75 crossings, between 0.9 and 0.99",
                lambda found: _discount(found.step_limit, found.crossing_steps * 0.625),
            ),
            "exploration.max_episode_steps": Computed(
                "two crossings for each object and at least 25 steps, if that is below the "
                "step limit",
                lambda found: found.episode_cut(2, least=25),
            ),
            "learner.learning_rate": 0.001,
            "replay.prioritized": True,
        },
        "A few steps of each episode decide whether the grasp succeeds. Short episodes have more "
        "of those, and prioritized replay returns to them.",
    ),
    Preset(
        "coasting object",
        f"{_TO_SUITABLE_LEARNERS}, where the object slides on after most hits",
        lambda found: found.coasts,
        {
            "learner.discount": Computed(
                "set for a horizon of half the step limit, and at most 0.99",
                lambda found: round(min(1 - 2 / found.step_limit, 0.99), 3),
            ),
            "exploration.max_episode_steps": Computed(
                "0.8 of the step limit and at least 30 steps, if that is below the limit",
                lambda found: _episode_cut(0.8 * found.step_limit, found.step_limit),
            ),
            "learner.learning_rate": 0.001,
            "learner.weight_decay": 0.03,
            "learner.schedule_end": 0.05,
            "learner.target_interval": 2,
            "exploration.noise": 0.1,
            "exploration.random_actions": 0.05,
            "replay.relabel.future": 0.4,
            "replay.relabel.final": 0.2,
            "replay.relabel.past_desired": 0.1,
            "replay.keep_stray": 0.05,
            "replay.prioritized": True,
            "train.policy_averaging": 500,
        },
        "The slide takes its time, however fast the end effector is. One hit decides the episode, "
        "so it must be exact. Replay favors those few steps and the places where the object came "
        "to rest, but not places far from all goals.",
    ),
    Preset(
        "mirror images",
        f"{_TO_SUITABLE_LEARNERS}, where there is an end effector that does not grasp, and "
        "transitions [can be mirrored](replay.md#mirror-images)",
        lambda found: found.mirrorable and not found.grasps,
        {"replay.mirror_steps": 50_000},
        "Mirror images help most early on, and ending them limits the harm of an inexact symmetry.",
    ),
)
MEASURED_KEYS = tuple(dict.fromkeys(key for preset in DISCOVERY_PRESETS for key in preset.keys))
"""Discovery may set these keys."""
ALWAYS_MEASURED_KEYS = (*_MEASURED_HORIZON.keys, *_DENSE_REWARD.keys)
"""Discovery replaces any default of these keys. For the others, see `provisional_defaults`."""

SCHEDULE_PRESETS: tuple[Preset[Config], ...] = (
    Preset(
        "evaluation schedule",
        "to every such run",
        lambda config: True,
        {"eval.interval": 5000, "eval.most_share": 0.15},
    ),
    Preset(
        "evaluations with a threshold",
        "where an evaluation can end the run",
        lambda config: config.train.has_threshold,
        {"eval.most_share": 0.5},
    ),
    Preset(
        "evaluations with a control period",
        "to a real robot with `env.control_period`",
        lambda config: config.env.control_period is not None,
        {"eval.interval": _PACED_INTERVAL},
    ),
)
