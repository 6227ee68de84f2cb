"""A policy is exported as an ONNX file, whose actions are checked against the policy's.

A behavior is an object that chooses actions for a batch of episodes, with or without exploration. A
scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

import json
import logging
import math
import re
import warnings
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from goalrl.core.data import Array, Columns
from goalrl.core.errors import InputError, TrainingError
from goalrl.core.extras import require_extra
from goalrl.exporting.controller import exporting_controller
from goalrl.exporting.graph import Input, PolicyGraph
from goalrl.exporting.robot_graph import export_robot_graph
from goalrl.exporting.wrappers import unwrapped_policy
from goalrl.goals.layout import GOAL_KEYS
from goalrl.learners.families.agent_groups import members_of
from goalrl.rollout.policy import Policy
from goalrl.spaces.actions import BoxScale, Choices
from goalrl.spaces.nested import leaf_at
from goalrl.storage.outputs import FilePath, output_file
from goalrl.storage.paths import user_path

_ONNX_FORMAT_VERSION = 1
_OPSET = 18
_TEST_CASES = 100
# The test cases of a policy with memory are taken at different steps of their episodes.
_MAX_STEPS_BEFORE = 8
# The tolerance is a fraction of an action's range.
_TOLERANCE = 1e-3
_MAX_FLIPPED_FRACTION = 0.02
_MAX_NAME_LENGTH = 40


class _TestCase(NamedTuple):
    """A test case holds one row of the graph's inputs, and the policy's action and new memory."""

    inputs: dict[str, Array]
    action: Any
    carried: Columns


def export(
    policy: Policy, out: FilePath, *, without_wrappers: bool = False, robot: FilePath | None = None
) -> float:
    """Export a policy as an ONNX file, and check that the file acts like the policy.

    A multi-agent policy gets a file for each agent. If the environment is a scene (one built from a
    MuJoCo model file), more files are written beside the network: the settings of the controller
    that turns actions into motor commands, and the model, both compiled and as MJCF. One more
    ONNX file goes all the way from a robot's readings to its commands.

    Args:
        policy: A policy from `load_policy`.
        out: The file to write, whose name ends in `.onnx`.
        without_wrappers: By default the file acts in the environment beneath the run's wrappers,
            and includes their effect. If true, it acts in the wrapped environment, and you must
            apply the wrappers yourself.
        robot: A robot file, whose motors, units and rate that last graph then uses. By default it
            counts as the model's joints do, in radians.

    Returns:
        The largest difference between the file's actions and the policy's, on random inputs.

    Raises:
        InputError: The policy or a wrapper's effect cannot be exported, `out` cannot be written, or
            the `export` extra is not installed.
        TrainingError: torch cannot export the network, or the file acts differently from the
            policy. Nothing is written.
    """
    require_extra("export", "exporting")
    if not isinstance(policy, Policy):
        raise InputError("export takes a policy from load_policy.")
    if policy.export_obstacle is not None:
        raise InputError(policy.export_obstacle)
    policy.check_weights()
    if not without_wrappers:
        policy = unwrapped_policy(policy)
    # Work on copies, since the check would disturb the history of an episode in progress.
    members: dict[Any, Policy] = members_of(policy) if policy.agents else {None: deepcopy(policy)}
    with ExitStack() as stack:
        drafts = [
            stack.enter_context(output_file(path, [".onnx"])) for path in export_paths(policy, out)
        ]
        stack.enter_context(exporting_controller(policy, out))
        difference = max(map(_export_agent, members.values(), members, drafts))
        export_robot_graph(next(iter(members.values())), drafts[0], out, robot)
        return difference


def export_paths(policy: Policy, out: FilePath) -> list[Path]:
    """Return the paths of the ONNX files: `out`, or for a team a file for each agent.

    An agent's file name includes its index, since two names may be equal once they are sanitized.
    """
    path = user_path(out)
    if not policy.agents or path.suffix.lower() != ".onnx":
        return [path]
    names = (re.sub(r"[^\w-]", "_", name[:_MAX_NAME_LENGTH]) for name in policy.agents)
    return [path.with_suffix(f".{number}.{name}{path.suffix}") for number, name in enumerate(names)]


def _export_agent(policy: Policy, agent: str | None, draft: Path) -> float:
    """Export a single agent's policy to `draft`, and return the largest difference in actions."""
    policy.behavior.search_with(0)
    graph, random = PolicyGraph(policy).eval(), np.random.default_rng(0)
    cases = [_make_test_case(policy, graph, random) for _ in range(_TEST_CASES)]
    inputs = {name: np.array([case.inputs[name] for case in cases]) for name in graph.names}
    _write(policy, agent, graph, inputs, draft)
    return _check(policy, draft, inputs, cases)


def _write(
    policy: Policy, agent: str | None, graph: PolicyGraph, inputs: dict[str, Array], path: Path
) -> None:
    """Trace the graph on the inputs, and save it as ONNX with a description in its metadata."""
    # These loggers report on optional packages and on the exporter's internals.
    for exporter in ("torch.onnx", "onnxscript"):
        logging.getLogger(exporter).setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph,
                tuple(torch.from_numpy(values[:3]) for values in inputs.values()),
                input_names=graph.names,
                output_names=graph.outputs,
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TrainingError(f"torch cannot export this network: {error.__cause__}") from error
    assert program is not None
    # A node's metadata would reveal the paths of source files on this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    description = {
        "format_version": _ONNX_FORMAT_VERSION,
        "env": policy.env_config.id,
        "tasks": policy.tasks,
        "history": policy.behavior.history,
        "control_period": policy.env_config.control_period,
        "wrappers": [
            *(policy.env_config.inner_wrappers or ()),
            *(wrapper.name for wrapper in policy.env_config.wrappers),
        ],
        **({} if agent is None else {"agent": agent}),
    }
    program.model.metadata_props["goalrl"] = json.dumps(description)
    program.save(path, external_data=False)


