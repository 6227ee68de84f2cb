"""Completes a config with the presets in `presets.py`, and records each value's source.

A value's source is where it came from, such as a file, a flag or a preset.
"""

from collections.abc import Callable
from functools import reduce

from goalrl.config import value_sources
from goalrl.config.draft import Draft
from goalrl.config.preset import apply_presets
from goalrl.config.presets import (
    DISCOVERY_PRESETS,
    ONE_INSTANCE,
    PRESETS,
    TEAM_WITH_GOALS,
    Measurements,
)
from goalrl.config.relabel_shares import merge_over_defaults
from goalrl.config.run_facts import RunFacts
from goalrl.config.schema import Config, provisional_defaults
from goalrl.config.tables import Table, merge, nested
from goalrl.config.teams import with_agents
from goalrl.config.validation import validate, validate_whole
from goalrl.config.value_sources import ValueSource, ValueSources, attribute, attribute_changes
from goalrl.core.protocols import Problem
from goalrl.goals.environment_spec import EnvironmentSpec

_LOWERED = ValueSource("a default share, lowered to fit beside the stated ones")


def with_defaults(
    draft: Draft,
    problem: Problem[EnvironmentSpec],
    expert: bool,
    episode_lengths: Callable[[int], list[int]],
) -> Config:
    """Return the whole config: the draft on top of the presets that apply to its run.

    The arguments are those of `RunFacts`.
    """
    run = RunFacts(draft, problem, expert, episode_lengths)
    agents = draft.table.get("agents")
    run.family.check_agents(run.learner_name, draft.config.env.id, problem.env_spec, agents)
    layers, sources = apply_presets(PRESETS, run)
    defaults = reduce(merge, (nested(_known_to_learner(layer, run)) for layer in layers))
    table = merge_over_defaults(defaults, draft.table)
    sources |= attribute_changes(merge(defaults, draft.table), table, _LOWERED) | draft.sources

    # A recipe may have been written for another learner, or for an environment with copies.
    required = dict(run.learner.needs.required_settings)
    required |= ONE_INSTANCE.values_for(run) if ONE_INSTANCE.applies(run) else {}
    overruled = {key: required[key] for key in draft.by_recipe & required.keys()}
    table = merge(table, nested(overruled))
    sources |= attribute(overruled, value_sources.REQUIRED)

    config = validate(table | {"agents": {}})
    if "agents" in table:
        config, of_agents = _with_agent_defaults(table, config, run)
        sources = of_agents | sources
    config = config.with_env(draft.config.env.with_settings_of(config.env))
    return config.with_value_sources(_implied_sources(config) | sources)


def with_measured_defaults(
    config: Config,
    measured: Measurements,
    findings: Table,
    source: ValueSource = value_sources.DISCOVERY,
) -> Config:
    """Return the config with the `findings` of a `source`, and its open keys from `measured`."""
    layers, preset_sources = apply_presets(DISCOVERY_PRESETS, measured)
    values = provisional_defaults() | {key: layer[key] for layer in layers for key in layer}
    open_keys, fixed = config.open_keys, config.to_table()
    defaults = nested({key: values[key] for key in open_keys if key in values})
    fitted = merge_over_defaults(defaults, fixed)
    sources = (
        config.value_sources
        | {key: preset_sources[key] for key in open_keys & preset_sources.keys()}
        | attribute_changes(merge(defaults, fixed), fitted, _LOWERED)
        | attribute(findings, source)
    )
    whole = validate_whole(merge(fitted, findings))
    # From here on every value counts as stated, as it does when the run's config.toml is read.
    settled = {
        key: stated._replace(description=sources.get(key, value_sources.PLAIN_DEFAULT).description)
        for key, stated in whole.value_sources.items()
    }
    return whole.model_copy(update={"env": config.env}).with_value_sources(settled)


def _known_to_learner(values: Table, run: RunFacts) -> Table:
    """Return a preset's values without the dotted `learner` keys that this learner lacks."""
    fields = run.learner.config_type.model_fields
    return {
        key: value
        for key, value in values.items()
        if not key.startswith("learner.") or key.removeprefix("learner.") in fields
    }


def _with_agent_defaults(table: Table, team: Config, run: RunFacts) -> tuple[Config, ValueSources]:
    """Return the config with each agent's table completed, and the sources of what was added."""
    preset = nested(TEAM_WITH_GOALS.values_for(run))["learner"] if run.has_goals else {}
    table = with_agents(table, team, preset)
    inherited = {"agents": {agent: dict(team.learner) for agent in table["agents"]}}
    agents = {"agents": table["agents"]}
    sources = attribute(agents, value_sources.TEAM_LEARNER)
    return validate(table), sources | attribute_changes(inherited, agents, TEAM_WITH_GOALS.source)


def _implied_sources(config: Config) -> ValueSources:
    """Return the sources of the keys that follow from other keys, unless they are stated."""
    keys = ["env.id"] if config.env.control_period is None else ["env.id", "env.one_instance"]
    return dict.fromkeys(keys, value_sources.IMPLIED)
