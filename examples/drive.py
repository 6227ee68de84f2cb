"""Run an exported scene with only onnxruntime and MuJoCo: python drive.py push.controller.json

On a real arm, `Controller` stays, and readings from the robot take the place of `data`. Joints that
take torques get those of `joint_forces`, at the rate of the model's time step. Here the scene's
model applies the same forces itself.
"""

import json
import sys
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime


def limits_of(pair):
    """Return a range from the JSON file with infinities in place of its nulls."""
    return [-np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]]


def move_targets(targets, changes, positions, lead):
    """Return the changed targets, which no action takes farther than `lead` from the robot."""
    low, high = np.minimum(positions - lead, targets), np.maximum(positions + lead, targets)
    return np.clip(targets + changes, low, high)


def yaw(symmetry, axes):
    """Return the observed yaw of a body, from the x and y of its axes."""
    total = ((axes[::2] + 1j * axes[1::2]) ** symmetry).sum()
    return np.array([total.real, total.imag])


def relative_yaw(symmetry, axes):
    """Return the observed yaw of a body, less that of the last axis, which is the tool's."""
    total = complex(*yaw(symmetry, axes[:-2])) * complex(axes[-2], -axes[-1]) ** symmetry
    return np.array([total.real, total.imag])


def quaternion(matrix):
    """Return a quaternion for a flat rotation matrix."""
    mujoco.mju_mat2Quat(result := np.zeros(4), matrix)
    return result


FORMS = {"plain": np.array, "cos": np.cos, "sin": np.sin, "quaternion": quaternion}
FORMS |= {f"yaw{symmetry}": partial(yaw, symmetry) for symmetry in (1, 2, 4)}
FORMS |= {f"relative_yaw{symmetry}": partial(relative_yaw, symmetry) for symmetry in (1, 2, 4)}
FORMS["difference"] = lambda points: points[:3] - points[3:]


def solve(rows, wanted, damping):
    """Return the change for which `rows @ change` is nearest to `wanted`: damped least squares."""
    return rows.T @ np.linalg.solve(rows @ rows.T + damping**2 * np.eye(len(rows)), wanted)


class Limiter:
    """This keeps the arm's targets within the speed limits, and its gripper above the floor."""

    def __init__(self, description, model, moves):
        self.table, self.site = description["limiter"], description["tool"]["site"]
        self.model, self.scratch = model, mujoco.MjData(model)
        self.moves = moves[self.table["servos"]]

    def pose(self, targets):
        """Return the kinematics of the arm with its joints at these targets."""
        self.scratch.qpos[self.table["qpos"]] = targets
        mujoco.mj_kinematics(self.model, self.scratch)
        mujoco.mj_comPos(self.model, self.scratch)
        return self.scratch

    def slowed(self, changes, data):
        """Return a move of the joints from their pose in `data`, within the speed limits."""
        mujoco.mj_jacSite(
            self.model, data, jacobian := np.zeros((3, self.model.nv)), None, self.site
        )
        tool = np.linalg.norm(jacobian[:, self.table["dofs"]] @ changes)
        fastest = np.abs(changes / self.moves).max()
        return changes / max(1, fastest, tool / (self.table["tool_move"] or np.inf))

    def limited(self, targets, changes, qpos):
        """Return the changes of the targets within the limits. The fingers are as in `qpos`."""
        self.scratch.qpos, table = qpos, self.table
        changes = self.slowed(changes, self.pose(targets))
        if not table["bodies"]:
            return changes
        data, corners = self.pose(targets + changes), []
        for body, outline in zip(table["bodies"], table["outlines"], strict=True):
            points = data.xpos[body] + outline @ data.xmat[body].reshape(3, 3).T
            corners.append((points[points[:, 2].argmin()], body))
        point, body = min(corners, key=lambda corner: corner[0][2])
        mujoco.mj_jac(self.model, data, jacobian := np.zeros((3, self.model.nv)), None, point, body)
        wanted = [0, 0, max(table["lowest"] - point[2], 0)]
        lift = solve(jacobian[:, table["dofs"]], wanted, table["lift_damping"])
        return self.slowed(changes + lift, self.pose(targets))


