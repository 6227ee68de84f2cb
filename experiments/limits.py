"""What a scene's limits promise: python experiments/limits.py wall --seeds 0 1 2, or abrupt NAME...

Each run adds its line to results/limits-WHAT.jsonl.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import goalrl
from goalrl.core.random_streams import Stream
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from protocol import CHUNK, CONFIRMATION_EPISODES, SCREENING_EPISODES
from result_files import RESULTS, add_run
from scene_list import EXAMPLES, SCENES
from scenes import make

WALL_STEPS, WALL_SUCCESS, WALL_TOUCHES = 150_000, 0.8, 0.05
CONTROL_STEPS, ABRUPT_EPISODES = 40_000, 20


class WallWatcher(goalrl.Callback):
    """Stops a run at the first policy that gets around the wall, confirmed on fresh episodes."""

    def __init__(self, config):
        self.figures = {"first_crossing": None, "steps_to_target": None}
        self._config, self._evaluator = config, None

    def on_progress(self, run, progress):
        if progress.report is None or not self._passes_screening(progress.policy):
            return
        steps = progress.env_steps
        self.figures["first_crossing"] = self.figures["first_crossing"] or steps
        self.figures |= self.scored(progress.policy, steps)
        print(steps, self.figures, flush=True)
        if self.figures["success"] >= WALL_SUCCESS and self.figures["touches"] < WALL_TOUCHES:
            self.figures["steps_to_target"] = steps
            run.stop()

    def scored(self, policy, steps):
        """Success, and the share that breaks each limit, of episodes that none was selected on."""
        seed, stream = steps + self._config.train.seed, Stream.CONFIRMATION_EPISODES
        seeds = evaluation_seeds(seed, stream, CONFIRMATION_EPISODES)
        self._evaluator.options = {episode: {"watch": True} for episode in seeds}
        report = self._evaluator.run(policy.tasks, seeds)
        broken = report.motion["broken_limits"]
        shares = {key: entry["episodes"] / report.episodes for key, entry in broken.items()}
        return {"success": report.success_rate, "touches": shares.pop("avoid", 0), "broken": shares}

    def _passes_screening(self, policy):
        """Gives up once the target is out of reach, which changes no result."""
        self._evaluator = self._evaluator or Evaluator(policy, self._config.env)
        stream, failures = Stream.SELECTION_EPISODES, 0
        seeds = evaluation_seeds(self._config.train.seed, stream, SCREENING_EPISODES)
        for start in range(0, len(seeds), CHUNK):
            report = self._evaluator.run(policy.tasks, seeds[start : start + CHUNK])
            failures += round((1 - report.success_rate) * report.episodes)
            if failures > round((1 - WALL_SUCCESS) * len(seeds)):
                return False
        return True


def wall(name, seed):
    """The name "ordinary-starts" is the control without exploring starts, on fewer steps."""
    settings = {"train.seed": seed, "train.steps": WALL_STEPS}
    if name == "ordinary-starts":
        settings |= {"scene.exploring_starts": 0, "train.steps": CONTROL_STEPS}
    settings |= {"eval.interval": 5000, "eval.episodes": 1}
    watcher = WallWatcher(config := goalrl.load_config(EXAMPLES / "wall.toml", settings))
    with tempfile.TemporaryDirectory() as folder:
        policy = goalrl.train(config, folder, callbacks=[watcher]).policy
        reached = watcher.figures["steps_to_target"] is not None
        return watcher.figures | ({} if reached else watcher.scored(policy, 0))


def abrupt(name, seed):
    """Peaks under actions that jump between their extremes, with the default limits and without."""
    figures = {}
    for kind, limits in (("limited", {}), ("unlimited", "off")):
        environment, random, motions = make(name, limits=limits), np.random.default_rng(seed), []
        for episode in range(ABRUPT_EPISODES):
            environment.reset(seed=episode, options={"watch": True})
            action, ended = random.choice([-1.0, 1.0], environment.action_space.shape), False
            while not ended:
                action[random.random(len(action)) < 0.25] *= -1
                _, _, terminated, truncated, info = environment.step(action)
                ended = terminated or truncated
            motions.append(info["motion"])
        if kind == "limited":
            figures["limits"] = environment.unwrapped.settings.limits.model_dump()
        tops = figures["limits"]["joint_speed"]
        peaks = [
            [
                motion["tool_speed"],
                max(motion["joint_speeds"][joint] / top for joint, top in tops.items()),
                max(motion[f"{contact}_force"] for contact in ("floor", "self", "object")),
            ]
            for motion in motions
        ]
        names = ("tool_speed", "joint_speed_over_limit", "contact_force")
        figures[kind] = dict(zip(names, np.max(peaks, axis=0).round(2).tolist(), strict=True))
    return figures


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (wall, abrupt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("names", nargs="*", help=f"for abrupt, any of: {', '.join(SCENES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    for name in arguments.names or ["wall"]:
        for seed in arguments.seeds:
            figures = {"scene": name, "seed": seed, **measures[arguments.what](name, seed)}
            path = arguments.results / f"limits-{arguments.what}.jsonl"
            add_run(path, figures, ("scene", "seed"))
