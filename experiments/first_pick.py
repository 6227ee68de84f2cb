"""Time the whole command that trains a pick: python experiments/first_pick.py pick-panda

It uses all the cores that it is given, so run it on an idle machine. Each run adds its line to
results/first-pick.jsonl.
"""

import argparse
import os
import tempfile

import goalrl
from camera import train_teacher
from protocol import FINAL_EPISODES
from result_files import RESULTS, add_run
from scene_list import SCENES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SCENES)
    parser.add_argument("--seed", type=int, default=0)
    name, seed = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as folder:
        run, seconds = train_teacher(name, SCENES[name][2], {}, seed, folder)
        report = goalrl.evaluate(goalrl.load_policy(run), episodes=FINAL_EPISODES, seed=seed)
    figures = {"scene": name, "seed": seed, "cores": len(os.sched_getaffinity(0))}
    figures |= {"seconds": seconds, "success": report.success_rate}
    add_run(RESULTS / "first-pick.jsonl", figures, ("scene", "seed"))
