"""Time to 90% on Push beside another checkout: python experiments/versions.py OTHER

OTHER is a checkout in which `make install` has run. Each side runs its own experiment `push`, in
float32. They take turns on one core. It writes results/versions-push.json.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from result_files import RESULTS

TO_90 = """
import dataclasses, json, sys, learning, protocol
experiment = dataclasses.replace(learning.EXPERIMENTS["push"], stop_at_target=True)
print(json.dumps(protocol.measure(experiment, int(sys.argv[1]), {"learner.precision": "float32"})))
"""


def time_to_90(python, seed):
    folder = python.parents[2] / "experiments"
    printed = subprocess.check_output([python, "-c", TO_90, str(seed)], cwd=folder)
    run = json.loads(printed.splitlines()[-1])
    return {key: run[key] for key in ("steps_to_90", "seconds_to_90", "products")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    other = parser.parse_args().other.absolute()
    pythons = {"own": Path(sys.executable), "other": other / ".venv" / "bin" / "python"}
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    runs = {side: [] for side in pythons}
    for seed in range(5):
        for side, python in pythons.items():
            runs[side].append(time_to_90(python, seed))
            print(side, runs[side][-1], flush=True)
    commit = ["git", "-C", other, "rev-parse", "--short", "HEAD"]
    figures = {"other": subprocess.check_output(commit, text=True).strip(), "runs": runs}
    (RESULTS / "versions-push.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