class Controller:
    """This builds observations and applies actions as the scene did in training.

    The "tool" of the JSON file is the end effector.
    """

    def __init__(self, description, model, data):
        self.description, self.model, self.data = description, model, data
        self.tool, self.actuators = description["tool"], description["actuators"]
        self.arm = self.actuators[: len(self.tool.get("dofs", []))]
        self.servos = [actuator for actuator in self.actuators if "step" in actuator]
        self.steps = np.array([actuator["step"] for actuator in self.servos])
        self.leads = np.array([actuator["lead"] for actuator in self.servos])
        self.moves = np.array([actuator["move"] or np.inf for actuator in self.servos])
        self.limiter = description["limiter"] and Limiter(description, model, self.moves)
        self.grip, self.command = description["grip"], 1.0
        driven = self.servos + (self.grip["actuators"] if self.grip else [])
        self.ramped = [actuator["index"] for actuator in driven if actuator["ramped"]]
        self.last_controls = [data.ctrl.copy()] * 3
        self.limits = (
            np.array([limits_of(actuator["limits"]) for actuator in self.servos]).reshape(-1, 2).T
        )
        self.targets = np.clip(self.positions(), *self.limits)
        self.scratch = mujoco.MjData(model)
        self.scratch.qpos = data.qpos
        self.actions = np.zeros((2, len(description["action"])))
        self.earlier_tool = data.site_xpos[self.tool["site"]].copy()

    def positions(self):
        """Return the measured position of each actuator that has a target."""
        return np.array(
            [self.data.actuator_length[servo["index"]] / servo["gear"] for servo in self.servos]
        )

    def tool_at_targets(self):
        """Return the tool's site as it would be with all of the arm's joints at their targets."""
        self.scratch.qpos[self.tool["qpos"]] = self.targets[: len(self.arm)]
        mujoco.mj_kinematics(self.model, self.scratch)
        return self.scratch.site(self.tool["site"])

    def observe(self):
        """Return the observation vector for the present state. Call this once in each step."""
        tool = self.data.site_xpos[self.tool["site"]].copy()
        history = {"actions": self.actions, "tool_move": tool - self.earlier_tool}
        self.earlier_tool = tool
        most = self.description["release_distance"]
        forms = FORMS | {"from_tool": lambda point: point - tool}
        forms["distance"] = lambda point: np.minimum([np.linalg.norm(point - tool)], most)
        pieces = []
        for block in self.description["observation"]:
            field = block["field"]
            values = (history[field] if field in history else getattr(self.data, field)).ravel()
            piece = forms[block["form"]](values[block["indices"]])
            pieces.append(-piece if "near" in block and piece @ block["near"] < 0 else piece)
        if self.arm:
            pieces.append(self.tool_at_targets().xpos - tool)
        pieces.append((self.targets - self.positions())[len(self.arm) :])
        return np.concatenate([*pieces, [self.command] * bool(self.grip)])

    def differential_ik(self, action):
        """Return the change of the arm's targets, by one step of damped least squares."""
        tool, site, move = self.tool, self.tool_at_targets(), np.zeros(3)
        move[tool["axes"]] = action[: len(tool["axes"])] * tool["step"]
        lead = self.description["lead"] * tool["step"]
        point = move_targets(site.xpos, move, self.data.site_xpos[site.id], lead)
        jacobian = np.zeros((6, self.model.nv))
        mujoco.mj_comPos(self.model, self.scratch)
        mujoco.mj_jacSite(self.model, self.scratch, jacobian[:3], jacobian[3:], site.id)
        x, y, _ = site.xmat.reshape(3, 3) @ tool["down"]
        weights = [1, 1, 1, tool["tilt_weight"], tool["tilt_weight"]]
        errors = [*(np.clip(point, tool["low"], tool["high"]) - site.xpos), -y, x]
        if tool["yaw_step"]:
            present = np.arctan2(*(site.xmat.reshape(3, 3) @ tool["heading"])[1::-1])
            turned = present + action[-1] * tool["yaw_step"]
            errors.append(np.clip(turned, -tool["yaw_range"], tool["yaw_range"]) - present)
            weights.append(tool["step"])
        wanted = np.multiply(weights, errors)
        rows = np.array(weights)[:, None] * jacobian[: len(weights), tool["dofs"]]
        posture = np.array(self.description["start"]["qpos"])[tool["qpos"]]
        drift = tool["posture_gain"] * (posture - self.targets[: len(self.arm)])
        change = drift + solve(rows, wanted - rows @ drift, tool["damping"])
        if tool["yields_at_limits"]:
            possible = np.clip(change, *(self.limits - self.targets)[:, : len(self.arm)])
            missing = rows @ (change - possible)
            change = possible + solve(rows * (possible == change), missing, tool["damping"])
        return change / max(np.abs(change / self.steps[: len(self.arm)]).max(), 1)

    def apply(self, action):
        """Move the targets by an action in [-1, 1], and return the controls for each time step.

        Send the rows to the robot in turn, spread evenly over the control period.
        """
        self.actions = np.array([action, self.actions[0]])
        if self.grip:
            action = self.drive_gripper(action)
        axes = len(self.tool.get("axes", [])) + bool(self.tool.get("yaw_step"))
        changes = list(self.differential_ik(action[:axes])) if self.arm else []
        for actuator, value in zip(self.actuators[len(self.arm) :], action[axes:], strict=True):
            if "step" in actuator:
                move = actuator["move"] or np.inf
                changes.append(np.clip(value * actuator["step"], -move, move))
            else:
                low, high = actuator["action_range"]
                idle = 0 if low < 0 < high else (low + high) / 2
                self.data.ctrl[actuator["index"]] = np.interp(value, [-1, 0, 1], [low, idle, high])
        self.drive_servos(changes)
        self.last_controls = [self.data.ctrl.copy(), *self.last_controls[:2]]
        rows = np.tile(self.data.ctrl, (self.description["substeps"], 1))
        rows[:, self.ramped] = np.dot(self.description["ramp"], self.last_controls)[:, self.ramped]
        return rows

    def drive_gripper(self, action):
        """Set the gripper's controls by the action's last entry, and return the other entries."""
        self.command = np.clip(self.command + action[-1] * self.grip["step"], 0, 1)
        for actuator in self.grip["actuators"]:
            ends = actuator["closed"], actuator["open"]
            self.data.ctrl[actuator["index"]] = np.interp(self.command, [0, 1], ends)
        return action[:-1]

    def drive_servos(self, changes):
        """Move the targets within all of their limits, and set the servos' controls."""
        positions, before = self.positions(), self.targets
        moved = np.clip(move_targets(before, changes, positions, self.leads), *self.limits)
        if self.limiter:
            arm = self.limiter.table["servos"]
            change = self.limiter.limited(before[arm], (moved - before)[arm], self.data.qpos)
            moved[arm] = before[arm] + change
        self.targets = np.clip(moved, *self.limits)
        gaps = (self.targets - positions) * [servo["kind"] == "velocity" for servo in self.servos]
        if self.limiter:
            gaps[arm] = self.limiter.slowed(gaps[arm], self.data)
        for actuator, target, gap in zip(self.servos, self.targets, gaps, strict=True):
            speed = gap / self.description["control_period"]
            control = actuator["scale"] * (speed if actuator["kind"] == "velocity" else target)
            self.data.ctrl[actuator["index"]] = np.clip(
                control + actuator["offset"], *limits_of(actuator["control_range"])
            )


