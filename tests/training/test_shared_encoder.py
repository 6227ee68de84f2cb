import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import goalrl
from goalrl.core.data import Image, State
from goalrl.environments.checks.observations import check_spaces
from goalrl.environments.trial import play
from goalrl.nn.networks.image_encoder import ImageEncoder
from goalrl.replay.samplers.image_shifts import shifted
from helpers import same_weights, small_config, trained
from pixel_toys import BLIND, Spot, SpotWithState, TwoSpots

SETTINGS = BLIND | {"learner.image_channels": [8, 8], "train.steps": 2500, "eval.episodes": 1}
DEMONSTRATIONS = 40


def success(policy, environment):
    return goalrl.evaluate(policy, environment, episodes=50).success_rate


def test_images_are_shifted_unless_that_would_misplace_them_against_a_goals_coordinates():
    assert goalrl.load_config(TwoSpots, {"env.check": False}).replay.image_shift == 2
    assert goalrl.load_config(Spot).replay.image_shift == 0


def test_images_and_continuous_actions_get_one_encoder():
    assert goalrl.load_config(Spot).learner.shared_encoder
    learner = trained(small_config(Spot, SETTINGS, {"train.steps": 150})).components.learner
    convolving = [
        name for name, part in learner.named_modules() if isinstance(part, torch.nn.Conv2d)
    ]
    encoders = [name for name, part in learner.named_modules() if isinstance(part, ImageEncoder)]
    assert convolving
    assert all(name.startswith(tuple(encoders)) for name in convolving)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ddpg", "sac"])
def test_a_point_learns_to_reach_from_pixels_and_not_from_blank_ones(learner):
    policy = trained(small_config(Spot, SETTINGS, {"learner.name": learner})).policy
    assert success(policy, Spot) >= 0.8
    assert success(policy, lambda: Spot(brightness=0)) <= 0.3


@pytest.mark.slow
def test_without_predicting_the_achieved_goal_the_encoder_learns_too_slowly():
    config = small_config(Spot, SETTINGS, {"learner.goal_prediction_weight": 0})
    assert success(trained(config).policy, Spot) <= 0.5


@pytest.mark.slow
def test_random_shifts_let_few_demonstrations_go_further(tmp_path):
    environment, episodes = TwoSpots(), []
    point = environment.unwrapped
    for seed in range(DEMONSTRATIONS):
        images, actions = [environment.reset(seed=seed)[0]], []
        for _ in range(6):
            push = np.clip((point.goal - point.position) / 0.2, -1, 1)
            actions.append(np.float32(point.LOW + (push + 1) / 2 * (point.HIGH - point.LOW)))
            images.append(environment.step(actions[-1])[0])
        episodes.append((images, actions))
    images, actions = map(np.array, zip(*episodes, strict=True))
    np.savez(path := tmp_path / "demos.npz", observations=images, actions=actions)
    cloning = {"learner.name": "bc", "demos.dataset": str(path), "train.updates": 1500}
    cloning |= {"env": {"check": False, "max_episode_steps": 15}, "eval.episodes": 1}
    rates = [
        success(
            goalrl.train(
                goalrl.load_config(TwoSpots, cloning | {"replay.image_shift": shift}),
                tmp_path / str(shift),
            ).policy,
            TwoSpots,
        )
        for shift in (0, 2)
    ]
    assert rates[1] >= rates[0] + 0.2


@pytest.mark.slow
def test_with_a_state_beside_the_image_the_actor_learns_to_see_and_needs_no_state():
    config = small_config(SpotWithState, SETTINGS, {"learner.sees_achieved_goal": True})
    assert list(config.learner.privileged) == ["position"]
    policy = trained(config).policy
    assert success(policy, SpotWithState) >= 0.8
    assert success(policy, lambda: SpotWithState(brightness=0)) <= 0.3
    observation, _ = SpotWithState().reset(seed=0)
    seen = {key: observation[key] for key in ("camera", "desired_goal")}
    np.testing.assert_equal(policy(seen), policy(observation))


def test_the_state_under_gymnasiums_render_wrapper_is_privileged():
    def filmed():
        point = gymnasium.wrappers.TimeLimit(Spot().env, 10)
        point.unwrapped.render = lambda: np.zeros((8, 8, 3), np.uint8)
        point.unwrapped.render_mode = "rgb_array"
        return gymnasium.wrappers.AddRenderObservation(point, render_only=False)

    assert list(goalrl.load_config(filmed).learner.privileged) == ["observation"]


def test_a_run_with_a_shared_encoder_resumes_exactly(tmp_path):
    def config(steps):
        brief = {"train.steps": steps, "learner.batch_size": 8, "learner.schedule_updates": 100}
        brief |= {"replay.image_shift": 2}
        return small_config("pixel_toys:Spot-v0", SETTINGS, brief)

    whole = goalrl.train(config(400), tmp_path / "whole")
    goalrl.train(config(200), tmp_path / "halves")
    resumed = goalrl.resume(tmp_path / "halves", steps=400, trust_code=True)
    assert same_weights(whole.policy.weights, resumed.policy.weights)


@pytest.mark.parametrize("shape", [(9, 11, 3), (3, 9, 11), (9, 11)])
def test_a_shift_moves_both_goal_images_alike_and_by_no_more_than_its_limit(shape):
    image, dot = Image.of_shape(shape), np.zeros(shape, np.uint8)
    dot[(slice(None), 4, 5) if image.channels_first else (4, 5)] = 255
    dots = np.tile(dot.ravel(), (300, 1))
    moved = shifted(State(np.zeros((300, 0)), dots, dots), image, 2, np.random.default_rng(0))
    np.testing.assert_equal(moved.achieved, moved.desired)
    assert (moved.desired.sum(axis=1) == dot.sum()).all()
    places = np.array(np.unravel_index(moved.desired.argmax(axis=1), shape))
    shifts = (places[1:] if image.channels_first else places[:2]).T - [4, 5]
    assert set(map(tuple, shifts)) == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}


@pytest.mark.parametrize(
    ("target", "settings", "cause"),
    [
        ("toys:Point-v0", {"learner.shared_encoder": True}, "without images"),
        ("toys:Point-v0", {"replay.image_shift": 2}, "without images"),
        (Spot, {"learner.name": "ppo", "learner.shared_encoder": True}, "with ppo"),
        (SpotWithState, {"learner.privileged": ["positon"]}, "Did you mean 'position'"),
        (SpotWithState, {"learner.privileged": ["camera"]}, "no key 'camera' that holds a vector"),
    ],
)
def test_image_settings_that_cannot_work_are_refused(target, settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config(target, settings)


@pytest.mark.slow
def test_a_policy_that_observes_only_an_image_is_exported(tmp_path):
    config = small_config(TwoSpots, SETTINGS, {"train.steps": 150, "env.check": False})
    policy, image = goalrl.train(config, tmp_path).policy, TwoSpots().reset(seed=0)[0]
    goalrl.export(policy, tmp_path / "policy.onnx", without_wrappers=True)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(None, {session.get_inputs()[0].name: image[None]})
    np.testing.assert_allclose(actions[0], policy(image), atol=1e-3)


def test_an_image_of_floats_is_pointed_out():
    floats = gymnasium.wrappers.TransformObservation(
        TwoSpots(), lambda image: np.float32(image / 255), gymnasium.spaces.Box(0, 1, (24, 24, 3))
    )
    assert "gets no CNN" in str(list(check_spaces(floats, [play(floats, 0, 2)])))
    assert "gets no CNN" not in str(list(check_spaces(TwoSpots(), [play(TwoSpots(), 0, 2)])))
