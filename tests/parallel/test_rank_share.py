"""Several ranks do together what one rank does alone."""

import json
import shutil
import sys
import tomllib

import pytest

import goalrl
from fixtures.make_runs import ON_TWO_RANKS, TINY
from goalrl.config.combinations import check_ranks
from goalrl.config.rank_share import share_of_rank
from goalrl.config.validation import validate_whole
from goalrl.runs.formats import migrations
from goalrl.runs.formats.checkpoint import Checkpoint
from goalrl.runs.formats.description import read_config_table
from goalrl.storage.toml_tables import dotted
from goalrl.sweeps.plan import Sweep, plan
from helpers import (
    TESTS,
    make_trainer,
    metric_rows,
    on_policy_config,
    run,
    small_config,
    team_config,
    trained,
)

POINT, SLIDERS = "toys:Point-v0", "toys:Sliders-v0"
STORED = TESTS / "fixtures" / "runs-7" / "ddpg-two-ranks"
DATASET = {"demos.dataset": str(TESTS / "fixtures" / "collected-v0"), "env.max_episode_steps": 20}
FEW = {"train.updates_per_step": 0.05, "train.steps": 320, "learner.batch_size": 16}
SHORT = {"train.steps": 120, "learner.hindsight_goals": 0}
CONFIGS = {
    "ddpg": lambda: small_config(POINT, FEW),
    "recurrent": lambda: small_config(SLIDERS, FEW, {"learner.memory": "lstm"}),
    "muzero": lambda: small_config(SLIDERS, FEW, {"learner.name": "muzero"}),
    "team": lambda: team_config("Motley", FEW),
    "ppo": lambda: on_policy_config("ppo", POINT, SHORT, {"learner.batch_size": 8}),
    "a2c": lambda: on_policy_config("a2c", POINT, SHORT),
}


class Clones:
    """One of several ranks, all of which happen to see the same."""

    rank = 0

    def __init__(self, size):
        self.size = size

    def average(self, values):
        pass

    def gather(self, item):
        return [item] * self.size


def optimizer_steps(trainer):
    state = trainer.components.learner.state_dict()
    return {name: int(count) for name, count in state.items() if name.endswith("optimizer.count")}


@pytest.mark.parametrize("name", CONFIGS)
def test_the_same_steps_give_the_same_updates_on_any_number_of_ranks(name):
    alone, together = (trained(CONFIGS[name](), Clones(size)) for size in (1, 4))
    assert together.time == alone.time
    assert together.updates == alone.updates > 0
    assert optimizer_steps(together) == optimizer_steps(alone)


@pytest.mark.parametrize(
    ("ranks", "rows", "environments", "cycle_length"),
    [(1, 64, 4, 10), (2, 32, 2, 10), (3, 22, 2, 6), (8, 8, 1, 5), (128, 1, 1, 1)],
)
def test_what_does_not_divide_is_rounded_up(ranks, rows, environments, cycle_length):
    share = share_of_rank(small_config(POINT, {"replay.capacity": 1000}), ranks, horizon=20)
    assert (share.learner.batch_size, share.train.environments) == (rows, environments)
    assert share.train.cycle_length == cycle_length
    assert share.replay.capacity == max(-(-1000 // ranks), 21)


@pytest.mark.parametrize(("ranks", "rows", "imitated"), [(1, 64, 16), (4, 16, 4), (64, 2, 1)])
def test_each_rank_has_demonstrations_and_experience_in_its_rows(ranks, rows, imitated):
    config = small_config("Pendulum-v1", DATASET, {"demos.cloning_updates": 0})
    trainer = make_trainer(config, Clones(ranks))
    while not (sampler := trainer.components.sampler).has_samples:
        trainer.step()
    (batch,) = sampler.batches(1)
    assert (len(batch.actions), len(batch.imitated.actions)) == (rows, imitated)


def test_learners_share_out_the_actors_and_not_their_environments():
    train = share_of_rank(small_config(POINT, {"train.actors": 4}), 2, horizon=20).train
    assert (train.environments, train.cycle_length, train.updates_per_step) == (4, 10, 1.0)


def test_the_limit_on_environments_is_for_each_rank():
    config = small_config().with_train(environments=2048)
    check_ranks(config, 2)
    with pytest.raises(goalrl.InputError, match="at most 1,024"):
        check_ranks(config, 1)


def test_each_rank_of_a_stored_run_goes_on_with_the_values_that_it_had():
    before = dict(dotted(tomllib.loads((STORED / "config.toml").read_text())))
    table = read_config_table(STORED)
    assert (table["learner"]["batch_size"], table["train"]["updates_per_step"]) == (32, 0.25)
    for migrated in (table, Checkpoint(STORED).read()["config"]):
        share = share_of_rank(validate_whole(migrated), 2, horizon=7)
        assert before.items() <= dict(dotted(share.to_table())).items()
    # A kill may leave the new config.toml beside the old run.json.
    assert migrations.migrate("config", json.loads(json.dumps(table)), 7, ranks=2) == table


def test_its_first_command_resumes_a_stored_run_at_its_rate_of_updates(tmp_path):
    folder, (target, settings) = (
        shutil.copytree(STORED, tmp_path / "run"),
        ON_TWO_RANKS[STORED.name],
    )
    config = goalrl.load_config(target, TINY | settings | {"train.steps": 280})
    with pytest.warns(UserWarning, match="goes on with|has changed|version") as warned:
        goalrl.train(config, folder, resume=True)
    assert any("learner.batch_size = 32" in str(warning.message) for warning in warned)
    updates = {row["env_steps"]: row["updates"] for row in metric_rows(folder)}
    assert updates[280] - updates[200] == 80 * 0.25


@pytest.mark.parametrize(("budget", "steps"), [({}, 180), ({"train.steps": 150}, 150)])
def test_a_stored_sweep_keeps_the_default_budget_of_its_ranks(tmp_path, budget, steps):
    config = shutil.copytree(STORED, tmp_path / "seed-0") / "config.toml"
    # From these base steps, two ranks took the stored 180.
    config.write_text(config.read_text().replace("base_steps = 100000", "base_steps = 120"))
    target, settings = ON_TWO_RANKS[STORED.name]
    settings = {key: value for key, value in (TINY | settings).items() if key != "train.steps"}
    settings |= {"train.base_steps": 120, **budget}
    sweep = Sweep(target, tmp_path, [0], overrides=settings, workers=2, accept_changed_code=None)
    with pytest.warns(UserWarning, match="goes on with"):
        (planned,), _ = plan(sweep)
    assert planned.config.train.steps == steps


LEARNING = """
import goalrl, helpers
from goalrl.parallel.communicator import connect
shared_out = {"train.steps": 800}
each_for_itself = {"learner.batch_size": 256, "train.updates_per_step": 0.125}
for settings in (shared_out, shared_out | each_for_itself):
    policy = helpers.trained(helpers.small_config("toys:Point-v0", settings), connect()).policy
    if connect().rank == 0:
        print(goalrl.evaluate(policy, episodes=100).success_rate)
"""


@pytest.mark.slow
def test_four_ranks_learn_what_they_would_not_with_a_quarter_of_the_updates():
    done = run(sys.executable, "-c", LEARNING, ranks=4)
    assert done.returncode == 0, done.stderr
    success, control = map(float, done.stdout.split())
    assert success > 0.9
    assert control < 0.6
