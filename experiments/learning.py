"""Measure a learning figure: python experiments/learning.py reach-ddpg --seeds 0 1 2 3 4

Each run adds its line to results/NAME.jsonl, in place of any with the same seed and rank count.
"""

import argparse
import json
from pathlib import Path

from goalrl.cli.options import parse_setting
from goalrl.imitation.recorder import RecordingPlan
from heads import stepped
from protocol import Experiment, measure
from result_files import RESULTS, add_run
from scene_list import SCENES, scene_settings

NO_HINDSIGHT = {"replay.relabel.future": 0}
PPO = {"learner.name": "ppo"}
UNIFORM = {"curriculum.uniform_share": 1}
NO_STONES = {"curriculum.stone_share": 0}
SHORT = {"train.steps": 30_000}
DISGUISED = {"env.wrappers": [{"name": "disguise:Disguised"}]}
FETCH_TASKS = {"eval.tasks": ["reach", "push", "pick-and-place"], "train.steps": 200_000}
DISTRACTED = {"env.kwargs.distractors": 7}
SIX_OBJECTS = {"eval.tasks": ["key1", "door1", "chest1", "key2", "door2", "chest2"]}
PUSH, PICK_AND_PLACE = "FetchPush-v4", "FetchPickAndPlace-v4"
MULTITASK, CAR = "goalrl/FetchMultiTask-v0", "goalrl/SteeredCar-v0"
NOISY_DEMOS = RecordingPlan(100, noise=0.42)
TUTOR_ONLY = {"env.kwargs.tutor_only": ["key2"], "eval.tasks": ["key1", "door1", "chest1"]}
TUTOR_BUDGET = {"train.steps": 300_000}
SMALLER = {
    "3x64": {"learner.hidden_sizes": [64] * 3},
    "2x128": {"learner.hidden_sizes": [128] * 2},
    "half-updates": {"train.updates_per_step": 0.5, "learner.target_interval": 4},
}
ENSEMBLE = {"learner.critics": 5, "learner.layer_norm": True, "train.updates_per_step": 4}
OTHER_CHOICES = {
    "no-relay": {"relay.enabled": False},
    "no-mirrors": {"replay.mirror_steps": 0},
    "layer-norm": {"learner.layer_norm": True},
    "ensemble": ENSEMBLE,
    "metric-residual": {"learner.critic": "metric-residual"},
    "frontier": {"goal_choice.name": "frontier", "goal_choice.share": 0.5},
    "3-step": {"replay.n_step": 3},
}
# The achieved goal serves the reward and hindsight, and would tell the policy where its tool is.
PIXELS_ALONE = {"learner.sees_achieved_goal": False, "train.steps": 20_000}
SMALL_TABLE = {"learner.name": "tabular", "env.kwargs.bits": 5, "train.steps": 30_000}
TRACKERS = {
    "1mm": {"noise": 0.001},
    "5mm": {"noise": 0.005},
    "biased-rounded": {"noise": 0.002, "bias": 0.01, "resolution": 0.005},
    "slow-lossy": {"noise": 0.003, "interval": 2, "losses": 0.02},
    "zeros": {"noise": 0.003, "losses": 0.01, "zeros": True},
}
MT10 = """reach push pick-place door-open drawer-open drawer-close button-press-topdown
    peg-insert-side window-open window-close"""
# These are every fourth of MT50's other tasks, in alphabetical order. Nothing was tuned on them.
FURTHER = """assembly button-press-topdown-wall coffee-pull door-close faucet-open handle-press
    peg-unplug-side plate-slide-back push-wall stick-pull"""


def meta_world(task, overrides=None):
    """One task, for at most 300,000 of Meta-World's own steps."""
    settings = {"env.kwargs.env_name": f"{task}-v3", "train.steps": 75_000} | (overrides or {})
    return Experiment("Meta-World/MT1", settings, 2500, stop_at_target=True)


def tracked(**faults):
    return {"env.wrappers": [{"name": "tracker:Tracked", "kwargs": faults}], "train.steps": 50_000}


def curriculum_pair(name, recipe, overrides):
    """The curriculum, and uniform choice as its control."""
    return {
        name: Experiment(recipe, overrides, stop_at_target=True),
        f"{name}-uniform": Experiment(recipe, overrides | UNIFORM, stop_at_target=True),
    }


