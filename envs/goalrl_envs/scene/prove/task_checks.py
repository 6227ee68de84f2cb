"""These checks play a task: with its script, by doing nothing, and with random actions."""

from collections import Counter
from collections.abc import Collection
from statistics import median, mode

import numpy as np

from goalrl_envs.scene.inspect.kinematic_tree import FREE
from goalrl_envs.scene.inspect.scene_model import Keypoint, SceneModel
from goalrl_envs.scene.prove.finding import SCRIPT, Finding
from goalrl_envs.scene.prove.grasp_check import check_grasps, joint_resistance
from goalrl_envs.scene.prove.mechanism import UNSTABLE, Mechanism
from goalrl_envs.scene.prove.trial import Actor, Outcome, TrialScene
from goalrl_envs.scene.settings import SceneSettings

_EPISODES = 8
# A trial ends after this many episodes if they all go as they should.
_CONCLUSIVE = 4
# It passes at the first share of its episodes. A cure has to do better, or it might be chance.
_PASSING, _CURED = 0.6, 0.85
# Doing nothing may solve the first share of the episodes, and must not solve the second.
_EASY, _TRIVIAL = 0.3, 0.85
# The script gets at least this many steps, so that short episodes are not taken for a fault.
_FEWEST_STEPS = 50
# Goals that span less than this fraction of the arm's length are no task for it.
_CRAMPED = 0.03
_RANDOM_EPISODES = 10
_LAYOUT_KEYS = ("goal_low", "start_low", "start_pose", "tool_low", "tool_high", "tolerance")
_CONTROL_KEYS = ("upright", "actuators", "control_ranges", "servos", "gravity_compensation")
_STEP_KEYS = ("tool_step", "joint_steps", "control_period", "speed_fraction")
_SPEED_KEYS = (*_STEP_KEYS, "limits.tool_speed", "limits.joint_speed")


