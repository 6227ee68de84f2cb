"""How learning is measured: steps to 90%, confirmed on fresh episodes, and final success.

If the variable KEEP_RUNS names a folder, each run is copied there, so that it can be watched.
"""

import json
import math
import os
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import goalrl
from goalrl.config.targets import read_env_config
from goalrl.core.random_streams import Stream
from goalrl.datasets.summary import summarize_dataset
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl.imitation.recorder import Recorder, RecordingPlan
from goalrl.parallel.communicator import connect

TARGET = 0.9
SCREENING_EPISODES = 50
CONFIRMATION_EPISODES = 200
FINAL_EPISODES = 200
EXPERT_SUCCESS = 0.98
CHUNK = 10


@dataclass(frozen=True)
class Experiment:
    recipe: str
    overrides: dict[str, Any] = field(default_factory=dict)
    interval: int = 5000
    stop_at_target: bool = False
    """Stop at the confirmed crossing, and so measure no final success."""
    minutes: float = math.inf
    """Stop after so much of one core's time, checks included."""
    demos: RecordingPlan | None = None
    """Recorded from the expert for each run, with the run's seed."""
    expert: str | None = None
    """A recipe to train first, in place of the scripted expert."""


class TargetWatcher(goalrl.Callback):
    """Watches a run for the first policy that passes on every evaluated task."""

    def __init__(self, config: goalrl.Config, experiment: Experiment) -> None:
        self.figures = dict.fromkeys(["first_crossing", "steps_to_90", "seconds_to_90"])
        self._stop = experiment.stop_at_target
        self._deadline = time.process_time() + 60 * experiment.minutes
        self._config = config
        self._evaluator = None
        self._tasks = []
        self._motions = []

    @property
    def enough(self) -> bool:
        reached = self._stop and self.figures["steps_to_90"] is not None
        return reached or time.process_time() > self._deadline

    def on_progress(self, run: goalrl.RunHandle, progress: goalrl.Progress) -> None:
        if run.rank == 0 and progress.report is not None:
            self.check(progress.policy, progress.env_steps, progress.train_seconds)
        if run.rank == 0 and self.enough:
            run.stop()

    def check(self, policy: goalrl.Policy, steps: int, seconds: float) -> None:
        if self.figures["steps_to_90"] is not None:
            return
        if self._evaluator is None:
            self._evaluator = Evaluator(policy, self._config.env)
            self._tasks = list(self._config.eval.tasks or policy.tasks)
        seed = self._config.train.seed
        if not self._passes(evaluation_seeds(seed, Stream.SELECTION_EPISODES, SCREENING_EPISODES)):
            return
        if self.figures["first_crossing"] is None:
            self.figures["first_crossing"] = steps
        # Other episodes for every attempt, so that none has been selected on.
        fresh = evaluation_seeds(steps + seed, Stream.CONFIRMATION_EPISODES, CONFIRMATION_EPISODES)
        scene, self._motions = self._config.scene, []
        self._evaluator.options = {episode: {"watch": True} for episode in fresh if scene}
        if self._passes(fresh):
            self.figures.update(steps_to_90=steps, seconds_to_90=round(seconds, 2))
            self.figures |= limit_figures(self._motions, scene.limits) if scene else {}

    def _passes(self, seeds: list[int]) -> bool:
        """Gives up once the target is out of reach, which changes no result."""
        for task in list(self._tasks):
            failures = 0
            for start in range(0, len(seeds), CHUNK):
                report = self._evaluator.run([task], seeds[start : start + CHUNK])
                self._motions += [attempt.motion for attempt in self._evaluator.attempts]
                failures += round((1 - report.success_rate) * report.episodes)
                if failures > round((1 - TARGET) * len(seeds)):
                    # It will likely fail next time too, so it goes first.
                    self._tasks.remove(task)
                    self._tasks.insert(0, task)
                    return False
        return True


def limit_figures(motions, limits):
    """The share of episodes that break each limit, and the highest ratio of speed to limit."""
    broken = Counter(key for motion in motions for key in motion["broken_limits"])
    ratios = (
        speed / limits.of("joint_speed", joint)
        for motion in motions
        for joint, speed in motion["joint_speeds"].items()
    )
    return {
        "broken_limits": {key: count / len(motions) for key, count in broken.items()},
        "joint_speed_over_limit": round(max(ratios, default=0), 2),
    }


def trained_expert(recipe: str, seed: int) -> goalrl.Policy:
    settings = {"train.seed": seed, "train.until_success": EXPERT_SUCCESS}
    with tempfile.TemporaryDirectory() as folder:
        return goalrl.train(goalrl.load_config(recipe, settings, expert=True), folder).policy


def final_success(policy: goalrl.Policy, config: goalrl.Config) -> dict[str, float]:
    seed = config.train.seed
    return {
        task: goalrl.evaluate(policy, episodes=FINAL_EPISODES, seed=seed, task=task).success_rate
        for task in config.eval.tasks or policy.tasks
    }


def measure(experiment: Experiment, seed: int, overrides: dict[str, Any]) -> dict[str, Any] | None:
    """One run's figures, on rank 0."""
    # The judge runs the real evaluations; the run's own only mark the moments for them.
    settings = {"train.seed": seed, "eval.interval": experiment.interval, "eval.episodes": 1}
    communicator, notes = connect(), {}
    with tempfile.TemporaryDirectory() as folder:
        if experiment.demos is not None:
            settings["demos.dataset"] = dataset = f"{folder}/demos"
            own = {key: value for key, value in experiment.overrides.items() if key[:4] == "env."}
            environment = read_env_config(experiment.recipe, own, None)
            expert = experiment.expert and trained_expert(experiment.expert, seed)
            plan = replace(experiment.demos, seed=seed)
            list(Recorder(environment, expert, plan, dataset).record())
            notes["demos_success"] = summarize_dataset(dataset).success_rate
        config = goalrl.load_config(experiment.recipe, experiment.overrides | settings | overrides)
        budget, watcher = config.train.budget, TargetWatcher(config, experiment)
        goalrl.train(config, folder, callbacks=[watcher])
        if communicator.rank > 0:
            return None
        rows = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        run = json.loads(Path(folder, "run.json").read_text())
        policy = goalrl.load_policy(folder, trust_code=True)
        if kept := os.environ.get("KEEP_RUNS"):
            shutil.copytree(folder, Path(kept, f"seed-{seed}"), dirs_exist_ok=True)
    figures = {
        "seed": seed,
        "ranks": communicator.size,
        "budget": 0 if config.demos.cloning_only else budget,
        **watcher.figures,
        **notes,
        "steps": rows[-1]["env_steps"],
        "train_seconds": round(rows[-1]["train_seconds"], 1),
        "products": run["products"],
        "versions": run["versions"],
    }
    if not (experiment.stop_at_target and figures["steps_to_90"] is not None):
        figures["final_success"] = final_success(policy, config)
    return figures
