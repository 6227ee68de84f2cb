"""What was stored in every format so far still opens, whole."""

import json
import shutil

import numpy as np
import pytest

import goalrl
from goalrl.environments.making import make_gymnasium
from helpers import TESTS, metric_rows
from resuming import stored_state

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.parametrize(
        "stored",
        [TESTS / "fixtures" / "runs-1" / name for name in ("ddpg", "sac", "dqn")],
        ids=lambda path: f"{path.parent.name}/{path.name}",
    ),
]


def test_the_policy_acts_as_it_did(stored):
    policy = goalrl.load_policy(stored)
    observation, _ = make_gymnasium(policy.env_config, training=False).reset(seed=0)
    expected = json.loads((stored / "action.json").read_text())
    np.testing.assert_allclose(policy(observation, policy.tasks[0]), expected, atol=1e-5)
    assert goalrl.load_policy(stored, best=True).tasks == policy.tasks


def test_the_run_goes_on_with_all_that_it_had(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    # Two steps more, which end neither an episode nor a cycle.
    goalrl.resume(folder, steps=92)
    before, after = stored_state(stored), stored_state(folder)
    kept = [
        key
        for key in before
        if any(part in key for part in ("/learner/", "/store/", "/curriculum/"))
    ]
    assert len(kept) > 20
    assert {key: after[key] for key in kept} == {key: before[key] for key in kept}

    goalrl.resume(folder, steps=160)
    rows, old_rows = metric_rows(folder), metric_rows(stored)
    assert rows[: len(old_rows)] == old_rows
    assert rows[-1]["updates"] > old_rows[-1]["updates"] > 0
