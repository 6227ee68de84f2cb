"""Every learner on torch's meta device, held to the rules of a GPU. No number means anything."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import goalrl
from goalrl.learners.registry import LEARNERS
from goalrl.nn.generator import SavedGenerator
from goalrl.training.factories.source_factory import seeded_generator
from helpers import TESTS, make_trainer, on_policy_config, small_config, team_config

aten = torch.ops.aten
POINT, SLIDERS = "toys:Point-v0", "toys:Sliders-v0"
SEED = 12345
OFFLINE = {"demos.dataset": str(TESTS / "fixtures" / "collected-v0"), "env.max_episode_steps": 20}
IMITATING = OFFLINE | {"demos.cloning_updates": 1, "demos.filter": True}
REMEMBERING = {"memory": "lstm", "sequence_length": 3, "burn_in": 2, "batch_size": 4}
TEACHER = TESTS / "fixtures" / "runs-7" / "ddpg-scene"
CASES = [
    *((name, POINT, {}) for name in ("ddpg", "td3", "d4pg", "sac", "mpo", "a2c", "ppo", "acer")),
    *((name, SLIDERS, {}) for name in ("dqn", "discrete-sac", "actor-critic-dqn")),
    *((name, SLIDERS, {}) for name in ("a2c", "ppo", "acer", "muzero")),
    *((name, "Motley", {}) for name in ("maddpg", "independent-ddpg", "pr2", "pr2-soft", "rommeo")),
    *((name, "Pendulum-v1", OFFLINE | {"train.offline": True}) for name in ("iql", "bc")),
    ("tamer", "playroom-feedback", {"feedback.tutor": "scripted", "env.max_episode_steps": 10}),
    ("sac", "Pendulum-v1", IMITATING | {"learner.critics": 3, "learner.value_network": True}),
    (
        "ddpg",
        POINT,
        {"learner.critic": "distance", "replay.prioritized": True, "bonus.name": "rnd"},
    ),
    ("ddpg", POINT, {"learner.critic": "metric-residual", "learner.gradient_clip": 1}),
    ("sac", POINT, {"learner": REMEMBERING, "replay.prioritized": True}),
    ("dqn", SLIDERS, {"learner": REMEMBERING}),
    ("ppo", POINT, {"learner.memory": "lstm"}),
    ("dqn", SLIDERS, {"learner": {"noisy": True, "atoms": 5}, "self_imitation.share": 0.1}),
    ("dqn", "pixel-grid", {"learner.image_channels": [2], "learner.batch_size": 4}),
    ("dagger", None, {"learner.teacher": str(TEACHER), "scene.vision.goal_picture": True}),
]


class DeviceGenerator(torch.Generator):
    """The meta device has none of its own."""

    device = torch.device("meta")


class LikeAGPU(TorchDispatchMode):
    """Refuses what CUDA refuses, and answers with ones wherever a number is read.

    It counts those reads, each of which would wait for the GPU.
    """

    reads = 0

    def __torch_dispatch__(self, operation, _types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        tensors = [one for one in tree_leaves([arguments, keywords]) if torch.is_tensor(one)]
        there = any(one.is_meta for one in tensors)
        target = keywords.get("device")
        if operation is aten._local_scalar_dense.default and there:
            self.reads += 1
            return torch.ones((), dtype=tensors[0].dtype).item()
        if operation is aten._to_copy.default and there and target == torch.device("cpu"):
            self.reads += 1
            return torch.ones(tensors[0].shape, dtype=keywords.get("dtype") or tensors[0].dtype)
        if operation is aten.copy_.default:
            read = there and (result := arguments[0]).is_cpu
            self.reads += read
            return result.fill_(result.dtype != torch.bool) if read else operation(*arguments)
        # Indices may stay on the CPU, and so may a lone number that is only read.
        checked = [one for one in tensors[1:] if one.ndim and one.is_cpu]
        if operation.overloadpacket in (aten.index, aten.index_put_, aten.index_put):
            checked = [one for one in checked if one.is_floating_point()]
        written = operation.overloadpacket.__name__.endswith("_")
        checked += [one for one in tensors[:1] if one.is_cpu and (one.ndim or written)]
        assert not (there and checked), f"{operation} mixes devices"
        if (generator := keywords.pop("generator", None)) is not None:
            drawn_there = there or target == torch.device("meta")
            assert drawn_there == (generator.initial_seed() == SEED), f"{operation}'s generator"
            keywords["generator"] = None if drawn_there else generator
        return operation(*arguments, **keywords)


@contextmanager
def on_the_device(config):
    def generator(device, random):
        if device == "cpu":
            return seeded_generator(device, random)
        return SavedGenerator(DeviceGenerator().manual_seed(SEED))

    with (
        patch("goalrl.training.factories.trainer_factory.seeded_generator", generator),
        patch("goalrl.config.combinations._check_device"),
        patch("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True),
        LikeAGPU() as device,
    ):
        trainer = make_trainer(config.with_train(device="meta"))
        while trainer.updates < 2 or trainer.pretraining:
            trainer.step()
        trainer.pop_metrics()
        yield trainer, device


def config_of(name, target, settings):
    few = {"learner.name": name, "train.updates_per_step": 0.05}
    if name in ("a2c", "ppo", "acer"):
        return on_policy_config(name, target, settings, {"train.cycle_length": 3})
    if name == "dagger":
        return goalrl.load_config(target, settings | {"learner.batch_size": 4})
    if "train.offline" in settings:
        return small_config(target, {"learner.name": name, "train.updates": 2}, settings)
    return team_config(target, few) if target == "Motley" else small_config(target, few, settings)


def test_there_is_a_case_for_every_learner_that_may_leave_the_cpu():
    assert {name for name, _, _ in CASES} == set(LEARNERS) - {"tabular"}


@pytest.mark.parametrize(("name", "target", "settings"), CASES)
@pytest.mark.slow
def test_no_tensor_is_on_the_wrong_device(name, target, settings):
    with on_the_device(config_of(name, target, settings)) as (trainer, _):
        assert all(one.is_meta for one in trainer.components.learner.parameters())
        assert all(one.is_cpu for one in trainer.policy.weights.state_dict().values())


SCHEDULED = {"learner.gradient_clip": 1, "learner.schedule": "cosine"}


@pytest.mark.parametrize(
    ("name", "target"), [("td3", POINT), ("sac", POINT), ("dqn", SLIDERS), ("maddpg", "Motley")]
)
@pytest.mark.slow
def test_further_updates_never_wait_for_the_device(name, target):
    with on_the_device(config_of(name, target, SCHEDULED)) as (trainer, device):
        reads = []
        for count in (2, 2, 6):
            before = device.reads
            trainer.learn(count)
            reads.append(device.reads - before)
    # The losses and the actor's weights are read once, after the last update.
    assert reads[1] == reads[2] > 0


@pytest.mark.slow
def test_further_minibatches_of_ppo_never_wait_for_the_device():
    reads = []
    for rows in (100, 10):
        settings = {"learner.epochs": 1, "learner.batch_size": rows}
        with on_the_device(config_of("ppo", POINT, settings)) as (_, device):
            reads.append(device.reads)
    assert reads[0] == reads[1] > 0


@pytest.mark.parametrize(
    ("given", "gpus", "taken"),
    [
        ("cuda", 4, ["cuda:0", "cuda:1", "cuda:2"]),
        ("cuda", 2, ["cuda:0", "cuda:1", "cuda:0"]),
        ("cuda:1", 4, ["cuda:1"] * 3),
        ("cpu", 0, ["cpu"] * 3),
    ],
)
def test_each_rank_on_a_machine_takes_its_own_gpu(monkeypatch, given, gpus, taken):
    class DeviceChosenError(Exception):
        pass

    def first_use(device, _random):
        raise DeviceChosenError(device)

    config = small_config().with_train(device=given)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("goalrl.training.factories.trainer_factory.seeded_generator", first_use)
    for local_rank, device in enumerate(taken):
        # These are the ranks of the second machine.
        communicator = SimpleNamespace(rank=3 + local_rank, size=6, local_rank=local_rank)
        with pytest.raises(DeviceChosenError, match=f"^{device}$"):
            make_trainer(config, communicator)


@pytest.mark.parametrize(
    "slip",
    [
        lambda rows: rows + torch.ones(3),
        lambda rows: torch.cat([rows, torch.ones(3)]),
        lambda rows: torch.zeros(()).add_(rows.sum()),
        lambda rows: torch.randn(3, generator=torch.Generator(), device=rows.device),
        lambda rows: torch.randn(3, generator=DeviceGenerator().manual_seed(SEED)),
    ],
)
def test_a_slip_would_be_caught(slip):
    with LikeAGPU(), pytest.raises(AssertionError):
        slip(torch.ones(3, device="meta"))
