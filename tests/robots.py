"""Robots for the tests of deployment. They have LeRobot's interface, and log what they are sent."""

import numpy as np

from goalrl.environments.robots.opening import open_robot_scene
from goalrl.environments.robots.operator import TerminalOperator
from goalrl.environments.robots.robot_file import read_robot_file
from goalrl_envs.scene.hardware.twin import Twin

JOINTS = ("pan", "shoulder", "elbow", "pitch", "roll")
PLAIN_MOTORS = {name: {"joint": name} for name in JOINTS} | {"gripper": {"closed": 0, "open": 100}}
ODD_MOTORS = {
    f"m{number}": {"joint": name, "sign": (-1) ** number, "offset": 7.0 * number - 10}
    for number, name in enumerate(JOINTS)
} | {"claw": {"closed": 4.0, "open": 71.0}}
EXACT_TWIN = {"joint_offset": 0, "position_noise": 0, "resolution": 10**7}
OPENED = []
"""Every robot that `make` has made, the newest last."""


class FaultyTwin(Twin):
    """From `begins` commands on, `fault` may change each observation."""

    def __init__(self, policy, settings=None, fault=None, begins=0):
        table = {"twin": {}} | (settings or {})
        super().__init__(policy.env_config.scene_settings(), read_robot_file(table))
        self.sent, self.fault, self.begins, self.sent_before_fault = [], fault, begins, None

    def is_failing(self):
        if len(self.sent) >= self.begins and self.sent_before_fault is None:
            self.sent_before_fault = len(self.sent)
        return self.sent_before_fault is not None

    def get_observation(self):
        observation = super().get_observation()
        return self.fault(self, observation) if self.fault and self.is_failing() else observation

    def send_action(self, action):
        self.sent.append(np.array([action[key] for key in self.motors.keys]))
        return super().send_action(action)


class StiffArm:
    """A real-time robot without physics, which is wherever it was last told to be."""

    def __init__(self, readings, cameras=None):
        self.readings = {f"{name}.pos": value for name, value in readings.items()}
        self.action_features = dict.fromkeys(self.readings, float)
        self.shapes = {name: tuple(shape) for name, shape in (cameras or {}).items()}
        self.observation_features = self.action_features | self.shapes
        self.is_connected, self.sent, self.events = False, [], []
        self.random = np.random.default_rng(0)

    def connect(self, calibrate=True):
        self.is_connected = True
        self.events.append("connect")

    def disconnect(self):
        self.is_connected = False
        self.events.append("disconnect")

    def get_observation(self):
        assert self.is_connected
        frames = {
            name: self.random.integers(100, 140, shape, np.uint8)
            for name, shape in self.shapes.items()
        }
        return self.readings | frames

    def send_action(self, action):
        assert self.is_connected
        self.sent.append(np.array(list(action.values())))
        self.readings = dict(action)
        return action


def on_robot(policy, twin):
    config, operator = read_robot_file({"twin": {}}), TerminalOperator(asks=False)
    return open_robot_scene(policy.env_config.scene_settings(), config, operator, twin)


def make(**keywords):
    OPENED.append(StiffArm(**keywords))
    return OPENED[-1]


def start_readings(policy, motors):
    """What a robot with these motors reads in the scene's start pose."""
    twin = FaultyTwin(policy, {"motors": motors, "twin": EXACT_TWIN})
    observation = twin.get_observation()
    twin.close()
    return {name: observation[f"{name}.pos"] for name in motors}


def resting_cube(observation):
    return {"cube": [0.3, 0.0, 0.02, 0.1]}