def joint_forces(description, model, data):
    """Return the force that each joint's motors are to give now, within all of their limits."""
    forces, joints = {}, description["joint_limits"]
    fingers = description["grip"]["actuators"] if description["grip"] else []
    for actuator in description["actuators"] + description["held_actuators"] + fingers:
        if (name := actuator["joint"]) is None or actuator["gain"] is None:
            continue
        state = [1, data.qpos[joints[name]["qpos"]], data.qvel[joints[name]["dof"]]]
        command = np.clip(data.ctrl[actuator["index"]], *limits_of(actuator["control_range"]))
        if activation := actuator["activation"]:
            command = np.clip(data.act[activation["index"]], *limits_of(activation["range"]))
        force = actuator["gain"] * command + np.dot(actuator["bias"], state)
        forces[name] = forces.get(name, 0) + np.clip(
            force, *limits_of(actuator["actuator_force_range"])
        )
    if compensation := description["gravity_compensation"]:
        holding, jacobian = np.zeros(model.nv), np.zeros((3, model.nv))
        mujoco.mj_comPos(model, data)
        for body, mass in compensation["masses"].items():
            mujoco.mj_jacBodyCom(model, data, jacobian, None, model.body(body).id)
            holding -= mass * np.dot(compensation["gravity"], jacobian)
        for name in forces.keys() & compensation["motor_joints"]:
            forces[name] += holding[joints[name]["dof"]]
    return {name: np.clip(forces[name], *limits_of(joints[name]["force_range"])) for name in forces}


