"""This checkout on one core and on two, beside an earlier one. Run it on an idle machine.

python experiments/cores.py NAME --baseline FOLDER [--seeds N ...]

NAME is pick-and-place, arm-cube or eval. FOLDER is the other checkout, with its `.venv`. Each seed
adds a line to results/cores-NAME.jsonl.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import goalrl

ROOT = Path(__file__).parents[1]
CUBE = {"scene.move": "cube", "scene.tool": "palm"}
CUBE |= {"scene.objects": {"cube": {"shape": "box", "size": 0.025}}}
TARGETS = {
    "pick-and-place": ("FetchPickAndPlace-v4", {}),
    "arm-cube": (str(ROOT / "examples/arm.xml"), CUBE),
}
BYTECODE = Path(tempfile.gettempdir(), "goalrl-bytecode")
SHORT_STEPS, EVALUATIONS = 10_000, 3


def time_to_90(target, settings, seed):
    """Return a run's crossing, by the protocol of the checkout that this process belongs to."""
    sys.path.insert(0, str(Path(goalrl.__file__).parents[1] / "experiments"))
    from protocol import Experiment, measure

    run = measure(Experiment(target, settings, stop_at_target=True), seed, {})
    return {key: run[key] for key in ("first_crossing", "steps_to_90", "seconds_to_90")}


def time_to_step(target, settings, seed, steps):
    """Return the training time of the same run up to a step, which needs no judging again."""

    class Timer(goalrl.Callback):
        def on_progress(self, run, progress):
            if progress.env_steps >= steps and progress.report is not None:
                run.stop()

    settings = settings | {"train.seed": seed, "eval.interval": 5000, "eval.episodes": 1}
    with tempfile.TemporaryDirectory() as folder:
        result = goalrl.train(goalrl.load_config(target, settings), folder, callbacks=[Timer()])
    return round(result.train_seconds, 2)


def config_table(target, settings):
    return goalrl.load_config(target, settings).to_table()


def train(target, settings, folder):
    goalrl.train(goalrl.load_config(target, settings), folder)


def start(python, cores, *words):
    """Start a Python that is pinned to some cores, and keeps its bytecode as an install does."""
    variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BYTECODE)}
    return subprocess.Popen(
        [python, *words],
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def call(python, cores, function, *arguments):
    """Start one of this file's functions in another Python, and return a way to wait for it."""
    process = start(python, cores, __file__, "call", json.dumps([function.__name__, *arguments]))
    return lambda: json.loads(process.communicate()[0].splitlines()[-1])


def same_scene(table):
    """Return the settings under which a scene is the task that the earlier release made of it."""
    from goalrl.runs.formats.version_7 import migrate_config

    scene = migrate_config(table)["scene"]
    return {f"scene.{key}": value for key, value in scene.items() if key not in ("file", "sha256")}


def race(name, seed, baseline, cores):
    """Time both checkouts at once on a core each, and then this one on both."""
    target, settings = TARGETS[name]
    new_settings = settings
    if settings:
        new_settings = same_scene(call(baseline, cores, config_table, target, settings)())
    # The seeds take turns at which core each checkout gets.
    first, second = cores[::-1] if seed % 2 else cores
    old = call(baseline, [first], time_to_90, target, settings, seed)
    new = call(sys.executable, [second], time_to_90, target, new_settings, seed)
    figures = {"baseline": old(), "one_core": new()}
    steps = figures["one_core"]["steps_to_90"]
    both = steps and call(sys.executable, cores, time_to_step, target, new_settings, seed, steps)()
    return figures | {"two_cores": {"seconds_to_90": both}}


def evaluation(seed, baseline, cores):
    """Time the whole command on 100 episodes of a run that the earlier release has trained."""
    target, settings = TARGETS["arm-cube"]
    settings = settings | {"train.seed": seed, "train.steps": SHORT_STEPS, "eval.episodes": 1}
    contenders = {
        "baseline": (baseline, cores),
        "one_core": (sys.executable, cores[:1]),
        "two_cores": (sys.executable, cores),
    }
    seconds, successes = {name: [] for name in contenders}, {}
    with tempfile.TemporaryDirectory() as folder:
        call(baseline, cores, train, target, settings, folder)()
        for _ in range(EVALUATIONS):
            for name, contender in contenders.items():
                began = time.perf_counter()
                printed = start(*contender, "-m", "goalrl", "eval", folder, "--json").communicate()
                seconds[name].append(time.perf_counter() - began)
                successes[name] = json.loads(printed[0])["success_rate"]
    return {
        name: {"seconds": round(median(seconds[name]), 2), "success": successes[name]}
        for name in contenders
    }


def main():
    from result_files import RESULTS, add_run

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*TARGETS, "eval"])
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    folder = options.baseline.absolute()
    command = ["git", "-C", folder, "rev-parse", "--short", "HEAD"]
    commit = subprocess.check_output(command, text=True).strip()
    # `python -m` would import whichever checkout it is started in.
    os.chdir(tempfile.gettempdir())
    name = options.name
    for seed in options.seeds:
        setup = seed, folder / ".venv/bin/python", sorted(os.sched_getaffinity(0))[:2]
        figures = evaluation(*setup) if name == "eval" else race(name, *setup)
        row = {"seed": seed, **figures, "baseline_commit": commit}
        add_run(RESULTS / f"cores-{name}.jsonl", row, ["seed"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["call"]:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](*arguments)))
    else:
        main()