def _check(policy: Policy, path: Path, inputs: dict[str, Array], cases: list[_TestCase]) -> float:
    """Run the ONNX file on the test cases, and return the largest difference in actions.

    The cases are run as a batch, and the first also alone, to check that the batch size is free.

    Raises:
        TrainingError: The batch size is fixed, or the actions or memory differ from the policy's.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    if isinstance(session.get_inputs()[0].shape[0], int):
        raise TrainingError("the network fixes its batch's size. Use rows.shape[0], not len(rows).")
    batched = session.run(None, inputs)
    single = session.run(None, {name: values[:1] for name, values in inputs.items()})
    scale, largest = policy.env_spec.actions, 0.0
    actions = [case.action for case in cases]
    for name in reversed(cases[0].carried):
        single.pop()
        expected = np.array([case.carried[name] for case in cases])
        if not np.allclose(batched.pop(), expected, atol=_TOLERANCE):
            raise TrainingError(
                "the exported memory differs from the policy's, so nothing was written."
            )
    for keys, part, *found in zip(scale.paths, scale.parts, batched, single, strict=True):
        expected = np.array([leaf_at(keys, action) for action in [*actions, actions[0]]], float)
        differences = np.abs(np.concatenate(found) - expected)
        limit = _TOLERANCE * (part.high - part.low) if isinstance(part, BoxScale) else 0
        # Rounding may flip a choice between two that score almost the same.
        stepped = isinstance(part, Choices) or part.whole
        if (~(differences <= limit)).mean() > _MAX_FLIPPED_FRACTION * (
            stepped and not scale.discrete
        ):
            raise TrainingError(
                f"the exported actions differ from the policy's by up to {differences.max():.3g}, "
                "so nothing was written."
            )
        largest = max(largest, float(differences.max()))
    return largest


def _make_test_case(policy: Policy, graph: PolicyGraph, random: np.random.Generator) -> _TestCase:
    """Run the policy on a few random observations, and return the last step as a test case."""
    tasks, number = policy.env_spec.tasks, int(random.integers(len(graph.tasks)))
    goal, task = np.zeros(graph.goal_size, graph.goal_dtype), graph.tasks[number]
    task_goal = None
    if (low := tasks.configs[task].low) is not None:
        task_goal = goal[: len(low)]
        task_goal[:] = random.uniform(low, np.array(tasks.configs[task].high))
    history = policy.behavior.history
    steps_before = int(random.integers(_MAX_STEPS_BEFORE + 1)) if graph.memory_names else 0
    observations = [
        _typical_observation(policy, graph, random) for _ in range(history + steps_before)
    ]
    if policy.env_spec.goal_space is not None:
        # The observations are from one episode, so they share a desired goal.
        observations = [
            observation | {GOAL_KEYS[1]: observations[-1][GOAL_KEYS[1]]}
            for observation in observations
        ]
    policy.reset(max_steps=len(observations))
    inputs = {"task": np.array(number), "goal": goal}
    for observation in observations:
        info = graph.masks.sample(observation, random)
        inputs |= policy.carried | info
        action = policy(observation, tasks.names[task], task_goal, info=info)
    for graph_input in graph.observed:
        steps = np.array(
            [
                _input_value(observation, graph_input)
                for observation in reversed(observations[-history:])
            ]
        )
        inputs[graph_input.name] = steps if policy.behavior.history > 1 else steps[0]
    inputs |= {
        graph_input.name: _input_value(observations[-1], graph_input) for graph_input in graph.goals
    }
    return _TestCase(inputs, action, policy.carried)


def _input_value(observation: Any, graph_input: Input) -> Array:
    """Return the part of the observation that is this input of the graph."""
    return np.asarray(leaf_at(graph_input.path, observation), graph_input.dtype)


def _typical_observation(policy: Policy, graph: PolicyGraph, random: np.random.Generator) -> Any:
    """Return a random observation, with real values distributed like those seen in training.

    Values outside that distribution would be clipped by the normalizer, which would hide errors.
    """
    space, (means, deviations) = policy.env_spec.observation_space, policy.encoder.typical_inputs()
    space.seed(int(random.integers(2**31)))
    observation = space.sample()

    def draw(graph_input: Input, start: int) -> None:
        if (
            np.dtype(graph_input.dtype).kind == "f"
            and np.dtype(graph_input.space.dtype).kind == "f"
        ):
            entries = slice(start, start + spaces.flatdim(graph_input.space))
            values = random.normal(means[entries], deviations[entries])
            typical = values.astype(graph_input.dtype).reshape(graph_input.space.shape or ())
            leaf_at(graph_input.path, observation)[...] = typical

    start = 0
    for graph_input in graph.observed:
        draw(graph_input, start)
        start += spaces.flatdim(graph_input.space) * (graph_input.dtype != np.uint8)
    starts = dict.fromkeys(GOAL_KEYS, policy.behavior.history * start)
    for graph_input in graph.goals:
        draw(graph_input, starts[graph_input.path[0]])
        starts[graph_input.path[0]] += math.prod(graph_input.space.shape or ())
    return observation
