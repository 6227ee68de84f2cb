"""Run folders with figures chosen by the test."""

import json

import tomli_w


def write_run(folder, successes, seed=0, budget=None, mujoco="3.11.0", more=None, **tables):
    """One evaluation every 1,000 steps, and every 2 seconds."""
    folder.mkdir(parents=True)
    train = {"seed": seed, "steps": budget or 1000 * len(successes)} | tables.pop("train", {})
    config = {"env": {"id": "Toy-v0"}, "learner": {"name": "ddpg"}, "train": train} | tables
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    versions = {"mujoco": mujoco, "torch": str(seed)}
    description = {"format_version": 1, "ranks": 1, "versions": versions, "resumed": []}
    (folder / "run.json").write_text(json.dumps(description))
    rows = [
        {"env_steps": 1000 * count, "train_seconds": 2 * count, "eval/success_rate": success}
        | {key: values[count - 1] for key, values in (more or {}).items()}
        for count, success in enumerate(successes, start=1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
