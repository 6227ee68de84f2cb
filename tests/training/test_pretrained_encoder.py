"""These tests need timm, which `make test-extras` installs beside a torch that suits it."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import goalrl
from goalrl.nn.networks.backbone import Backbone
from helpers import small_config
from pixel_toys import BLIND, Spot

timm = pytest.importorskip("timm")
RESNET = "timm/resnet18.a1_in1k"
SETTINGS = BLIND | {"learner.image_encoder": RESNET, "eval.episodes": 1}


def first_weights(module):
    (backbone,) = (part for part in module.modules() if isinstance(part, Backbone))
    return next(backbone.parameters())


@pytest.fixture(scope="module")
def published():
    return timm.create_model(RESNET.removeprefix("timm/"), pretrained=True)


def test_a_frozen_encoder_sees_each_frame_once_and_its_policy_learns(
    tmp_path, monkeypatch, published
):
    frames, embed = [], Backbone.embed

    def counting(backbone, pixels, image):
        frames.extend(row.numpy().tobytes() for row in pixels)
        return embed(backbone, pixels, image)

    monkeypatch.setattr(Backbone, "embed", counting)
    policy = goalrl.train(small_config(Spot, SETTINGS, {"train.steps": 3000}), tmp_path).policy
    assert 1000 < len(frames) == len(set(frames))
    assert torch.equal(first_weights(policy.weights), next(published.parameters()))
    assert goalrl.evaluate(policy, Spot, episodes=50).success_rate >= 0.8
    assert goalrl.evaluate(policy, lambda: Spot(brightness=0), episodes=50).success_rate <= 0.3


def test_an_encoder_that_is_not_frozen_starts_from_the_published_weights(tmp_path, published):
    brief = {"learner.freeze_encoder": False, "train.steps": 120, "learner.batch_size": 4}
    policy = goalrl.train(small_config(Spot, SETTINGS, brief), tmp_path).policy
    start = next(published.parameters())
    assert 0 < (first_weights(policy.weights) - start).norm() < start.norm() / 10


def test_a_run_from_a_folder_opens_and_exports_once_that_is_gone(tmp_path, published):
    timm.models.save_for_hf(published, tmp_path / "my encoder", safe_serialization=True)
    settings = SETTINGS | {"learner.image_encoder": str(tmp_path / "my encoder")}
    goalrl.train(small_config("pixel_toys:Spot-v0", settings), tmp_path / "run")
    shutil.rmtree(tmp_path / "my encoder")
    policy = goalrl.resume(tmp_path / "run", steps=450, trust_code=True).policy
    assert torch.equal(first_weights(policy.weights), next(published.parameters()))
    goalrl.export(goalrl.load_policy(tmp_path / "run"), tmp_path / "policy.onnx")
    start, _ = Spot().reset(seed=0)
    inputs = {name: np.float32([start[name]]) for name in ("achieved_goal", "desired_goal")}
    inputs["observation"] = start["observation"][None]
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    np.testing.assert_allclose(actions[0], policy(start), atol=0.02)


def test_an_unknown_encoder_is_refused_with_near_names():
    with pytest.raises(goalrl.InputError, match=r"neither a folder .* 'resnet18\.a1_in1k'"):
        goalrl.load_config(Spot, {"learner.image_encoder": "resnet18.a1_in1"})
