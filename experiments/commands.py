"""What each command costs, beside an older release.

python experiments/commands.py OLDER_GOALRL [--repeats 5] [NAME ...]

OLDER_GOALRL is the `goalrl` program of the other installation. It also makes the inputs, so that
both can read them. The figures are CPU seconds, of the command and all that it starts, and go to
results/commands.jsonl. The Panda needs MENAGERIE, as in scene_list.py.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from result_files import RESULTS, add_run
from scene_list import PANDA

BRIEF = "--steps 300 --set train.warmup_steps=100 --set eval.episodes=1"
INPUTS = {
    "fetch": f"train FetchReach-v4 {BRIEF} --out fetch",
    "panda": f"train {PANDA} --set scene.move=hand {BRIEF} --out panda",
    "demos": "demos record FetchPush-v4 --expert scripted --episodes 100 --out demos",
}
COMMANDS = {
    "help": "--help",
    "recipes": "recipes",
    "doctor": "doctor",
    "dry-run": "train fetch-push --dry-run",
    "dry-run-scene": f"train {PANDA} --set scene.move=hand --dry-run",
    "check-env": "check-env FetchPush-v4",
    "demos-record": "demos record FetchPush-v4 --expert scripted --episodes 20 --out out",
    "demos-show": "demos show demos",
    "demos-show-large": "demos show large.npz",
    "compare": "compare fetch",
    "compare-large": "compare many",
    "plot": "plot fetch --out out/plot.png",
    "plot-large": "plot many --out out/plot.png",
    "resume": "resume copy --steps 400",
    "export": "export fetch --out out/policy.onnx",
    "video": "eval panda --episodes 5 --video out/panda.mp4",
}
MANY_RUNS = 200
DATASET_STEPS = {"large.npz": 1_000_000, "medium.npz": 200_000}
# These scripts print one figure in seconds, and run under either installation's Python.
SCRIPTS = {
    "frame": """
import os, goalrl
def seconds(steps):
    began = sum(os.times()[:4])
    limit = {"env.max_episode_steps": steps}
    goalrl.evaluate(policy, episodes=1, overrides=limit, video="out/panda.mp4")
    return sum(os.times()[:4]) - began
policy = goalrl.load_policy("panda")
short = seconds(1) and seconds(1)
print((seconds(21) - short) / 20)
""",
    "dataset": """
import time, goalrl
from goalrl.parallel.communicator import SingleProcess
try:
    from goalrl.training.factories.trainer_factory import build_trainer
except ImportError:  # This is its place in release 0.2.0.
    from goalrl.training.building import build_trainer
load_config, began = goalrl.load_config, time.process_time()
config = load_config(None, {"demos.dataset": "large.npz", "train.offline": True})
build_trainer(config, SingleProcess())
print(time.process_time() - began)
""",
    "policy-call": """
import time, timeit, goalrl, numpy as np
policy = goalrl.load_policy("fetch")
observation = {"observation": np.ones(10), "achieved_goal": np.ones(3), "desired_goal": np.ones(3)}
print(timeit.timeit(lambda: policy(observation), timer=time.process_time, number=3000) / 3000)
""",
    "onnxruntime-call": """
import time, timeit, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("fetch.onnx", options)
kinds = {"tensor(float)": np.float32, "tensor(double)": np.float64}
row = {it.name: np.ones((1, it.shape[1]), kinds[it.type]) for it in session.get_inputs()}
print(timeit.timeit(lambda: session.run(None, row), timer=time.process_time, number=3000) / 3000)
""",
}
SCRIPTS["dataset-medium"] = SCRIPTS["dataset"].replace("large.npz", "medium.npz")


def execute(words, folder):
    """Return the CPU seconds of a program and its children, and its output."""
    before = os.times()
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{words} failed: {done.stderr}")
    return sum(os.times()[2:4]) - sum(before[2:4]), done.stdout


def prepare(older, folder, text):
    """Make those inputs that `text` names, unless they are there."""
    wants_fetch = any(word in text for word in ("fetch", "many", "copy"))
    for name, command in INPUTS.items():
        if (name in text or (name == "fetch" and wants_fetch)) and not (folder / name).exists():
            execute([older, *command.split()], folder)
    if "fetch.onnx" in text and not (folder / "fetch.onnx").exists():
        execute([older, "export", "fetch", "--out", "fetch.onnx"], folder)
    for name, steps in DATASET_STEPS.items():
        if name in text and not (folder / name).exists():
            from loading import save

            save(folder / name, steps)
    if "many" in text and not (folder / "many").exists():
        row = json.loads((folder / "fetch" / "metrics.jsonl").read_text().splitlines()[-1])
        rows = "".join(json.dumps(row | {"env_steps": 1000 * k}) + "\n" for k in range(1, 201))
        for number in range(MANY_RUNS):
            ignored = shutil.ignore_patterns("checkpoint-*", "*.safetensors", "tensorboard")
            run = shutil.copytree(folder / "fetch", folder / "many" / str(number), ignore=ignored)
            config = (run / "config.toml").read_text().replace("seed = 0", f"seed = {number}")
            (run / "config.toml").write_text(config)
            (run / "metrics.jsonl").write_text(rows)


def measure(name, program, folder):
    """Return the seconds of one command or script, under the installation of `program`."""
    for leftover in ("out", "copy"):
        shutil.rmtree(folder / leftover, ignore_errors=True)
    if name in SCRIPTS:
        return float(execute([program.with_name("python"), "-c", SCRIPTS[name]], folder)[1])
    if name == "resume":
        shutil.copytree(folder / "fetch", folder / "copy")
    return execute([program, *COMMANDS[name].split()], folder)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("older", type=Path)
    parser.add_argument("names", nargs="*", default=[*COMMANDS, *SCRIPTS])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--inputs", type=Path, help="A folder that keeps the inputs.")
    arguments = parser.parse_intermixed_args()
    programs = {"older": arguments.older, "now": Path(sys.executable).with_name("goalrl")}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.inputs or Path(temporary)
        for name in arguments.names:
            prepare(arguments.older, folder, (COMMANDS | SCRIPTS)[name])
            turns = [
                {side: measure(name, program, folder) for side, program in programs.items()}
                for _ in range(arguments.repeats)
            ]
            seconds = {side: float(f"{median(t[side] for t in turns):.3g}") for side in programs}
            figures = {"name": name, "repeats": arguments.repeats} | seconds
            add_run(RESULTS / "commands.jsonl", figures, ["name"])