def scene(name, overrides=None, **more):
    settings = scene_settings(name, **more) | (overrides or {})
    # What counts for assorted objects is the final success.
    intervals = {"reach": 1000, "assorted": settings["train.steps"]}
    interval = next((steps for word, steps in intervals.items() if word in name), 5000)
    return Experiment(str(SCENES[name][0]), settings, interval, stop_at_target=True)


EXPERIMENTS = {
    **{name: scene(name) for name in SCENES},
    **{
        f"{name}-joints": scene(name, control="joints")
        for name in ("ur5e-reach", "arm-cube", "planar-arm")
    },
    "pick-jaw-arm-ordinary-starts": scene("pick-jaw-arm", exploring_starts=0),
    "pick-jaw-arm-no-relay": scene(
        "pick-jaw-arm", {"relay.guide_probability": 0, "relay.replay_share": 0}
    ),
    "four-tasks-panda-uniform": scene("four-tasks-panda", UNIFORM),
    **{f"mw-{task}": meta_world(task) for task in f"{MT10} {FURTHER}".split()},
    "mw-handle-pull-side": meta_world("handle-pull-side"),
    **{
        f"mw-{task}-no-returns": meta_world(task, {"relay.return_share": 0})
        for task in ("door-open", "handle-pull-side")
    },
    "panda-gym-stack": Experiment("PandaStack-v3", {"train.steps": 300_000}, 25_000, True),
    "cube-single": Experiment("ogbench:cube-single-v0", interval=10_000, stop_at_target=True),
    "cube-double": Experiment("ogbench:cube-double-v0", {"train.steps": 300_000}, 50_000, True),
    "reach-ddpg": Experiment("fetch-reach", interval=200),
    "reach-sac": Experiment("fetch-reach", {"learner.name": "sac"}, interval=200),
    "reach-defaults": Experiment("FetchReach-v4", interval=200, stop_at_target=True),
    "reach-heads": Experiment("FetchReach-v4", stepped(6), 1000, stop_at_target=True),
    "bit-flip": Experiment("bit-flip"),
    "bit-flip-no-hindsight": Experiment("bit-flip", NO_HINDSIGHT),
    "push": Experiment(PUSH, SHORT),
    **{
        f"push-{name}": Experiment(PUSH, settings | {"train.steps": 50_000}, stop_at_target=True)
        for name, settings in OTHER_CHOICES.items()
    },
    "push-disguised": Experiment(PUSH, DISGUISED, stop_at_target=True),
    **{
        f"push-tracker-{name}": Experiment(PUSH, tracked(**faults), stop_at_target=True)
        for name, faults in TRACKERS.items()
    },
    "pick-and-place": Experiment(PICK_AND_PLACE, SHORT),
    **{
        f"push-{name}": Experiment(PUSH, settings, stop_at_target=True)
        for name, settings in SMALLER.items()
    },
    "slide": Experiment("FetchSlide-v4", {"train.steps": 250_000}, interval=25_000),
    "fetch-slide": Experiment("fetch-slide", interval=25_000),
    "arm-push": Experiment("goalrl/ArmPush-v0", stop_at_target=True),
    "car": Experiment(CAR, stop_at_target=True),
    "car-free-crash": Experiment(CAR, {"env.kwargs.crash_reward": 0}, stop_at_target=True),
    **curriculum_pair(
        "multitask-distractors", MULTITASK, FETCH_TASKS | {"env.kwargs.distractors": 4}
    ),
    **curriculum_pair("playroom", "playroom", {}),
    **curriculum_pair("playroom-distractors", "playroom", DISTRACTED),
    **curriculum_pair("playroom-distractors-no-stones", "playroom", DISTRACTED | NO_STONES),
    "playroom-distractors-chests": Experiment(
        "playroom", DISTRACTED | SIX_OBJECTS, stop_at_target=True
    ),
    **curriculum_pair("reacher-accuracy", "reacher-accuracy", {}),
    **{
        f"{task}-{learner}": Experiment(
            f"fetch-{task}", {"learner.name": learner}, interval, stop_at_target=True
        )
        for task, interval in (("reach", 200), ("push", 5000))
        for learner in ("td3", "d4pg", "mpo")
    },
    **{
        f"bit-flip-{learner}": Experiment(
            "bit-flip", {"learner.name": learner}, stop_at_target=True
        )
        for learner in ("discrete-sac", "actor-critic-dqn")
    },
    "bit-flip-tabular": Experiment("goalrl/BitFlip-v0", SMALL_TABLE, 1000, stop_at_target=True),
    "bit-flip-ppo": Experiment("bit-flip-ppo", interval=10_000, stop_at_target=True),
    "bit-flip-ppo-no-hindsight": Experiment("bit-flip-ppo", {"learner.hindsight_goals": 0}, 10_000),
    "bit-flip-muzero": Experiment("bit-flip-muzero", interval=2500, stop_at_target=True),
    "bit-flip-muzero-no-hindsight": Experiment("bit-flip-muzero", NO_HINDSIGHT),
    "playroom-muzero": Experiment("playroom-muzero", stop_at_target=True),
    "playroom-dqn": Experiment("playroom", stop_at_target=True),
    "reach-ppo": Experiment("FetchReach-v4", PPO | {"train.steps": 30_000}, 1000, True),
    "push-ppo": Experiment(PUSH, PPO | {"train.steps": 600_000}, 50_000),
    "glimpse-reach": Experiment("glimpse-reach", stop_at_target=True),
    "glimpse-reach-no-memory": Experiment("glimpse-reach", {"learner.memory": "none"}),
    "pixel-grid": Experiment("pixel-grid", interval=1000),
    "pixel-reach": Experiment("pixel_reach:PixelReach-v0", PIXELS_ALONE, 2500, stop_at_target=True),
    "feedback": Experiment("playroom-feedback", {"feedback.tutor": "scripted"}, interval=250),
    "point-maze": Experiment("PointMaze_UMaze-v3", stop_at_target=True),
    "point-maze-large": Experiment("point-maze-large", interval=25_000, stop_at_target=True),
    "hand-block": Experiment(
        "HandManipulateBlockRotateZ-v1", {"train.steps": 10**7}, 50_000, minutes=60
    ),
    "hand-reach": Experiment("hand-reach", stop_at_target=True),
    **{
        f"demos-{count}": Experiment(
            PICK_AND_PLACE, {"train.steps": 15_000}, demos=RecordingPlan(count)
        )
        for count in (100, 10)
    },
    "demos-1": Experiment(PICK_AND_PLACE, stop_at_target=True, demos=RecordingPlan(1)),
    "trained-demos": Experiment(
        PICK_AND_PLACE,
        {"train.steps": 15_000},
        demos=RecordingPlan(100),
        expert="fetch-pick-and-place",
    ),
    "noisy-demos": Experiment(PICK_AND_PLACE, SHORT | {"demos.filter": True}, demos=NOISY_DEMOS),
    "noisy-demos-cloning": Experiment(
        PICK_AND_PLACE, {"demos.cloning_only": True}, demos=NOISY_DEMOS
    ),
    "stack": Experiment("fetch-stack", demos=RecordingPlan(100, tasks=["stack"])),
    "microwave": Experiment(
        "FrankaKitchen-v1",
        {"env.kwargs.tasks_to_complete": ["microwave"]},
        stop_at_target=True,
        demos=RecordingPlan(100, noise=0.3, successful_only=True),
    ),
    "tutor-only": Experiment("playroom-tutor", TUTOR_ONLY),
    "tutor": Experiment("playroom-tutor", TUTOR_BUDGET, stop_at_target=True),
    "tutor-none": Experiment(
        "playroom-tutor", TUTOR_BUDGET | {"tutor.kind": "none"}, stop_at_target=True
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument(
        "--set", action="append", default=[], help="for tuning: the result is only printed"
    )
    arguments = parser.parse_args()
    overrides = dict(map(parse_setting, arguments.set))
    path = arguments.results / f"{arguments.name}.jsonl"
    for seed in arguments.seeds:
        figures = measure(EXPERIMENTS[arguments.name], seed, overrides)
        if figures is None:
            continue
        if overrides:
            print(json.dumps(figures), flush=True)
        else:
            add_run(path, figures, ("ranks", "seed"))


if __name__ == "__main__":
    main()
