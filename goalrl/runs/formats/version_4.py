"""From version 4, in which every environment had copies."""

from goalrl.core.state import StateDict


def migrate_config(old: StateDict) -> StateDict:
    old.setdefault("env", {}).setdefault("one_instance", False)
    return old
