"""The robot graph is one ONNX graph from a robot's readings to its commands, around a policy's.

It builds the observation, runs the policy and the controller, and carries their state.
"""

from functools import reduce
from typing import Any

import mujoco
import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from goalrl_envs.common import Array
from goalrl_envs.scene.hardware.graph_controller import GraphController
from goalrl_envs.scene.hardware.graph_kinematics import GraphPose, rotation_table, transform
from goalrl_envs.scene.hardware.onnx_builder import GraphBuilder, Value
from goalrl_envs.scene.hardware.shadow_scene import ShadowScene
from goalrl_envs.scene.runtime.observation_entries import Block
from goalrl_envs.scene.settings import SceneError

READINGS, STATE, COMMANDS, NEXT_STATE = "readings", "state", "commands", "next_state"
_POLICY = "policy/"


class RobotGraph:
    """This builds the graph for one robot. Its tensors have no axis for a batch.

    Raises:
        SceneError: If the scene has something that the graph cannot compute.
    """

    def __init__(self, shadow: ShadowScene, policy: onnx.ModelProto) -> None:
        self._shadow, self._motors, self._policy = shadow, shadow.motors, policy
        self._scene, self._controller, self._observer = shadow.stages
        if self._scene.linkage is not None:
            raise SceneError("the arm has coupled joints.")
        self._graph = graph = GraphBuilder()
        controller, count = self._controller, len(self._motors.names)
        self._given = [graph.input(READINGS, [count])]
        positions = (self._given[0] - self._motors.offsets) / self._motors.scales
        self._qpos, self._lengths = self._measured(positions)
        numbers, gears = np.array([(link.number, link.gear) for link in controller.servos]).T
        self._servo_positions = self._lengths[numbers.astype(int)] / gears
        self._state = self._read_state(positions)
        self._law = GraphController(
            self._scene, controller, self._qpos, self._servo_positions, self._state["targets"]
        )
        self._sites = {self._scene.tool.site: self._law.measured.site(self._scene.tool.site)}
        self._tool = self._sites[self._scene.tool.site][0]
        self._inputs: dict[str, Value] = {}

    def model(self) -> onnx.ModelProto:
        """Return the whole model, with the policy's nodes in it."""
        graph, controller, state = self._graph, self._controller, self._state
        action = self._run_policy().clip(-1, 1)
        targets, grip = self._law.moved_targets(action), state["grip"]
        if controller.grip is not None:
            grip = (grip + action[controller.size - 1] * controller.grip.step).clip(0, 1)
        controls = graph.join(self._controls(targets, grip), state["controls"])
        history = controls.reshape(3, -1)
        is_ramped = np.isin(range(self._scene.model.nu), [at.number for at in controller.ramped])
        rows = (self._shadow.tick_weights @ controller.ramp) @ history * is_ramped
        matrix, offset = self._motors.target_line()
        positions = (rows + history[0] * ~is_ramped) @ matrix + offset
        positions = positions.clip(self._motors.low, self._motors.high)
        commands = positions * self._motors.scales + self._motors.offsets
        last_action = state["actions"][range(controller.size)]
        after = graph.join(1, targets, grip, action, last_action, history[[0, 1]], self._qpos)
        # Clipping could hide an input that is not finite. This is NaN then, and otherwise 0.
        poison = (0 * graph.join(*self._given, action)).norm()
        shapes = {COMMANDS: [len(self._shadow.tick_weights), len(self._motors.names)]}
        shapes[NEXT_STATE] = [self.state_size]
        for name, value in zip(shapes, (commands, after), strict=True):
            (value + poison).apply("Cast", to=TensorProto.FLOAT, name=name)
        outputs = [
            helper.make_tensor_value_info(at, TensorProto.FLOAT, shapes[at]) for at in shapes
        ]
        return helper.make_model(
            helper.make_graph(graph.nodes, "robot", graph.inputs, outputs, graph.constants),
            opset_imports=self._policy.opset_import,
            ir_version=self._policy.ir_version,
            functions=self._policy.functions,
        )

    def _measured(self, positions: Any) -> tuple[Value, Value]:
        """Return `qpos` and the actuators' lengths, which are both linear in the positions."""
        model, data, rows = self._scene.model, mujoco.MjData(self._scene.model), []
        for probe in np.eye(len(self._motors.names) + 1)[:, 1:]:
            data.qpos = self._scene.start
            self._motors.place(data.qpos, probe)
            mujoco.mj_fwdPosition(model, data)
            rows.append(np.concatenate([data.qpos, data.actuator_length]))
        both = positions @ (np.array(rows[1:]) - rows[0]) + rows[0]
        return both[range(model.nq)], both[range(model.nq, model.nq + model.nu)]

    def _read_state(self, positions: Any) -> dict[str, Value]:
        """Add the state's input, and return its parts. All zeros stand for an episode's start."""
        controller, model = self._controller, self._scene.model
        targets = self._servo_positions.clip(controller.low, controller.high)
        zeros, idle = np.zeros(len(self._motors.names)), np.zeros(model.nu)
        at_zero = self._motors.controls(zeros, idle)
        per_unit = [self._motors.controls(row, idle) - at_zero for row in np.eye(len(zeros))]
        start = self._motors.positions_in(self._scene.start)
        # A gripper that the policy does not drive goes on as the scene starts it.
        held = positions * self._motors.is_joint + start * ~self._motors.is_joint
        self._held_controls = held @ np.array(per_unit) + at_zero
        controls = self._controls(targets, self._graph.constant([1]))
        initial = {
            "targets": (targets, len(controller.servos)),
            "grip": ([1], 1),
            "actions": (np.zeros(2 * controller.size), 2 * controller.size),
            "controls": (self._graph.join(controls, controls), 2 * model.nu),
            "qpos": (self._qpos, model.nq),
        }
        self.state_size = 1 + sum(size for _, size in initial.values())
        self._given.append(given := self._graph.input(STATE, [self.state_size]))
        parts, end = {}, 1
        for name, (first, size) in initial.items():
            parts[name] = given[range(end, end := end + size)] + (1 - given[0]) * first
        self._held_controls = parts["controls"][range(model.nu)]
        return parts

    def _controls(self, targets: Value, grip: Value) -> Any:
        """Return all actuators' controls, for the servos' targets and the grip's command."""
        controller, identity = self._controller, np.eye(self._scene.model.nu)
        scales, offsets, low, high = np.array(
            [(link.scale, link.offset, link.low, link.high) for link in controller.servos]
        ).T
        places = identity[[link.number for link in controller.servos]]
        controls, is_set = (targets * scales + offsets).clip(low, high) @ places, places.sum(axis=0)
        if controller.grip is not None:
            fingers = identity[[link.number for link in controller.grip.actuators]]
            closed, opened = controller.grip.ends
            controls = controls + (closed + grip * (opened - closed)) @ fingers
            is_set = is_set + fingers.sum(axis=0)
        if any(link.number not in np.flatnonzero(is_set) for link in controller.others):
            raise SceneError("the policy drives an actuator that has no position target.")
        return controls + self._held_controls * (1 - is_set)

    def _run_policy(self) -> Value:
        """Add the policy's nodes, with what they need before them, and return its action."""
        graph, inner = self._graph, compose.add_prefix_graph(self._policy.graph, _POLICY)
        for entry in inner.input:
            name, tensor = entry.name.removeprefix(_POLICY), entry.type.tensor_type
            shape = [side.dim_value for side in tensor.shape.dim[1:]]
            if name in ("observation", "achieved_goal"):
                value = self._vector(name, shape[-1])
            elif tensor.elem_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
                self._given.append(value := graph.input(name, shape))
            else:
                value = graph.input(name, shape, tensor.elem_type)
            value.reshape(1, *shape).apply("Cast", to=tensor.elem_type, name=entry.name)
        graph.nodes += inner.node
        graph.constants += inner.initializer
        return Value(graph, inner.output[0].name).cast(TensorProto.DOUBLE).reshape(-1)

    def _vector(self, key: str, size: int) -> Value:
        """Return the policy's observation or achieved goal, from their named entries."""
        names = self._shadow.observation_names if key == "observation" else self._shadow.goal_names
        return self._graph.join(*(self._entry(name) for name in names if names[name][0] < size))[
            np.argsort([at for indices in names.values() if indices[0] < size for at in indices])
        ]

    def _entry(self, name: str) -> Any:
        """Return one named entry of the observation."""
        state, arm = self._state, len(self._controller.arm)
        if name == "tool.lead":
            return self._law.target_point - self._tool
        if name == "servos.lead":
            return (state["targets"] - self._servo_positions)[
                range(arm, len(self._controller.servos))
            ]
        if name == "gripper.command":
            return state["grip"]
        blocks = [block for block in self._shadow.known_blocks if block.entry == name]
        if not blocks or name.startswith("all_joints"):
            raise SceneError(f"the policy needs {name!r}, which no reading gives.")
        return self._graph.join(*(self._formed(block, self._numbers(block)) for block in blocks))

    def _numbers(self, block: Block) -> Value:
        """Return the numbers that a block takes from its field."""
        graph, state, model = self._graph, self._state, self._scene.model
        if block.field in ("site_xpos", "site_xmat"):
            size = 3 if block.field == "site_xpos" else 9
            sites = sorted({index // size for index in block.indices})
            values = graph.join(*(self._site(site, turned=size == 9) for site in sites))
            return values[[size * sites.index(at // size) + at % size for at in block.indices]]
        if block.entry.endswith(".joint"):
            return self._input(block.entry, 1)
        if block.field == "tool_move":
            before = GraphPose(model, state["qpos"]).site(self._scene.tool.site)[0]
            return graph.join(self._tool - before)
        if block.field == "qvel":
            entries = model.jnt_qposadr[model.dof_jntid[block.indices]]
            return graph.join((self._qpos - state["qpos"])[entries] / self._shadow.period)
        fields = {"qpos": self._qpos, "actuator_length": self._lengths, "actions": state["actions"]}
        return fields[block.field][block.indices]

    def _site(self, site: int, *, turned: bool) -> Any:
        """Return a site's position or, if `turned`, its rotation. An object's are inputs."""
        point = next((point for point in self._shadow.poses.objects if point.site == site), None)
        if point is None:
            if site not in self._sites:
                self._sites[site] = self._law.measured.site(site)
            return self._sites[site][turned]
        if point.goal_joint is not None:
            entry = np.eye(self._scene.model.nq)[self._scene.model.jnt_qposadr[point.goal_joint]]
            qpos = self._scene.start * (1 - entry) + self._input(f"{point.name}.joint", 1) * entry
            return GraphPose(self._scene.model, qpos).site(site)[turned]
        if not turned:
            return self._input(f"{point.name}.position", 3)
        if not self._shadow.poses.is_free(point):
            raise SceneError(f"the policy observes how {point.name!r} is turned on its joints.")
        quaternion = self._input(f"{point.name}.quaternion", 4)
        quaternion = quaternion / quaternion.norm()
        rotation = (quaternion.reshape(4, 1) * quaternion).reshape(16) @ rotation_table()
        return rotation.reshape(3, 3) @ self._site_on_root(point.site)

    def _site_on_root(self, site: int) -> Array:
        """Return a site's rotation in the frame of its loose object."""
        model, data = self._scene.model, mujoco.MjData(self._scene.model)
        mujoco.mj_kinematics(model, data)
        root = transform(np.zeros(3), data.xquat[model.body_rootid[model.site_bodyid[site]]])
        return np.asarray(root[:3, :3].T @ data.site_xmat[site].reshape(3, 3))

    def _input(self, name: str, size: int) -> Value:
        """Return the input with this name, which is added at its first use."""
        if name not in self._inputs:
            self._inputs[name] = self._graph.input(name, [size])
            self._given.append(self._inputs[name])
        return self._inputs[name]

    def _formed(self, block: Block, numbers: Value) -> Any:
        """Return a block's numbers in their form, as the observer gives it to them."""
        form, described = block.form, self._observer.describe(block)
        if "yaw" in form:
            pairs = [numbers[[at, at + 1]] for at in range(0, len(block.indices), 2)]
            powers = [reduce(_product, [pair] * int(form[-1])) for pair in pairs]
            if form.startswith("yaw"):
                return sum(powers)
            return _product(sum(powers[:-1]), powers[-1] * np.array([1, -1]))
        if form == "quaternion":
            # The outer square of a quaternion is linear in its rotation and its trace of 1.
            table = np.linalg.pinv(np.column_stack([rotation_table(), np.eye(4).ravel()]))
            scaled = (self._graph.join(numbers, 1) @ table).reshape(4, 4) @ described["near"]
            return scaled / scaled.norm()
        forms = {
            "plain": lambda: numbers,
            "cos": lambda: numbers.function("Cos"),
            "sin": lambda: numbers.function("Sin"),
            "from_tool": lambda: numbers - self._tool,
            "difference": lambda: numbers[range(3)] - numbers[range(3, 6)],
            "distance": lambda: (numbers - self._tool).norm().minimum(described["most"]),
        }
        return forms[form]()  # type: ignore[no-untyped-call]


def _product(first: Any, second: Any) -> Any:
    """Return the product of two complex numbers, each given by its two parts."""
    return first[0] * second + first[1] * second[[1, 0]] * np.array([-1, 1])
