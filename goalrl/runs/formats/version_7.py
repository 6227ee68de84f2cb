"""The migration from format 7, which release 0.2.0 wrote.

A chunk is a large piece of state, such as replay buffer rows, that is saved in a separate file and
reused by later checkpoints.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from goalrl.core.state import Chunk, StateDict

# These keys counted for one rank, and now count for the whole job.
_ONCE_FOR_EACH_RANK = (
    *("learner.batch_size", "train.environments", "train.updates_per_step", "relay.fade_steps"),
    *("replay.capacity", "replay.mirror_steps", "self_imitation.capacity"),
)


def migrate_for_ranks(config: StateDict, ranks: int) -> None:
    """Restate a config's values for the whole job, so that each rank goes on as it did."""
    # Every config of format 8 has this key, so one that has it is restated already.
    if "trust_code" in config.get("init", {}):
        return
    places = [key.split(".") for key in _ONCE_FOR_EACH_RANK]
    holders = [(config.get(table, {}), name) for table, name in places]
    holders += [(agent, "batch_size") for agent in config.get("agents", {}).values()]
    for holder, name in holders:
        # The environments still count for each actor rank.
        if name not in holder or (name == "environments" and holder.get("actors")):
            continue
        holder[name] = holder[name] / ranks if name == "updates_per_step" else holder[name] * ranks


def migrate_config(config: StateDict) -> StateDict:
    """Return the tables of a format 7 config in format 8."""
    # The wrappers inside a factory or an object were not recorded, and stay unknown.
    if not config["env"].get("factory") and config["env"]["id"] != "none":
        config["env"].setdefault("inner_wrappers", [])
    config.setdefault("init", {}).setdefault("trust_code", False)
    config["demos"].setdefault("image_size", 64)
    _allow_discovery_beside_demonstrations(config)
    for learner in (config["learner"], *config.get("agents", {}).values()):
        learner.setdefault("common_goal_scale", False)
        # Every network had convolutions of its own, and saw the whole observation.
        learner |= {"shared_encoder": False, "freeze_encoder": True, "privileged": []} | learner
        if "critic_groups" in learner:
            # This is the default, which does nothing without a shared encoder.
            learner.setdefault("goal_prediction_weight", 5.0)
    config.setdefault("replay", {}).setdefault("image_shift", 0)
    config.setdefault("relay", {}).setdefault("return_share", 0.4)
    if "scene" in config:
        _list_the_observed_entries(config["scene"])
        _switch_off_delay_and_noise(config["scene"])
    _switch_off_limits(config)
    _keep_contacts_of_a_scene(config)
    return config


def migrate_description(description: StateDict) -> StateDict:
    """Return a format 7 run.json in format 8."""
    description.pop("older_defaults", None)
    # Defaults and recipes have changed since. With these tables kept as they are stored, the
    # command that started the run still resumes it.
    kept = ["learner", "replay", "exploration", "relay", "curriculum", "train", "eval", "tasks"]
    kept += ["scene"]
    # That command also resumes it if it sets a key that `migrate_for_ranks` has restated.
    several = [description, *description["resumed"]][-1]["ranks"] > 1
    description["restated_keys"] = [*_ONCE_FOR_EACH_RANK, "agents.*.batch_size"] if several else []
    # The run knows its `--init` run only by the path.
    return {"input_sha256": {}} | description | {"kept_tables": kept}


def migrate_policy(policy: StateDict) -> StateDict:
    """Return the description and weights of a format 7 policy file in format 8."""
    _add_mask_record(policy["weights"], policy["interface"])
    _fold_normalizer_floor(policy["weights"])
    _record_the_bounds_of_a_dataset(policy)
    return policy


def migrate_checkpoint(checkpoint: StateDict) -> StateDict:
    """Return the state of a format 7 checkpoint in format 8."""
    for weights in _policy_weights(checkpoint):
        _add_mask_record(weights, checkpoint["interface"])
        _fold_normalizer_floor(weights)
    _move_action_masks(checkpoint)
    for rank in checkpoint["ranks"]:
        for holder in (rank, *rank["source"].get("actors", ())):
            _name_callbacks_that_prepare_episodes(holder)
    _record_the_bounds_of_a_dataset(checkpoint)
    _act_with_the_latest_weights(checkpoint)
    _count_no_endings(checkpoint)
    _count_the_guides_as_trained(checkpoint)
    return checkpoint


def _allow_discovery_beside_demonstrations(config: StateDict) -> None:
    """Give a warm-up to a run that has yet to discover, since one of 0 now forbids that."""
    relay, train = config.get("relay", {}), config["train"]
    waiting = relay.get("enabled") and "discovery_steps" not in relay
    declared = config.get("tasks") or config.get("parts")
    if config["demos"].get("dataset") and waiting and not (declared or train["warmup_steps"]):
        train["warmup_steps"] = 1


def _list_the_observed_entries(scene: StateDict) -> None:
    """Name the entries that every scene observed: all joints, each body's pose and the sensors."""
    moved = [scene["move"]] if isinstance(scene["move"], str) else scene["move"]
    names = [name for name in (*moved, *scene.get("objects", {})) if name != scene["tool"]]
    labels = ["body." * (name in ("tool", "joints", "all_joints")) + name for name in names]
    poses = [f"{label}.pose" for label in dict.fromkeys(("tool", *labels))]
    joints = ["all_joints.position", "all_joints.velocity", "activations"]
    scene.setdefault("observe", [*joints, *poses, "sensors"])


def _switch_off_delay_and_noise(scene: StateDict) -> None:
    """Record that a scene was trained with prompt commands and exact sensors."""
    for name in ("delay", "position_noise", "joint_offset"):
        scene.setdefault("randomize", {}).setdefault(name, 0.0)


