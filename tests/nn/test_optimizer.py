from copy import deepcopy

import torch

from goalrl.nn.optimizer import Optimizer
from goalrl.parallel.communicator import SingleProcess


def test_steps_match_torchs_adam():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    theirs = deepcopy(ours)
    optimizer = Optimizer(ours.parameters(), 0.01, SingleProcess())
    adam = torch.optim.Adam(theirs.parameters(), 0.01)
    for inputs in torch.randn(20, 16, 3):
        optimizer.step(ours(inputs).square().mean())
        adam.zero_grad()
        theirs(inputs).square().mean().backward()
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
