"""The settings that a run takes over from the one that `--init` names.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from pathlib import Path

from goalrl.config.draft import Draft
from goalrl.config.tables import Table, merge
from goalrl.config.validation import validate
from goalrl.core.errors import InputError
from goalrl.environments.trust import check_stored_environment
from goalrl.learners.families.base import Family
from goalrl.learners.families.registry import find_family
from goalrl.learners.registry import LEARNERS
from goalrl.rollout.exploration import ExplorationConfig
from goalrl.runs.formats.policy_file import locate_policy, reading_policy
from goalrl.storage.links import require_inside
from goalrl.storage.paths import is_redacted
from goalrl.storage.toml_tables import dotted

_NOISE_KEYS = ("noise", "noise_kind", "noise_reversion", "random_actions")
_DATASET_BATCH_SHARE = 0.5


def with_inherited_settings(draft: Draft) -> Draft:
    """Return the draft with the `--init` run's environment, networks, noise and relay.

    Whatever the draft sets stays as it is.

    Raises:
        InputError: The old run's environment needs trust, or its dataset cannot be found.
    """
    init = draft.config.init
    path = locate_policy(str(init.run), False, init.trust_code)
    with reading_policy(path) as (description, _):
        stored = description["config"]
        tables = {name: stored[name] for name in ("env", "scene") if name in stored}
        environment = validate(tables).env.with_model_in(path.parent)
        # Only a target that names a robot may move one.
        environment = environment.simulated()
        if not init.trust_code:
            for _, archive in dotted(environment.kept_parts):
                require_inside(path.parent, Path(archive))
        inherited = _learner_settings(stored)
        inherited["exploration"] = _noise_settings(stored)
        if "updates" in stored["train"]:
            inherited = merge(_offline_settings(stored, draft), inherited)
        tasks = stored.get("tasks", {})
        if any("toward" in task for task in tasks.values()):
            step_limit = stored["exploration"].get("max_episode_steps")
            inherited["exploration"]["max_episode_steps"] = step_limit
            if tasks.keys() - draft.config.tasks.keys():
                inherited |= {"parts": stored.get("parts", {}), "tasks": tasks}
    kept = draft.with_kept_environment(environment).on_top_of(inherited)
    untrusted = None if init.trust_code else environment
    check_stored_environment(kept.config.env, untrusted, draft.config.env)
    return kept


def _learner_settings(stored: Table) -> Table:
    """Return the old run's `learner` and `agents` keys that its family passes on."""
    name = stored["learner"]["name"]
    # Finding the family of a user's learner would import it.
    family = find_family(name) if name in LEARNERS else Family
    learner = {key: value for key, value in stored["learner"].items() if family.inherits(key)}
    agents = {agent: _without_code(table) for agent, table in stored.get("agents", {}).items()}
    return {"learner": learner} | ({"agents": agents} if agents else {})


def _noise_settings(stored: Table) -> Table:
    """Return the old run's noise settings that differ from its learner's defaults.

    Those were chosen on purpose, such as low noise for a real robot.
    """
    defaults = ExplorationConfig().model_dump()
    if (learner := LEARNERS.get(stored["learner"]["name"])) is not None:
        defaults |= learner.defaults.get("exploration", {})
    return {
        key: value
        for key, value in stored["exploration"].items()
        # The defaults of the user's own learner are unknown without importing it.
        if key in _NOISE_KEYS and (value != defaults[key] or learner is None)
    }


def _without_code(learner: Table) -> Table:
    """Return a learner's table without its `network`, since only the user may name code to run."""
    return {key: value for key, value in learner.items() if key != "network"}


def _offline_settings(stored: Table, draft: Draft) -> Table:
    """Return an offline run's dataset and, if its learner can go on online, that learner's keys."""
    demos, learner = stored["demos"], stored["learner"]
    # Cloning the dataset again would undo what was learned from it.
    inherited: Table = {"demos": {"cloning_updates": 0}}
    if draft.config.demos.dataset is None and is_redacted(demos["dataset"]):
        raise InputError(
            f"--init: the policy learned offline from {demos['dataset']}, and a policy file holds "
            "no paths. Name the run's folder in its place, or the dataset with --demos."
        )
    if draft.config.demos.dataset in (None, demos["dataset"]):
        keys = "dataset", "fields", "image_size"
        inherited["demos"] |= {key: demos[key] for key in keys if key in demos}
    named = draft.table.get("learner", {}).get("name", learner["name"])
    # Only the user may name code to run.
    if named == learner["name"] and named in LEARNERS and not demos.get("cloning_only"):
        inherited["learner"] = _without_code(learner)
        inherited["demos"]["share"] = _DATASET_BATCH_SHARE
        # Its critics have learned these goals and returns.
        inherited["replay"] = {"n_step": stored["replay"]["n_step"]}
        inherited["demos"]["relabel"] = demos["relabel"]
    return inherited
