"""Whole runs against the clock. speed.py runs them."""

from dataclasses import replace

import goalrl
from learning import EXPERIMENTS
from protocol import measure

CROSSING = ("first_crossing", "steps_to_90", "seconds_to_90")


def reach():
    """Training time to 90% on FetchReach."""
    from peers import PEERS, peer_time_to_target

    experiment = replace(EXPERIMENTS["reach-ddpg"], stop_at_target=True)
    runs = {name: [] for name in ["goalrl DDPG", *PEERS]}
    for seed in range(5):
        config = goalrl.load_config("fetch-reach", {"train.seed": seed})
        for name, figures in runs.items():
            if name in PEERS:
                run = peer_time_to_target(name, config, experiment)
            else:
                run = measure(experiment, seed, {})
            figures.append({key: run[key] for key in CROSSING})
            print(name, figures[-1], flush=True)
    return {"runs": runs}
