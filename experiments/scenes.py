"""What scenes promise beside learning: python experiments/scenes.py WHAT NAME

WHAT is floors, defaults, proof, cost, randomized, imperfect or exported.
Each run adds its line to results/scene-WHAT.jsonl.
"""

import argparse
import importlib.util
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import gymnasium
import mujoco
import numpy as np

import goalrl
from goalrl.config.targets import changed_env_config
from goalrl.core.random_streams import Stream
from goalrl.evaluation.evaluator import Evaluator, evaluation_seeds
from goalrl_envs import SCENE_ID
from goalrl_envs.scene.prove.proof import proven_settings
from goalrl_envs.scene.settings import SceneSettings
from result_files import RESULTS, add_run
from scene_list import EXAMPLES, SCENES, scene_settings

EPISODES = 200
RANGES = {"friction": [0.1, 4.0], "mass": [0.5, 16.0]}


def make(name, **more):
    file, settings, _ = SCENES[name]
    return gymnasium.make(SCENE_ID, file=file, **settings | more)


def success(environment, act, episodes):
    met = 0
    for seed in range(episodes):
        (observation, _), ended = environment.reset(seed=seed), False
        while not ended:
            observation, _, crashed, truncated, info = environment.step(act(observation))
            ended = crashed or truncated
        met += info["is_success"]
    return met / episodes


def floors(name, _):
    """What random actions score, and the scripted controller where there is one."""
    environment = make(name)
    environment.action_space.seed(0)
    expert = environment.unwrapped.scripted_expert()
    return {
        "random": success(environment, lambda _: environment.action_space.sample(), 100),
        "scripted": expert and success(environment, expert.act, 100),
        "tolerance": environment.unwrapped.settings.tolerance,
    }


def defaults(name, _):
    """A quick check of a calibrated scene: its CPU time, and the script against doing nothing."""
    started = time.process_time()
    environment = make(name)
    seconds, scene, actions = (
        time.process_time() - started,
        environment.unwrapped,
        environment.action_space,
    )
    actions.seed(0)
    return {
        "cpu_seconds": round(seconds, 1),
        "tool": scene.settings.tool,
        "tolerance": scene.settings.tolerance,
        "scripted": success(environment, scene.scripted_expert().act, 20),
        "random": success(environment, lambda _: actions.sample(), 40),
        "idle": success(environment, lambda _: np.zeros(actions.shape), 10),
    }


def proof(name, _):
    """The processor time of loading, calibrating and proving a scene, and the verdict."""
    file, settings, _ = SCENES[name]
    start = time.process_time()
    verdict = proven_settings(SceneSettings(file=str(file), **settings), 50).proof
    return {"seconds": round(time.process_time() - start, 1), "verdict": verdict}


def cost(name, _):
    """Each step against the same mj_step calls from the same state, at 20 of them a step."""
    timestep = make(name).unwrapped.model.opt.timestep
    environment = make(name, control_period=20 * timestep)
    scene, ratios = environment.unwrapped, []
    twin = mujoco.MjData(scene.model)
    for seed in range(100):
        environment.reset(seed=seed)
        whole = bare = 0
        for action in np.random.default_rng(seed).uniform(-1, 1, (50, *scene.action_space.shape)):
            mujoco.mj_copyData(twin, scene.model, scene.data)
            started = time.perf_counter()
            environment.step(action)
            whole += time.perf_counter() - started
            twin.ctrl = scene.data.ctrl
            started = time.perf_counter()
            mujoco.mj_step(scene.model, twin, 20)
            bare += time.perf_counter() - started
        ratios.append(whole / bare)
    return {"ratio": round(median(ratios), 3), "degrees_of_freedom": scene.model.nv}


def trained(name, seed, steps, folder, **more):
    settings = {"train.seed": seed, "train.steps": steps, "eval.episodes": 0}
    config = goalrl.load_config(SCENES[name][0], scene_settings(name, **more) | settings)
    return goalrl.train(config, folder).policy


def randomized(name, seed):
    """Success with one quantity at an end of its range, and the other as the model has it."""
    figures = {"ranges": RANGES, "steps": 30_000}
    for kind, ranges in (("plain", {}), ("randomized", RANGES)):
        with tempfile.TemporaryDirectory() as folder:
            policy = trained(name, seed, figures["steps"], folder, randomize=ranges)
            figures[kind] = {}
            for quantity, factor in ((key, end) for key in RANGES for end in RANGES[key]):
                pinned = {key: [1, 1] for key in RANGES} | {quantity: [factor, factor]}
                report = goalrl.evaluate(
                    policy, episodes=EPISODES, overrides={"scene.randomize": pinned}
                )
                figures[kind][f"{quantity} {factor}"] = report.success_rate
    return figures


def imperfect(name, seed):
    """Train with the defaults, and score with those and with one fixed delay and noise."""
    steps, fixed = SCENES[name][2], {"delay": 0.067, "position_noise": 0.005}
    with tempfile.TemporaryDirectory() as folder:
        policy = trained(name, seed, steps, folder)
        figures = {"steps": steps, "ranges": policy.env_config.scene.randomize.ranges}
        figures |= {"tolerance": policy.env_config.scene.tolerance, "fixed": fixed}
        seeds = evaluation_seeds(seed, Stream.FINAL_EPISODES, EPISODES)
        for kind, amounts in (("defaults", {}), ("fixed", fixed)):
            config = changed_env_config(policy.env_config, {"scene.randomize": amounts})
            with closing(Evaluator(policy, config)) as evaluator:
                figures[f"success_{kind}"] = evaluator.run(policy.tasks, seeds).success_rate
    return figures


def exported(name, seed):
    """`eval` against examples/drive.py, which draws episodes of its own."""
    spec = importlib.util.spec_from_file_location("drive", EXAMPLES / "drive.py")
    spec.loader.exec_module(drive := importlib.util.module_from_spec(spec))
    with tempfile.TemporaryDirectory() as folder:
        policy = trained(name, seed, 40_000, Path(folder, "run"))
        goalrl.export(policy, Path(folder, "policy.onnx"))
        return {
            "episodes": 500,
            "eval": goalrl.evaluate(policy, episodes=500).success_rate,
            "script": drive.success_rate(Path(folder, "policy.controller.json"), 500),
        }


if __name__ == "__main__":
    measures = {
        one.__name__: one
        for one in (floors, proof, defaults, cost, randomized, imperfect, exported)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("names", nargs="+", choices=SCENES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            figures = {"scene": name, "seed": seed, **measures[arguments.what](name, seed)}
            add_run(arguments.results / f"scene-{arguments.what}.jsonl", figures, ("scene", "seed"))
