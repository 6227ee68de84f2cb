"""This checkout beside another: python experiments/versions.py weights|speed|push OTHER

OTHER is a checkout in which `make install` has run. Each writes results/versions-NAME.json.
Both sides run this file, so it uses only the public API.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import safetensors

from result_files import RESULTS

SHORT = {"train.steps": 1600, "train.warmup_steps": 400, "eval.interval": 800, "eval.episodes": 2}
BITS = {"env.kwargs.bits": 5}
# A target, its settings, and the number of ranks.
RUNS = {
    **{
        name: ("fetch-reach", {"learner.name": name}, 1)
        for name in ("ddpg", "td3", "d4pg", "sac", "mpo")
    },
    **{
        name: ("goalrl/BitFlip-v0", BITS | {"learner.name": name}, 1)
        for name in ("dqn", "discrete-sac", "actor-critic-dqn", "tabular")
    },
    "tamer": ("playroom-feedback", {"feedback.tutor": "scripted"}, 1),
    "fetch-push": ("fetch-push", {"relay.fade_steps": 1500}, 1),
    "playroom-tutor": ("playroom-tutor", {"train.steps": 8000, "self_imitation.share": 0.1}, 1),
    "pixel-grid with a history": ("pixel-grid", {"replay.history": 2, "learner.noisy": True}, 1),
    "reacher-accuracy": ("reacher-accuracy", {"exploration.noise_kind": "ornstein-uhlenbeck"}, 1),
    "fetch-push on two ranks": ("fetch-push", {}, 2),
}
TIMED = {
    "fetch-push": ("fetch-push", {}),
    "fetch-reach with sac": ("fetch-reach", {"learner.name": "sac"}),
    "playroom-tutor": ("playroom-tutor", {}),
    "bit-flip": ("bit-flip", {}),
    "pixel-grid": ("pixel-grid", {}),
}
TO_90 = """
import dataclasses, json, sys, learning, protocol
experiment = dataclasses.replace(learning.EXPERIMENTS["push"], stop_at_target=True)
print(json.dumps(protocol.measure(experiment, int(sys.argv[1]), {"learner.precision": "float32"})))
"""
CYCLES = 100
PAIRS_OF_PROCESSES = 3


def train(name, folder, share):
    """On to a share of the budget."""
    import goalrl

    target, settings, _ = RUNS[name]
    config = goalrl.load_config(target, SHORT | settings)
    goalrl.train(
        config.with_train(steps=int(config.train.steps * float(share))), folder, resume=True
    )


def stored_tensors(folder):
    """The learner's networks, targets and optimizers, and the policy with its normalizer."""
    path = folder / json.loads((folder / "checkpoint.json").read_text())["folder"]
    with safetensors.safe_open(path / "shared.safetensors", "np") as file:
        trainer = json.loads(file.metadata()["goalrl"])["trainer"]
        return {
            (part, key): file.get_tensor(entry["$tensor"]).tobytes()
            for part in ("learner", "policy")
            for key, entry in trainer[part].items()
        }


def weights(pythons):
    def after(name, *jobs):
        with tempfile.TemporaryDirectory() as folder:
            for python, share in jobs:
                ranks = RUNS[name][2]
                launcher = [python.with_name("mpiexec"), "-n", str(ranks)] * (ranks > 1)
                subprocess.run(
                    [*launcher, python, __file__, "train", name, folder, share], check=True
                )
            return stored_tensors(Path(folder))

    (own, other), figures = pythons, {}
    for name in RUNS:
        expected = after(name, (other, "1"))
        figures[name] = {
            "identical": after(name, (own, "1")) == expected,
            "identical_when_resumed": after(name, (other, "0.63"), (own, "1")) == expected,
        }
        print(name, figures[name], flush=True)
    return figures


def take_turns(name):
    """Prints each cycle's seconds of collecting and of updating, and then waits for a line."""
    import goalrl

    target, settings = TIMED[name]
    never = {"train.steps": 10**9, "eval.interval": 10**9, "train.checkpoint_interval": 10**9}
    config, marks = goalrl.load_config(target, settings | never), [0.0]
    length = config.train.cycle_length

    def watch(progress):
        marks.append(progress.train_seconds)
        if len(marks) <= length:
            return
        # The last round has the updates too.
        collecting = (marks[-2] - marks[0]) * length / (length - 1)
        updating, marks[:] = marks[-1] - marks[0] - collecting, marks[-1:]
        if progress.env_steps > 2 * config.train.warmup_steps:
            print(json.dumps([collecting, updating]), flush=True)
            if not sys.stdin.readline():
                sys.exit()

    with tempfile.TemporaryDirectory() as folder:
        goalrl.train(config, folder, on_progress=watch)


def paired_cycles(pythons, name):
    """The two do the same work, on the same core and in turn."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        jobs = [
            stack.enter_context(subprocess.Popen([python, __file__, "take-turns", name], **pipes))
            for python in pythons
        ]
        for job in jobs:
            job.stdout.readline()
        for _ in range(CYCLES):
            times = []
            for job in jobs:
                print(file=job.stdin, flush=True)
                times.append(json.loads(job.stdout.readline()))
            yield [own / other for own, other in zip(*times, strict=True)]


def speed(pythons):
    """This checkout's time as a multiple of the other's."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    figures = {}
    for name in TIMED:
        ratios = [one for _ in range(PAIRS_OF_PROCESSES) for one in paired_cycles(pythons, name)]
        collecting, updating = (round(median(own), 3) for own in zip(*ratios, strict=True))
        figures[name] = {"collecting": collecting, "updating": updating}
        print(name, figures[name], flush=True)
    return figures


def push(pythons):
    """Each side's own experiment of that name, in float32, up to 90%. They take turns."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    runs = {"own": [], "other": []}
    for seed in range(5):
        for python, figures in zip(pythons, runs.values(), strict=True):
            folder = python.parents[2] / "experiments"
            line = subprocess.check_output([python, "-c", TO_90, str(seed)], cwd=folder)
            figures.append({key: json.loads(line)[key] for key in ("steps_to_90", "seconds_to_90")})
            print(folder, figures[-1], flush=True)
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["weights", "speed", "push"])
    parser.add_argument("other", type=Path)
    arguments = parser.parse_args()
    pythons = Path(sys.executable), arguments.other.absolute() / ".venv" / "bin" / "python"
    figures = {"weights": weights, "speed": speed, "push": push}[arguments.name](pythons)
    commit = ["git", "-C", arguments.other, "rev-parse", "--short", "HEAD"]
    figures = {"other": subprocess.check_output(commit, text=True).strip(), "runs": figures}
    (RESULTS / f"versions-{arguments.name}.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    jobs = {"train": train, "take-turns": take_turns}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:2] and sys.argv[1] in jobs else main()
