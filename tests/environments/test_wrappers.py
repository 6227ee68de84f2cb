"""Each of Gymnasium's wrappers on the point is learned, or refused by name."""

from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import goalrl
from helpers import small_config
from toys import Point

NEEDS = {
    "AddRenderObservation": [{}, {"render_only": False}],
    "AddWhiteNoise": [{"probability_of_noise_per_pixel": 0.1}],
    "ArrayConversion": [{"env_xp": np, "target_xp": np}],
    "ClipReward": [{"min_reward": -0.5, "max_reward": 0.5}],
    "DelayObservation": [{"delay": 1}],
    "DiscretizeAction": [{"bins": 3}, {"bins": 3, "multidiscrete": True}],
    "DiscretizeObservation": [{"bins": 3}],
    "DtypeObservation": [{"dtype": "float32"}],
    "FilterObservation": [
        {"filter_keys": ["observation", "desired_goal"]},
        {"filter_keys": ["achieved_goal", "desired_goal"]},
    ],
    "FrameStackObservation": [{"stack_size": 2}],
    "ObstructView": [{"obstructed_pixels_ratio": 0.1, "obstruction_width": 1}],
    "RecordVideo": [{"video_folder": "videos"}],
    "RepeatAction": [{"num_repeats": 2}],
    "RescaleAction": [{"min_action": np.float32(0), "max_action": np.float32(9)}],
    "RescaleObservation": [{"min_obs": 0, "max_obs": 1}],
    "ReshapeObservation": [{"shape": [1, 2]}],
    "ResizeObservation": [{"shape": [4, 4]}],
    "StickyAction": [{"repeat_action_probability": 0.05}],
    "TimeAwareObservation": [{}, {"flatten": False}],
    "TimeLimit": [{"max_episode_steps": 12}],
    "TransformAction": [{"func": lambda a: Point.LOW + Point.HIGH - a, "action_space": None}],
    "TransformObservation": [
        {
            "func": lambda seen: seen | {"observation": -seen["observation"]},
            "observation_space": None,
        }
    ],
    "TransformReward": [{"func": lambda reward: 10 * reward + 1}],
}
# By name and by the number of the case.
CURES = {
    ("AddRenderObservation", 0): "render_only = false",
    ("DelayObservation", 0): "replay.history",
    ("FilterObservation", 0): "filter_keys",
    ("FlattenObservation", 0): "flattens observations itself",
    ("FrameStackObservation", 0): "replay.history",
    ("HumanRendering", 0): "--live",
    ("NormalizeReward", 0): "go stale",
    ("RepeatAction", 0): "inside your step",
    ("TimeAwareObservation", 0): "flatten = false",
}
WRAPPING = {name for name, _ in CURES} | {"ClipAction", "DiscretizeAction", "RescaleAction"}
WRAPPING |= {"Autoreset", "ClipReward", "StickyAction", "TransformAction", "TransformReward"}
CASES = [
    pytest.param(name, number, keywords, id=f"{name}-{number}")
    for name in wrappers.__all__
    if name != "vector"
    for number, keywords in enumerate(NEEDS.get(name, [{}]))
]


class Shown(Point):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode = "rgb_array"

    def step(self, action):
        return super().step(np.float32(action).clip(self.LOW, self.HIGH))

    def render(self):
        """The color tells the position, since an actor that gets images does not get the state."""
        return np.full((5, 5, 3), [*127 * (self.position + 1), 0]).astype(np.uint8)


gymnasium.register("Shown-v0", Shown, max_episode_steps=15, disable_env_checker=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "number", "keywords"), CASES)
def test_it_is_learned_or_refused_by_name(name, number, keywords, tmp_path, monkeypatch):
    def make():
        return getattr(wrappers, name)(gymnasium.make("Shown-v0"), **keywords)

    monkeypatch.chdir(tmp_path)
    settings = {"train.steps": 3000, "eval.interval": 3000, "eval.episodes": 100}
    try:
        make()
    except Exception:
        # It cannot wrap goals, or lacks a package. A config that names it must say so.
        assert name not in WRAPPING
        plain = {key: own for key, own in keywords.items() if own is not np}
        named = {"env.wrappers": [{"name": f"gymnasium.wrappers:{name}", "kwargs": plain}]}
        with pytest.raises(goalrl.InputError, match=name):
            small_config("Shown-v0", named)
        return
    if cure := CURES.get((name, number), "NumPy arrays" * name.endswith("Torch")):
        with pytest.raises(goalrl.InputError, match=f"{name}.*{cure}"):
            small_config(make)
    else:
        assert goalrl.train(small_config(make, settings), "run").report.success_rate >= 0.95


def test_a_wrapper_of_the_users_that_hides_the_goals_is_named_too():
    class Blind(gymnasium.ObservationWrapper):
        def __init__(self):
            super().__init__(Point())
            self.observation_space = self.env.observation_space["observation"]

    with pytest.raises(goalrl.InputError, match="Blind hides achieved_goal"):
        small_config(Blind)
    assert small_config(Blind, {"env.check": False}).learner.name == "sac"


def test_without_goals_frames_may_be_stacked():
    stacked = [{"name": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}]
    assert small_config("Pendulum-v1", {"env.wrappers": stacked}).env.wrappers


def test_check_env_names_a_refused_wrapper(goalrl_command):
    stacked = 'env.wrappers=[{name="gymnasium.wrappers:FrameStackObservation"}]'
    code, _, errors = goalrl_command("check-env", "toys:Point-v0", "--set", stacked)
    assert (code, "Set replay.history" in errors) == (2, True)
