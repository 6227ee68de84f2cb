"""A scene's policy is also exported as one graph from a robot's readings to its commands."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from goalrl.core.errors import InputError, TrainingError
from goalrl.core.log import log_info
from goalrl.environments.robots.robot_file import RobotConfig, read_robot_file
from goalrl.environments.scenes import refusing_bad_scenes
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, output_file
from goalrl.storage.paths import user_path

_FORMAT_VERSION = 1
_CHECKED_EPISODES, _CHECKED_STEPS = 3, 12
# These are in radians.
_TOLERANCE, _READING_NOISE = 2e-3, 0.005


def robot_graph_path(network: FilePath) -> Path:
    """Return the path of the whole graph, which lies beside the network's."""
    return user_path(network).with_suffix(".robot.onnx")


def export_robot_graph(
    policy: Policy, network: Path, out: FilePath, robot: FilePath | None
) -> None:
    """Write the whole graph of a scene's policy, whose own graph is in the file `network`.

    A scene that has no such graph is refused if a `robot` file was named, and otherwise skipped.
    """
    path = robot_graph_path(out)
    if policy.env_config.scene is None:
        if robot is not None:
            raise InputError(f"a robot runs a scene's policy, not one of {policy.env_config.id}.")
        return
    config = RobotConfig(units="radians") if robot is None else read_robot_file(robot)
    if config.robot is not None and config.motors is None:
        raise InputError(f"{robot} has no [motors]. Run goalrl calibrate first.")
    try:
        with output_file(path, [".onnx"]) as draft:
            _write(policy, network, config, draft)
    except InputError as error:
        if robot is not None:
            raise
        # An older export's graph must not be taken for this policy's.
        path.unlink(missing_ok=True)
        log_info(f"{path.name} was not written: {error}")


@refusing_bad_scenes()
def _write(policy: Policy, network: Path, robot: RobotConfig, path: Path) -> None:
    """Build the graph, check it, and save it with a description in its metadata."""
    import onnx

    from goalrl_envs.scene.hardware.robot_graph import RobotGraph
    from goalrl_envs.scene.hardware.shadow_scene import ShadowScene

    config, behavior = policy.env_config, policy.behavior
    if behavior.history > 1 or behavior.memory is not None or config.wrappers:
        raise InputError("the policy has a history, a memory or wrappers.")
    if not set(policy.tasks) <= set(config.scene.task_names if config.scene else ()):
        raise InputError("the policy has declared tasks of its own.")
    with closing(ShadowScene(config.scene_settings(), robot)) as scene:
        model, motors = RobotGraph(scene, onnx.load(network)).model(), scene.motors
        description = {
            "format_version": _FORMAT_VERSION,
            "motors": motors.names,
            "units": robot.units,
            "start": motors.readings(scene.lifted(scene.stages[0].start)).tolist(),
            "command_period": scene.tick,
            "episode_steps": config.scene_horizon,
            "tasks": policy.tasks,
            "goal_names": scene.goal_names,
        }
        onnx.helper.set_model_props(model, {"goalrl": json.dumps(description)})
        onnx.save(model, path)
        _check(policy, scene, path)


def _check(policy: Policy, scene: Any, path: Path) -> None:
    """Run the graph beside the policy and its controller, on an arm that follows its commands."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    shapes = {entry.name: entry.shape for entry in session.get_inputs()}
    random, motors, errors = np.random.default_rng(0), scene.motors, []
    for episode in range(_CHECKED_EPISODES):
        number = episode % len(policy.tasks)
        sides = scene.settings.vision.sides if scene.settings.vision else ()
        cameras = scene.settings.vision.cameras if sides else ()
        scene.show(
            {name: random.integers(256, size=(*sides, 3), dtype=np.uint8) for name in cameras}
        )
        observation, _ = scene.reset(seed=episode, options={"task": policy.tasks[number]})
        positions, state = motors.positions_in(scene.data.qpos), np.zeros(shapes["state"])
        policy.reset()
        for _ in range(_CHECKED_STEPS):
            given = observation | scene.object_readings() | {"task": np.array(number)}
            given |= {"readings": motors.readings(positions), "state": state}
            inputs = {name: _single_precision(given[name]) for name in shapes}
            commands, state = session.run(None, inputs)
            targets = scene.plan(policy(observation, policy.tasks[number]))
            errors.append(np.abs((motors.positions(commands) - targets) / motors.levers).max())
            positions = targets[-1] + _READING_NOISE * motors.levers * random.normal(
                size=len(positions)
            )
            scene.sense(positions)
            observation = scene.observe()
    if not np.max(errors) <= _TOLERANCE:
        raise TrainingError(
            f"the whole graph's commands differ from the controller's by {np.max(errors):.2g} rad, "
            "so nothing was written."
        )


def _single_precision(values: Any) -> Any:
    """Return an array with any real numbers as float32."""
    values = np.asarray(values)
    return values.astype(np.float32) if values.dtype.kind == "f" else values
