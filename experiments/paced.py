"""FetchReach as a mock robot at 20 steps a second: python experiments/paced.py --seeds 0

The robot's own process tells which steps were late. Each run adds its line to results/paced.json.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import gymnasium
import gymnasium_robotics

import goalrl
from result_files import RESULTS, add_run
from socket_robot import Server

PERIOD = 0.05
LATE = 1.1 * PERIOD


def serve(connection):
    gymnasium.register_envs(gymnasium_robotics)
    server = Server(gymnasium.make("FetchReach-v4"))
    connection.send(server.port)
    connection.recv()
    connection.send(server.log)


def measure(seed, waits):
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[there]).start()
    settings = {"env.kwargs.port": here.recv(), "env.control_period": PERIOD}
    settings |= {"env.kwargs.waits": PERIOD * waits}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        words = ["train", "socket_robot:SocketRobot-v0", "--steps=2000", f"--seed={seed}", *flags]
        start = time.monotonic()
        command = [sys.executable, "-m", "goalrl", *words, "--out", folder]
        subprocess.run(command, cwd=Path(__file__).parent, check=True)
        seconds = time.monotonic() - start
        free = {"env.kwargs": {}, "env.control_period": "none"}
        report = goalrl.evaluate(
            goalrl.load_policy(folder), "FetchReach-v4", episodes=200, overrides=free
        )
    here.send("done")
    pairs = pairwise(here.recv())
    gaps = [later - at for (one, at), (other, later) in pairs if one == other == "step"]
    return {
        "seed": seed,
        "robot_waits": waits,
        "seconds": round(seconds, 1),
        "success": report.success_rate,
        "steps": len(gaps),
        "late": sum(gap > LATE for gap in gaps),
        "longest_gap": round(max(gaps), 4),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--waits", action="store_true", help="step() takes the whole period")
    arguments = parser.parse_args()
    for number in arguments.seeds:
        add_run(RESULTS / "paced.json", measure(number, arguments.waits), ("robot_waits", "seed"))
