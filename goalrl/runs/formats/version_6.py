"""From version 6, which had no teams."""

from goalrl.core.state import StateDict


def migrate_config(old: StateDict) -> StateDict:
    old["env"].setdefault("global_state", True)
    return old


def migrate_checkpoint(old: StateDict) -> StateDict:
    for evaluation in filter(None, (old["evaluations"][name] for name in ("last", "best"))):
        if (report := evaluation["report"]) is not None:
            for one in (report, *report["tasks"].values()):
                one["agents"] = None
    return old