class TaskChecks:
    """This checks the tasks of a calibrated scene.

    Args:
        scene: The scene's model.
        settings: Its complete settings.
        given: The dotted keys that the user has set. A message blames no others.
        horizon: The most steps that an episode has.
    """

    def __init__(
        self, scene: SceneModel, settings: SceneSettings, given: Collection[str], horizon: int
    ) -> None:
        self._scene, self._settings, self._given, self._horizon = scene, settings, given, horizon
        self._trial = TrialScene(settings)
        self._expert = self._trial.scripted_expert()

    @property
    def has_script(self) -> bool:
        """Return whether every task has a script."""
        return self._expert is not None

    def check_goals(self) -> Finding:
        """Return whether the goals ask for a motion: doing nothing must seldom reach them."""
        return _worst([self._check_goals(keypoint) for keypoint in self._scene.moved])

    def check_grasps(self) -> list[Finding]:
        """Return whether the gripper holds the objects that it has to lift, if there are any."""
        findings = check_grasps(self._trial, self._scene, self._settings)
        return [_worst(findings)] if findings else []

    def check_script(self, *, is_cure: bool = False) -> Finding:
        """Return whether the script solves each task, and if it does not, what went wrong."""
        if self._expert is None:
            return Finding(SCRIPT, "ok", f"no script is tried, since {self._lack_of_a_script()}.")
        act = self._expert.act
        return _worst([self._check_script(act, moved, is_cure) for moved in self._scene.moved])

    def check_random_actions(self) -> Finding:
        """Return how random actions fare, which is how training begins."""
        random, shape = np.random.default_rng(0), self._trial.action_space.shape
        sentences, crashes = [], 0
        for keypoint in self._scene.moved:
            name = keypoint.task
            outcomes = [
                self._trial.play(lambda _: random.uniform(-1, 1, shape), name, seed, self._horizon)
                for seed in range(_RANDOM_EPISODES)
            ]
            broken = sum(bool(outcome.broken_limits) for outcome in outcomes)
            crashes = max(crashes, broken)
            sentences.append(
                f"of {len(outcomes)} episodes, they move {self._label(keypoint)} in "
                f"{sum(outcome.moved for outcome in outcomes)}, hold its goal in "
                f"{_successes(outcomes)} and break a limit in {broken}"
            )
        message = "; ".join(sentences) + "."
        return Finding("random actions", "ok" if crashes < _RANDOM_EPISODES else "warning", message)

    def _check_goals(self, keypoint: Keypoint) -> Finding:
        """Return whether the goals of one moved body ask for a motion."""
        name, settings, arm = keypoint.task, self._settings, self._scene.working_arm
        low, high = (np.array(settings.of(key, name)) for key in ("goal_low", "goal_high"))
        width, tolerance = float((high - low).max()), settings.of("tolerance", name)
        is_fitted = keypoint is self._scene.tool and "goal_low" not in self._given
        if is_fitted and arm is not None and width < _CRAMPED * arm.length:
            ranges = "the ranges of its joints and servos"
            narrowed = self._set_keys("actuators", "control_ranges", "start_pose", "start_low")
            return Finding(
                "doing nothing",
                "warning" if narrowed or settings.orientation else "fault",
                f"the goals of {name!r} span only {1000 * width:.2g} mm, on an arm that is "
                f"{arm.length:.2g} m long. Check {narrowed or ranges}.",
            )
        outcomes: list[Outcome] = []
        for seed in range(_EPISODES):
            outcomes.append(self._trial.play(self._trial.do_nothing, name, seed, self._horizon))
            if len(outcomes) == _CONCLUSIVE and not _successes(outcomes):
                break
        share = _successes(outcomes) / len(outcomes)
        count = f"{_successes(outcomes)} of {len(outcomes)} episodes"
        count = f"{self._label(keypoint)} ends at its goal in {count}"
        if share <= _EASY:
            return Finding("doing nothing", "ok", f"{count}.")
        cause = f"Its goals span {width:.2g} m, and the tolerance is {tolerance:.2g} m."
        if any(outcome.moved for outcome in outcomes):
            cause = "It falls or rolls there by itself."
        keys = self._set_keys("tolerance", "goal_low", "goal_high", "start_low", "start_high")
        return Finding(
            "doing nothing",
            "fault" if share > _TRIVIAL else "warning",
            f"with no action at all, {count}. {cause}" + f" Check {keys}." * bool(keys),
        )

    def _check_script(self, act: Actor, keypoint: Keypoint, is_cure: bool) -> Finding:
        """Return whether the script succeeds in enough episodes of one task."""
        least, steps = _CURED if is_cure else _PASSING, max(self._horizon, _FEWEST_STEPS)
        outcomes: list[Outcome] = []
        for seed in range(_EPISODES):
            outcomes.append(self._trial.play(act, keypoint.task, seed, steps))
            failures = len(outcomes) - _successes(outcomes)
            is_sure = len(outcomes) == _CONCLUSIVE and not (failures or is_cure)
            if is_sure or failures > (1 - least) * _EPISODES:
                break
        count = (
            f"the script brings {self._label(keypoint)} to its goal in {_successes(outcomes)} of "
            f"{len(outcomes)} episodes"
        )
        if _successes(outcomes) < least * len(outcomes):
            is_fault, cause = self._explain(keypoint, outcomes)
            return Finding(SCRIPT, "fault" if is_fault else "warning", f"{count}. {cause}")
        needed = median(outcome.steps for outcome in outcomes if outcome.steps is not None)
        if needed > self._horizon:
            message = f"{count}, but needs about {needed:.0f} steps, and they have {self._horizon}."
            return Finding("episode length", "warning", f"{message} Raise env.max_episode_steps.")
        return Finding(SCRIPT, "ok", f"{count}, with a median of {needed:.0f} steps.")

    def _explain(self, keypoint: Keypoint, outcomes: list[Outcome]) -> tuple[bool, str]:
        """Return whether the script's failures show that no policy could do better, and why."""
        failures = [outcome for outcome in outcomes if outcome.steps is None]
        name, half, model = keypoint.name, len(failures) / 2, self._scene.model
        if sum(outcome.diverged for outcome in failures) >= half:
            return True, f"The simulation {UNSTABLE}"
        broken = Counter(pair for outcome in failures for pair in outcome.broken_limits.items())
        limits = Counter(key for outcome in failures for key in outcome.broken_limits)
        obstacles = [outcome.obstacle for outcome in failures if outcome.obstacle]
        if limits["avoid"] >= half or (len(obstacles) >= half and not self._settings.grasps):
            return False, (
                f"It goes straight, and {obstacles[0] if obstacles else 'what it must avoid'} is "
                "in its way. The scene may well be sound, since a policy can learn to go around."
            )
        if overload := Mechanism(self._scene, self._settings).overload_at_goals():
            return not _successes(outcomes) and "goal_low" not in self._given, (
                f"The arm is too weak for its own weight: near some goals, {overload}."
            )
        is_stuck = not any(outcome.moved for outcome in outcomes)
        if limits.total() >= half and (limits["contact_force"] or not is_stuck):
            (limit, culprit), _ = broken.most_common(1)[0]
            key = self._set_keys(f"limits.{limit}") or f"the limit on {limit.replace('_', ' ')}"
            return False, f"It breaks {key}, with {culprit}. A policy may learn to be gentler."
        if sum(outcome.approaching for outcome in failures) > half:
            keys = self._set_keys(*_SPEED_KEYS)
            return False, (
                f"It is still on its way after {max(self._horizon, _FEWEST_STEPS)} steps. Raise "
                "env.max_episode_steps" + f", or check {keys}" * bool(keys) + "."
            )
        keys = self._set_keys(*_LAYOUT_KEYS, *_CONTROL_KEYS, *_SPEED_KEYS, "tool", "tool_offset")
        advice = f" Check {keys}." * bool(keys)
        if is_stuck and keypoint.kind != "object":
            return not keys, f"The tool does not follow its commands.{advice}"
        if self._settings.grasps:
            stage = mode(outcome.failure for outcome in failures)
            resistance = joint_resistance(self._scene, keypoint)
            return False, f"Its episodes most often end with {name!r} {stage}.{resistance}{advice}"
        if is_stuck and all(outcome.touched for outcome in outcomes):
            # The script knows nothing of hinges and handles.
            is_free = model.jnt_type[keypoint.joints[0]] == FREE
            return bool(is_free and not self._set_keys(*_LAYOUT_KEYS)), (
                f"The arm presses on {name!r}, which weighs "
                f"{model.body_subtreemass[keypoint.body]:.3g} kg, and cannot move it.{advice}"
            )
        if is_stuck:
            return False, f"It does not get to push {name!r}, as a policy still might.{advice}"
        distance = median(outcome.distance for outcome in failures)
        return False, (
            f"{name!r} moves, but ends about {distance:.2g} m from its goal. The scene may well be "
            f"sound, since a policy can do more than the script.{advice}"
        )

    def _label(self, keypoint: Keypoint) -> str:
        """Return the name of a task's body for a message, and that of the task if it is another."""
        return repr(keypoint.name) + f" (to {keypoint.task})" * (keypoint.task != keypoint.name)

    def _lack_of_a_script(self) -> str:
        """Return why the scene has no script."""
        if self._scene.tool.kind == "roaming":
            return "there is none for a mobile robot"
        if self._settings.orientation:
            return "there is none for goals with an orientation"
        if self._settings.control == "joints":
            return "there is none for actions that move the joints"
        return "there is none for actions that drive more than the tool"

    def _set_keys(self, *keys: str) -> str:
        """Return those of the keys that the user has set, for a message."""
        return ", ".join(f"scene.{key}" for key in keys if key in self._given)


def _successes(outcomes: list[Outcome]) -> int:
    """Return the number of episodes that succeeded."""
    return sum(outcome.steps is not None for outcome in outcomes)


def _worst(findings: list[Finding]) -> Finding:
    """Return one finding with the messages of those that are the most severe."""
    worst = max(findings, key=lambda finding: ("ok", "warning", "fault").index(finding.level))
    messages = (finding.message for finding in findings if finding.level == worst.level)
    return worst._replace(message="; ".join(text.removesuffix(".") for text in messages) + ".")
