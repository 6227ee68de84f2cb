"""Distill a scene's policy, and score it from its camera: python experiments/camera.py pick-panda

The score is from full meshes with shadows, on photographs of surfaces that training never drew:
the textures in the `robosuite` wheel, which `scene_list.py` says where to put. With --timed, only
the two commands are run and timed, on all the cores that they are given.

Each run adds its line to results/camera-NAME.jsonl. If KEEP_RUNS names a folder, the runs stay
there, and a later call goes on from them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

import goalrl
from goalrl.config.targets import changed_env_config
from goalrl.core.random_streams import Stream
from goalrl.environments.make_env import make_gymnasium
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from protocol import FINAL_EPISODES
from result_files import RESULTS, add_run, read_runs
from scene_list import PUBLISHED, SCENES

PHOTOGRAPHS = PUBLISHED / "robosuite/robosuite/models/assets/textures"
UNSEEN = {"scene.vision.rendering": "full", "scene.vision.backgrounds": str(PHOTOGRAPHS)}
TURNED = {"scene.start_yaw": 3.14}
# Each has the teacher's scene, its steps and further settings, and the flags of `distill`.
STUDENTS = {
    "pick-so101": ("pick-so101-menagerie", 80_000, {}, []),
    "pick-panda": ("pick-panda", 60_000, {}, []),
    "stack-panda": ("stack-panda", 120_000, {}, []),
    "push-arm": ("push-arm", 40_000, TURNED, []),
    "picture-arm": ("push-arm", 40_000, TURNED, ["--goal-picture"]),
}


def command(*words):
    """Run a goalrl command, unless its run is complete. Return the seconds that it took."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "goalrl", *map(str, words), "--resume"], check=True)
    return round(time.perf_counter() - started)


def train_teacher(scene, steps, more, seed, folder):
    """Return the folder of a policy that acts on states, and the seconds that it took."""
    file, settings, _ = SCENES[scene]
    settings = {f"scene.{key}": value for key, value in settings.items()} | more
    sets = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    teacher = Path(folder, f"teacher-{scene}-{steps}-{seed}")
    return teacher, command(
        "train", file, *sets, "--steps", steps, "--seed", seed, "--out", teacher
    )


def train_both(name, seed, folder):
    """Return the folders of the teacher and the student, and the seconds that each took."""
    *lesson, flags = STUDENTS[name]
    (teacher, taught), student = (
        train_teacher(*lesson, seed, folder),
        Path(folder, f"{name}-{seed}"),
    )
    distilled = command("distill", teacher, *flags, "--seed", seed, "--out", student)
    return teacher, student, {"train": taught, "distill": distilled}


def success(policy, seeds, changes):
    config = changed_env_config(policy.env_config, changes)
    with closing(Evaluator(policy, config)) as evaluator:
        return evaluator.run(policy.tasks, seeds).success_rate


def exported(policy, seeds, folder):
    """The success of the ONNX file on uint8 frames, and the median time of one of its steps."""
    goalrl.export(policy, path := Path(folder, "policy.onnx"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, seconds, met = onnxruntime.InferenceSession(path, options), [], 0
    types = {
        entry.name: np.uint8 if "uint8" in entry.type else np.float32
        for entry in session.get_inputs()
    }
    with closing(make_gymnasium(policy.env_config, training=False)) as scene:
        for seed in seeds:
            (observation, _), ended = scene.reset(seed=seed), False
            while not ended:
                started = time.perf_counter()
                inputs = {name: observation[name][None].astype(types[name]) for name in types}
                (action,) = session.run(None, inputs)[0]
                seconds.append(time.perf_counter() - started)
                observation, _, crashed, truncated, info = scene.step(action)
                ended = crashed or truncated
            met += info["is_success"] and not info["broken_limits"]
    return {"exported": met / len(seeds), "exported_ms": round(1000 * median(seconds), 2)}


def scores(teacher, student, seed, folder):
    teacher, student = map(goalrl.load_policy, (teacher, student))
    seeds = evaluation_seeds(seed, Stream.FINAL_EPISODES, FINAL_EPISODES)
    figures = {"teacher": success(teacher, seeds, {})}
    # One seed shows that the graph acts as the policy does.
    if seed == 0:
        figures |= {"fast": success(student, seeds, {})} | exported(student, seeds, folder)
    return figures | {"unseen": success(student, seeds, UNSEEN)}


def table_rows():
    """The rows of the table in docs/benchmarks.md."""
    rows = []
    for name in STUDENTS:
        runs = read_runs(RESULTS / f"camera-{name}.jsonl")
        cells = [
            ", ".join(f"{run[key]:.3f}" for run in runs if key in run)
            for key in ("teacher", "unseen", "fast", "exported")
        ]
        rows.append(f"| `{name}` | {' | '.join(cells)} |")
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=STUDENTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            kept = os.environ.get("KEEP_RUNS", scratch)
            teacher, student, seconds = train_both(arguments.name, seed, kept)
            if arguments.timed:
                figures = {"cores": len(os.sched_getaffinity(0)), "seconds": seconds}
            else:
                figures = scores(teacher, student, seed, scratch)
        path = arguments.results / f"camera-{arguments.name}{'-timed' * arguments.timed}.jsonl"
        add_run(path, {"seed": seed} | figures, ("seed",))
