"""The `agents` table, in which each agent's learner follows the team's unless it states a key."""

from goalrl.config.schema import Config
from goalrl.config.tables import Table
from goalrl.core.errors import InputError
from goalrl.learners.families.team import SHARED_KEYS
from goalrl.learners.registry import TEAM_LEARNERS, find_learner


def without_repeated_agent_keys(table: Table, changes: Table) -> Table:
    """Drop the agents' keys that only repeat a value of the team's learner that is about to change.

    A stored config states every key for every agent, so the change would otherwise miss them.
    """
    old, new = table.get("learner"), changes.get("learner")
    if not ("agents" in table and isinstance(old, dict) and isinstance(new, dict)):
        return table
    changing = [(key, value) for key, value in old.items() if key in new and key != "name"]
    return table | {
        "agents": {
            agent: dict(item for item in stated.items() if item not in changing)
            for agent, stated in agent_tables(table).items()
        }
    }


def with_agents(whole: Table, team: Config, preset: Table) -> Table:
    """Return the table with each agent's keys on top of the team's learner and of the `preset`.

    An agent takes only the keys that its learner has. Where the team's value is just a default that
    the agent's learner does not share, the agent keeps its default.
    """
    tables, team_fields = {}, type(team.learner).model_fields
    for agent, stated in agent_tables(whole).items():
        name = stated.get("name", team.learner.name)
        fields = find_learner(name).config_type.model_fields if name in TEAM_LEARNERS else {}
        inherited = {
            key: value
            for key, value in team.learner
            if key in fields
            and (
                key in SHARED_KEYS
                or value != team_fields[key].default
                or fields[key].default == team_fields[key].default
            )
        }
        defaults = {key: value for key, value in preset.items() if key in fields}
        tables[agent] = defaults | inherited | stated | {"name": name}
    return whole | {"agents": tables}


def agent_tables(table: Table) -> dict[str, Table]:
    """Return each agent's table by the agent's name, and refuse an `agents` of another form."""
    agents = table.get("agents", {})
    if not (isinstance(agents, dict) and all(isinstance(keys, dict) for keys in agents.values())):
        raise InputError(
            "each agent has a table of a learner's keys, as in agents.NAME.name = 'pr2'."
        )
    return agents