def start_episode(description, model, random):
    """Return the start state, with each free object anywhere in its start box, and all goals."""
    data, start, goals = mujoco.MjData(model), description["start"], []
    data.qpos, data.ctrl, data.act = start["qpos"], start["ctrl"], start["act"]
    mujoco.mj_forward(model, data)
    for task in description["tasks"]:
        mujoco.mj_kinematics(model, data)
        point = data.site_xpos[task["site"]].copy()
        if task["free_qpos"] is not None:
            there = random.uniform(task["start_low"], task["start_high"])
            data.qpos[task["free_qpos"] : task["free_qpos"] + 3] += there - point
            point = there
        drawn = random.uniform(task["goal_low"], task["goal_high"], (200, 3))
        far = np.linalg.norm(drawn - point, axis=1) >= 1.5 * task["tolerance"]
        goals.append(drawn[far.argmax()])
    mujoco.mj_forward(model, data)
    return data, np.array(goals)


def success_rate(path, episodes):
    """Print each joint's peak force, and return the success rate of the first task.

    Its goals must be positions alone, as they are for reaching, pushing and picking.
    """
    description, peaks = json.loads(path.read_text(encoding="utf-8")), {}
    if description["format_version"] != 2:
        sys.exit(f"{path} is from another release, with other limits. Export the run again.")
    if description.get("coupled_joints"):
        sys.exit(f"{path} is for an arm with coupled joints, which this example cannot drive.")
    if "cameras" in description:
        sys.exit(f"{path} is for a policy with cameras, which this example cannot draw.")
    sizes = [len(task["goal"]) for task in description["tasks"]]
    if set(sizes) != {3} or len(sizes) != len(description["goal_names"]):
        sys.exit(f"{path} has other goals than a position for each task. Use `Controller` alone.")
    model = mujoco.MjModel.from_binary_path(str(path.with_name(description["model"])))
    session = onnxruntime.InferenceSession(path.with_name(description["network"]))
    random, tasks, successes = np.random.default_rng(0), description["tasks"], 0
    # An input is float64 where float32 would be too coarse for it.
    dtypes = {
        entry.name: float if "double" in entry.type else np.float32
        for entry in session.get_inputs()
    }
    sites = [task["site"] for task in tasks]
    for _ in range(episodes):
        data, goals = start_episode(description, model, random)
        controller = Controller(description, model, data)
        for _ in range(description["episode_steps"]):
            values = controller.observe(), data.site_xpos[sites].ravel(), goals.ravel()
            names = "observation", "achieved_goal", "desired_goal"
            inputs = {
                name: np.array([value], dtypes[name])
                for name, value in zip(names, values, strict=True)
            }
            inputs |= {"task": np.int64([0])} if len(tasks) > 1 else {}
            (action,) = session.run(None, inputs)[0]
            if not np.isfinite(action).all():
                raise ValueError("the network was given a reading that is not finite")
            for data.ctrl in controller.apply(action):
                mujoco.mj_step(model, data)
            mujoco.mj_kinematics(model, data)
            for joint, force in joint_forces(description, model, data).items():
                peaks[joint] = max(peaks.get(joint, 0), abs(force))
        successes += np.linalg.norm(data.site_xpos[sites[0]] - goals[0]) <= tasks[0]["tolerance"]
    for joint, force in peaks.items():
        print(f"peak force at {joint}: {force:.3g}")
    return successes / episodes


if __name__ == "__main__":
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 100
    print(f"success rate {success_rate(Path(sys.argv[1]), count):.3f}")
