"""From version 5, in which a run that only cloned counted steps, and took none."""

from goalrl.core.state import StateDict


def migrate_checkpoint(old: StateDict) -> StateDict:
    if not old["config"]["demos"].get("cloning_only"):
        return old
    for evaluation in filter(None, (old["evaluations"][name] for name in ("last", "best"))):
        evaluation["env_steps"] = old["trainer"]["clock"]["updates"]
    for rank in old["ranks"]:
        rank["source"] = {"held_out": None}
    return old
