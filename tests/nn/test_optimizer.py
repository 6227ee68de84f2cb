from copy import deepcopy

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR

from goalrl.nn.optimizer import Optimizer, OptimizerConfig
from goalrl.parallel.communicator import SingleProcess

FALLING = {"schedule_updates": 20, "schedule_end": 0.2}


@pytest.mark.parametrize(
    ("settings", "schedule"),
    [
        ({}, None),
        ({"gradient_clip": 0.05}, None),
        ({"weight_decay": 0.5}, None),
        ({"schedule": "linear"} | FALLING, lambda adam: LinearLR(adam, 1, 0.2, 20)),
        ({"schedule": "cosine"} | FALLING, lambda adam: CosineAnnealingLR(adam, 20, 0.002)),
        ({"schedule_warmup": 5}, lambda adam: LinearLR(adam, 0.2, 1, 4)),
    ],
)
def test_steps_match_torchs_adamw(settings, schedule):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    theirs, config = deepcopy(ours), OptimizerConfig(learning_rate=0.01, **settings)
    optimizer = Optimizer(ours.parameters(), config, SingleProcess())
    adam = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=config.weight_decay)
    scheduler = schedule and schedule(adam)
    for inputs in torch.randn(20, 16, 3):
        optimizer.step(ours(inputs).square().mean())
        adam.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), config.gradient_clip or torch.inf)
        adam.step()
        if scheduler:
            scheduler.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_schedule_stays_at_its_end():
    assert OptimizerConfig(schedule="cosine", **FALLING).learning_rate_after(30) == pytest.approx(
        2e-4
    )


def test_a_temperature_does_not_decay():
    weight, temperature = torch.nn.Parameter(torch.ones(1)), torch.nn.Parameter(torch.ones(()))
    config = OptimizerConfig(learning_rate=0.5, weight_decay=1)
    Optimizer([weight, temperature], config, SingleProcess()).step(0 * weight.sum() * temperature)
    assert (weight.item(), temperature.item()) == (0.5, 1)


LAYOUTS = {
    "from a factorization": lambda: torch.linalg.qr(torch.randn(6, 6))[0],
    "transposed": lambda: torch.randn(3, 5).T,
    "every other entry": lambda: torch.randn(4, 10)[:, ::2],
    "channels last": lambda: torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last),
    "float64": lambda: torch.randn(3, 5, dtype=torch.float64),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_so_they_do_for_any_layout(layout):
    torch.manual_seed(0)
    ours = torch.nn.Parameter(LAYOUTS[layout]())
    theirs, target = torch.nn.Parameter(ours.detach().contiguous().clone()), torch.randn(ours.shape)
    optimizer = Optimizer([ours], OptimizerConfig(learning_rate=0.05), SingleProcess())
    adam = torch.optim.Adam([theirs], 0.05)
    for _ in range(20):
        optimizer.step((ours - target).square().sum())
        adam.zero_grad()
        (theirs - target).square().sum().backward()
        adam.step()
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_steps_are_counted_beyond_float32s_whole_numbers():
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = Optimizer([weight], OptimizerConfig(), SingleProcess())
    optimizer.load_state_dict(optimizer.state_dict() | {"count": torch.tensor(2**24)})
    for _ in range(3):
        optimizer.step(weight.sum())
    assert optimizer.state_dict()["count"].item() == 2**24 + 3
