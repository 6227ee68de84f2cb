"""What a distilled run takes from its teacher: the scene, the tasks and the trained network.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch

from goalrl.config.draft import Draft, read_draft
from goalrl.config.schema import Config
from goalrl.config.tables import Table, merge
from goalrl.config.value_sources import TEACHER
from goalrl.core.errors import InputError
from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.published_entries import PublishedEntries
from goalrl.environments.trust import check_stored_environment
from goalrl.goals.entry_names import EntryNames
from goalrl.learners.base import AnyLearner
from goalrl.learners.continuous.dagger import DAgger
from goalrl.nn.networks.mlp import MLP
from goalrl.nn.policies.actors import GaussianActor, TanhActor
from goalrl.rollout.policy import Policy
from goalrl.runs.formats.policy_file import load_policy, locate_policy, reading_policy

TEACHER_KEY = "learner.teacher"
_TEACHERS_KEYS = ("hidden_sizes", "layer_norm", "sees_achieved_goal")
# The labels are to be exact, and the teacher gets to the object without a head start.
_STUDENTS_SCENE = {"randomize": {"position_noise": 0.0}, "exploring_starts": 0.0}
_STUDENTS_VISION = {"vision": {"size": 80, "look_steps": 2}}
# A teacher that has learned its task is at the goal early, and the frames after that teach little.
_SHARE_OF_EPISODE = 0.7


def read_student_draft(overrides: Mapping[str, Any]) -> Draft:
    """Return the draft of a run that distills the teacher which the overrides name."""
    trusted = overrides.get("init.trust_code") is True
    path = locate_policy(overrides[TEACHER_KEY], False, trusted).resolve()
    teacher = _load_teacher(str(path), trusted)
    with reading_policy(path) as (description, _):
        stored = description["config"]
    names, steps = _observation_names(teacher), stored["exploration"].get("max_episode_steps")
    inherited: Table = {
        "env": teacher.env_config.model_dump(mode="json", exclude_none=True),
        "scene": merge(stored["scene"], _STUDENTS_SCENE | _STUDENTS_VISION),
        "parts": {name: _by_name(part, names) for name, part in stored.get("parts", {}).items()},
        "tasks": stored.get("tasks", {}),
        "learner": {"name": "dagger"} | {key: stored["learner"][key] for key in _TEACHERS_KEYS},
        "exploration": {"max_episode_steps": steps and round(_SHARE_OF_EPISODE * steps)},
        "relay": {"enabled": False},
    }
    draft = read_draft(None, {**overrides, TEACHER_KEY: str(path)}, (inherited, TEACHER))
    env = teacher.env_config.with_settings_of(draft.config.env)
    return Draft(draft.table, draft.config.with_env(env), draft.sources)


def start_from_teacher(config: Config, policy: Policy, learner: AnyLearner) -> None:
    """Give a student the teacher's normalizer and network, for its own order of the features."""
    assert isinstance(learner, DAgger)
    teacher = _load_teacher(str(learner.config.teacher), config.init.trust_code)
    source, target = teacher.actor.network, learner.actor.network
    assert isinstance(source, MLP)
    assert isinstance(target, MLP)
    if (source.sizes[1:-1], source.layer_norm) != (target.sizes[1:-1], target.layer_norm):
        raise InputError(
            "learner.hidden_sizes and learner.layer_norm are the teacher's, so leave them out. "
            "The student's own layers are learner.image_channels and learner.estimator_sizes."
        )
    places = _places_of_features(teacher, policy)
    columns = np.zeros(policy.encoder.input_masks.shape[1], int)
    normalized = len(places) - len(teacher.env_spec.tasks)
    columns[places[:normalized]] = np.arange(normalized)
    policy.encoder.take_columns(teacher.encoder, columns)
    pairs = zip(source.layers(source.flat), target.layers(target.flat), strict=True)
    with torch.no_grad():
        target.flat.zero_()
        for layer, ((weight, bias), (new_weight, new_bias)) in enumerate(pairs):
            # A Gaussian actor's means come before its deviations.
            rows, outputs = slice(None) if layer else places, len(new_bias)
            new_weight[rows], new_bias[:] = weight[:, :outputs].to(new_weight), bias[:outputs]


def _load_teacher(path: str, trusted: bool) -> Policy:
    """Return a stored policy, and refuse one that cannot be distilled."""
    teacher = load_policy(path, trust_code=trusted)
    teacher.env_config = config = teacher.env_config.simulated()
    behavior = teacher.behavior
    if config.scene is None:
        raise InputError(f"distill needs a scene's policy, and {path} learned on {config.id}.")
    is_plain = type(behavior.actor).forward in (TanhActor.forward, GaussianActor.forward)
    obstacles = {
        "already sees through cameras": config.scene.vision is not None,
        "learned under env.wrappers": config.wrappers,
        "has a history or a memory": behavior.history > 1 or behavior.memory is not None,
        "has another actor than DDPG's or SAC's": not (
            is_plain and type(behavior.actor.network) is MLP
        ),
    }
    if cause := next(filter(obstacles.get, obstacles), None):
        raise InputError(f"{path} {cause}. Distill a policy that was trained without that.")
    check_stored_environment(config, None if trusted else config)
    return teacher


def _observation_names(policy: Policy) -> EntryNames:
    """Return the names of the entries that a scene's policy observes."""
    with closing(make_gymnasium(policy.env_config, training=False)) as scene:
        return PublishedEntries.of(scene).observation


def _by_name(part: Table, names: EntryNames) -> Table:
    """Return a part with names for its observed entries, which a student has in other places."""
    entries = part.get("observation", [])
    named = [names.name_of(entry) if isinstance(entry, int) else entry for entry in entries]
    return part | {"observation": named} if named else part


def _places_of_features(teacher: Policy, student: Policy) -> list[int]:
    """Return where each of the teacher's features is among those after the student's pixels."""
    before, after = (_observation_names(policy).indices_by_name for policy in (teacher, student))
    was, now = (
        (
            {name: len(indices) for name, indices in names.items()},
            policy.env_spec.actions.size,
            dict(zip(policy.env_spec.tasks.names, policy.env_spec.tasks.entries, strict=True)),
        )
        for names, policy in ((before, teacher), (after, student))
    )
    for kind, old, new in zip(("observed entries", "actions", "tasks"), was, now, strict=True):
        if old != new:
            raise InputError(f"the teacher learned on other {kind}: {old}, not {new}.")
    observed = {
        old: new for name in before for old, new in zip(before[name], after[name], strict=True)
    }
    encoder = student.encoder
    rest = range(encoder.observation_size, encoder.size - encoder.image_features)
    return [*(observed[index] for index in sorted(observed)), *rest]
