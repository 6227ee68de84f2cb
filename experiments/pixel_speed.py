"""Compare the speed of learning from pixels with an older checkout's.

    python experiments/pixel_speed.py PATH

Both train on `pixel_reach.py` with their defaults, on one core.
It writes results/pixel-speed.jsonl.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from result_files import RESULTS, add_run

HERE = Path(__file__).parent.resolve()
# The first steps are random, and come without updates.
FROM_STEP, TO_STEP = 800, 1600


def steps_per_second(checkout):
    paths = os.pathsep.join(map(str, (checkout, checkout / "envs", HERE)))
    settings = ["learner.sees_achieved_goal=false", f"eval.interval={FROM_STEP}", "eval.episodes=1"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "goalrl", "train", "pixel_reach:PixelReach-v0"]
        command += [f"--steps={TO_STEP}", "--out=run", *(f"--set={one}" for one in settings)]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)
        first, last = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "train_seconds"))
    return round(steps / seconds, 1)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    checkouts = {"older": Path(sys.argv[1]).resolve(), "present": HERE.parent}
    figures = {name: steps_per_second(path) for name, path in checkouts.items()}
    add_run(RESULTS / "pixel-speed.jsonl", figures, ())