def _switch_off_limits(config: StateDict) -> None:
    """Record that a scene was trained without limits of speed or force."""
    if scene := config.get("scene"):
        limits = dict.fromkeys(("tool_speed", "joint_speed", "contact_force"), "off")
        scene.setdefault("limits", limits)


def _keep_contacts_of_a_scene(config: StateDict) -> None:
    """Keep a scene's physics, in which even links that overlap by design collided."""
    if config.get("scene"):
        config["scene"].setdefault("exclude", [])


def _policy_weights(checkpoint: StateDict) -> Iterator[StateDict]:
    """Yield each copy of the policy's weights in a checkpoint."""
    yield checkpoint["trainer"]["policy"]
    for evaluation in filter(None, (checkpoint["evaluations"][name] for name in ("last", "best"))):
        yield evaluation["weights"]
    for rank in checkpoint["ranks"]:
        yield from (actor["weights"] for actor in rank["source"].get("actors", ()))


def _fold_normalizer_floor(weights: StateDict) -> None:
    """Raise each stored variance to the floor that runs from before format 3 kept it above.

    The shift and scale stay, so the policy acts as it did. In further training the scale moves
    gradually from there, where it would jump if the floor were only dropped.
    """
    floor, count = weights.pop("encoder.normalizer.floor"), weights["encoder.normalizer.count"]
    squares = weights["encoder.normalizer.squares"]
    weights["encoder.normalizer.squares"] = squares.where(
        floor == 0, squares.maximum(count * floor**2)
    )


def _add_mask_record(weights: StateDict, env_spec: StateDict) -> None:
    """Record whether the policy needs an action mask. Only MuZero could learn with one."""
    required = weights.pop("actor.masked", weights["goal_moves"].new_zeros(()))
    agents = len(env_spec["team"]["agents"]) if "team" in env_spec else 1
    weights["masks.required"], weights["masks.optional"] = required.repeat(agents), ~required


def _move_action_masks(checkpoint: StateDict) -> None:
    """Make the action masks a part of each state. They were among the extras of MuZero's steps."""
    is_muzero = checkpoint["trainer"]["learner"].pop("actor.masked", None) is not None
    for rank in checkpoint["ranks"]:
        for chunk in rank["stores"]["replay"]["store"]["chunks"] if is_muzero else ():
            chunk["rows"] = Chunk(partial(_with_mask_column, chunk["rows"]))
        for side in ("state", "next_state") if rank["source"].get("held_out") else ():
            rank["source"]["held_out"][side]["allowed"] = None
        for episode in _episodes_under_way(rank["source"]):
            masks = episode["extras"].pop("allowed", None)
            if "observations" in episode:
                # The last state gets a row of zeros, which stands for no mask.
                episode["allowed"] = None if masks is None else np.pad(masks, [(0, 1), (0, 0)])


def _episodes_under_way(source: StateDict) -> Iterator[StateDict]:
    """Yield a source's episodes that are not in replay yet, and the records of unfinished ones."""
    for unfinished in filter(None, source.get("inner", source).get("unfinished", ())):
        yield from filter(None, (unfinished, unfinished["so_far"]))
    for experiences in source.get("waiting", ()):
        yield from filter(None, (experience["steps"] for experience in experiences))
    for actor in source.get("actors", ()):
        yield from _episodes_under_way(actor["source"])


def _name_callbacks_that_prepare_episodes(rank: StateDict) -> None:
    """List the callbacks with `on_episode_start`, as far as unfinished episodes show them."""
    unfinished = rank["source"].get("inner", rank["source"]).get("unfinished", ())
    prepared = (episode["prepared"] for episode in unfinished if episode and "prepared" in episode)
    rank["callbacks"]["preparing"] = sorted({name for start in prepared for name in start["own"]})


def _with_mask_column(chunk: Chunk) -> StateDict:
    """Return a chunk's rows with the action masks in a column of their own."""
    rows = chunk.read()
    rows["columns"]["allowed"] = rows["columns"].pop("extras/allowed")
    return rows


def _record_the_bounds_of_a_dataset(content: StateDict) -> None:
    """Write the action bounds of a run without an environment into its config, as runs now do."""
    environment, actions = content["config"]["env"], content["interface"]["action_space"]
    if environment["id"] == "none" and actions["type"] == "Box" and actions["dtype"] != "bool":
        for side in ("low", "high"):
            bounds = np.array(actions[side]).astype(actions["dtype"]).ravel()
            environment.setdefault(f"action_{side}", bounds.astype(float).tolist())


def _act_with_the_latest_weights(checkpoint: StateDict) -> None:
    """Record that there is no older copy of the policy, so the cycle goes on as it began."""
    checkpoint["trainer"]["overlap"] = {"acting": None}


def _count_the_guides_as_trained(checkpoint: StateDict) -> None:
    """Record that each guide reaches its object, so that it keeps its share of replay."""
    relay = checkpoint["trainer"]["guidance"]["relay"]
    relay["arrivals"] = np.ones(len(relay["episodes"]))


def _count_no_endings(checkpoint: StateDict) -> None:
    """Give the diagnosis no crashed or unstable episode, since those were not counted.

    Nor did any episode have a head start.
    """
    checkpoint["trainer"]["diagnosis"]["endings"] = np.zeros(3)

    def restated(result: Any) -> Any:
        return result and [*result[:3], result[3] and [*result[3], False, False]]

    for rank in checkpoint["ranks"]:
        rank["unshared"] = list(map(restated, rank["unshared"]))
        for experiences in rank["source"].get("waiting", ()):
            for experience in experiences:
                experience["result"] = restated(experience["result"])
