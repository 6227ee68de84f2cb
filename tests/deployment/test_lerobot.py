"""LeRobot's own SO-101 class drives the twin, whose servos answer on a pseudo-terminal."""

import json
import os
import pty
import select
import threading
import time
import tty
from contextlib import contextmanager

import numpy as np
import pytest
import tomli_w

import goalrl
from robots import EXACT_TWIN, JOINTS, FaultyTwin

pytest.importorskip("lerobot")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deployment")]

NAMES = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
MOTORS = {
    name: {"joint": joint, "sign": (-1) ** number, "offset": 10.0 * number - 15}
    for number, (name, joint) in enumerate(zip(NAMES, JOINTS, strict=False))
} | {"gripper": {"closed": 0, "open": 100}}
# These are the instructions of Feetech's protocol, and registers of the STS3215.
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 1, 2, 3, 0x82, 0x83
MODEL, LOWEST, HIGHEST, TORQUE, GOAL, PRESENT = 3, 9, 11, 40, 42, 56
RANGES = [(0, 4095)] * 5 + [(2000, 3400)]


class ServoBus:
    """Six servos, whose positions are those of the twin's motors."""

    def __init__(self, twin):
        self.twin, self.memory = twin, [bytearray(256) for _ in NAMES]
        for number, (low, high) in enumerate(RANGES):
            for address, value in ((MODEL, 777), (LOWEST, low), (HIGHEST, high)):
                self.memory[number][address : address + 2] = value.to_bytes(2, "little")
        low, high = np.array(RANGES).T
        self.zeros = np.where(twin.motors.is_joint, (low + high) / 2, low)
        self.counts = np.where(twin.motors.is_joint, 4095 / 360, (high - low) / 100)
        self.clock = time.monotonic()

    def serve(self, port, stop):
        received = b""
        while not stop.is_set():
            if select.select([port], [], [], 0.005)[0]:
                received += os.read(port, 1024)
            self.twin.sleep(-self.clock + (now := time.monotonic()))
            self.clock = now
            while len(received) > 3 and len(received) >= (size := received[3] + 4):
                packet, received = received[:size], received[size:]
                os.write(port, b"".join(self.answers(packet[2], packet[4], packet[5:-1])))

    def answers(self, servo, instruction, data):
        if instruction == SYNC_WRITE:
            for at in range(2, len(data), data[1] + 1):
                self.write(data[at], data[0], data[at + 1 : at + 1 + data[1]])
            if data[0] == GOAL:
                goals = [int.from_bytes(row[GOAL : GOAL + 2], "little") for row in self.memory]
                readings = (goals - self.zeros) / self.counts
                self.twin.send_action(dict(zip(self.twin.motors.keys, readings, strict=True)))
            return
        if instruction == WRITE:
            self.write(servo, data[0], data[1:])
        seen = self.twin.get_observation()
        positions = self.zeros + self.counts * [seen[key] for key in self.twin.motors.keys]
        for row, position in zip(self.memory, positions, strict=True):
            row[PRESENT : PRESENT + 2] = round(position).to_bytes(2, "little")
        for asked in data[2:] if instruction == SYNC_READ else [servo]:
            is_read = instruction in (READ, SYNC_READ)
            values = self.memory[asked - 1][data[0] : data[0] + data[1]] if is_read else b""
            body = bytes([asked, len(values) + 2, 0, *values])
            yield b"\xff\xff" + body + bytes([~sum(body) & 0xFF])

    def write(self, servo, address, values):
        self.memory[servo - 1][address : address + len(values)] = values


@contextmanager
def serving(bus):
    (port, device), stop = pty.openpty(), threading.Event()
    tty.setraw(device)
    thread = threading.Thread(target=bus.serve, args=(port, stop))
    thread.start()
    try:
        yield os.ttyname(device)
    finally:
        stop.set()
        thread.join()
        os.close(port)
        os.close(device)


def robot_file(folder, port, **keys):
    calibration = {
        name: {
            "id": number,
            "drive_mode": 0,
            "homing_offset": 0,
            "range_min": low,
            "range_max": high,
        }
        for number, (name, (low, high)) in enumerate(zip(NAMES, RANGES, strict=True), 1)
    }
    (folder / "arm.json").write_text(json.dumps(calibration))
    robot = {"type": "so101_follower", "port": port, "id": "arm", "calibration_dir": str(folder)}
    # A busy machine may pause the test for a while.
    table = {"timeout": 5, "robot": robot | keys, "motors": MOTORS}
    (folder / "robot.toml").write_text(tomli_w.dumps(table))
    return folder / "robot.toml"


def test_the_so101_class_drives_the_twin_as_its_own_interface_does(picking, tmp_path):
    settings = {"motors": MOTORS, "twin": EXACT_TWIN | {"delay": 0}}
    direct, behind_bus = (FaultyTwin(picking.policy, settings) for _ in range(2))
    start = np.array([direct.get_observation()[key] for key in direct.motors.keys])
    options = {"tracker": lambda _: {"cube": [0.2, 0.04, 0.012, 0.3]}, "yes": True}
    goalrl.deploy(picking.policy, direct, settings=settings, out=tmp_path / "direct", **options)
    behind_bus.clear(0, "cube")
    with serving(bus := ServoBus(behind_bus)) as port:
        file = robot_file(tmp_path, port)
        done = goalrl.deploy(picking.policy, file, out=tmp_path / "over-the-bus", **options)
    assert len(behind_bus.sent) == done.commands + 1
    moved = [twin.sent[-1] - start for twin in (direct, behind_bus)]
    assert np.abs(moved[0]).max() > 10
    np.testing.assert_allclose(moved[1], moved[0], atol=0.2 * np.abs(moved[0]).max())
    assert [row[TORQUE] for row in bus.memory] == [1] * 6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"use_degrees": False}, "counts in normalized units"),
        ({"type": "so101_folower"}, "Did you mean 'so101_follower'"),
        ({"prot": "/dev/null"}, r"LeRobot refuses \[robot\]"),
    ],
)
def test_lerobots_config_is_checked_before_the_port_is_opened(picking, tmp_path, keys, message):
    file = robot_file(tmp_path, str(tmp_path / "no-port"), **keys)
    with pytest.raises(goalrl.InputError, match=message):
        goalrl.deploy(picking.policy, file, tracker=dict, yes=True, out=tmp_path / "demos")


def test_lerobots_camera_is_checked_before_it_is_opened(seeing, tmp_path):
    camera = {"type": "opencv", "index_or_path": str(tmp_path / "no-camera"), "fps": 30}
    camera |= {"width": 64, "height": 48, "color_mode": "bgr"}
    file = robot_file(tmp_path, str(tmp_path / "no-port"), cameras={"front": camera})
    with pytest.raises(goalrl.InputError, match="gives BGR"):
        goalrl.deploy(seeing.policy, file, yes=True, out=tmp_path / "demos")
