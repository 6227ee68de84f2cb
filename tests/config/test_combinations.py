import json
import sys

import pytest

import goalrl
from combining import CASES
from helpers import TESTS, metric_rows, run

DISCRETE = {"env.kwargs.discrete": True}
TAMER = {"learner.name": "tamer", "feedback.tutor": "scripted"}


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    done = run(sys.executable, TESTS / "combining.py", folder, ranks=2)
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout)


@pytest.mark.xdist_group("together")
@pytest.mark.parametrize("case", sorted(CASES))
@pytest.mark.slow
def test_hindsight_n_step_priorities_demonstrations_resume_and_two_ranks(together, case):
    folder, outcomes = together
    (first, second), (whole, pieces), metrics = outcomes[case].values()
    assert first == second
    assert pieces == whole
    assert int(whole["/ranks/1/stores/replay/priorities/updates"]) > 50
    # iql's actor clones every row, so it has no term for the demonstrated ones.
    assert "train/critic_loss" in metrics
    assert ("train/imitation_loss" in metrics) == (case != "iql")
    # And on from there with one rank, whose ring must grow.
    goalrl.resume(folder / case / "pieces", steps=560, trust_code=True)
    assert metric_rows(folder / case / "pieces")[-1]["updates"] > metrics["updates"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learner.name": "td3", "learner.dueling": True}, "unknown key 'dueling'"),
        ({"learner.name": "sac", "learner.atoms": 51}, "unknown key 'atoms'"),
        ({"learner.name": "d4pg", "learner.huber_delta": 1}, "huber_delta does not go with atoms"),
        ({"learner.name": "d4pg", "learner.support": [0, -5]}, "support needs"),
        ({"learner.name": "d4pg", "learner.critic": "metric-residual"}, "atoms must be 1"),
        ({"learner.name": "sac", "learner.critic": "metric-residual"}, "entropy_in_target"),
        ({"learner.name": "d4pg", "learner.atoms": 1}, "learner.atoms = 1"),
        ({"learner.name": "td3", "learner.critics": 1}, "learner.critics = 1"),
        ({"learner.name": "td3", "learner.target_critics": 7}, "more than critics"),
        ({"learner.critic": "decomposed"}, "critic_groups"),
        ({"learner.critic": "decomposed", "learner.critic_groups": [[2]]}, "index 2.*2 entries"),
        ({"learner.layer_norm": True, "learner.network": "plugins:network"}, "layer_norm"),
        ({"learner.tuned": False, "learner.precision": "bfloat16"}, "needs the tuned path"),
        ({"exploration.noop_starts": 3}, "noop_starts needs discrete actions"),
        ({"learner.name": "plugins:Quiet", "replay.prioritized": True}, "replay.prioritized"),
        ({"feedback.tutor": "keyboard"}, "ddpg takes no feedback"),
        (DISCRETE | {"learner.name": "mpo"}, "'mpo' does not fit the discrete actions"),
        (DISCRETE | {"exploration.noop_starts": 3, "exploration.noop_action": 9}, "from 0 to 8"),
        (DISCRETE | {"learner.atoms": 5, "learner.advantage_learning": 0.5}, "advantage_learning"),
        (DISCRETE | {"learner.noisy": True, "learner.network": "plugins:network"}, "noisy"),
        (DISCRETE | {"learner.name": "discrete-sac", "learner.temperature": 0}, "learn_temp"),
        (DISCRETE | {"learner.name": "tabular", "learner.layer_norm": True}, "layer_norm is for"),
        (DISCRETE | {"learner.name": "tabular", "self_imitation.share": 0.1}, "cannot imitate"),
        (DISCRETE | TAMER, "Point-v0 publishes no `commentator`"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused_by_name(settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config("toys:Point-v0", settings)


@pytest.mark.parametrize(
    ("target", "settings", "cause"),
    [
        ("playroom-feedback", {"replay.n_step": 3}, "replay.n_step must be 1"),
        ("playroom-feedback", {"replay.relabel.future": 0.5}, "replay.relabel.future must be 0"),
        ("playroom-feedback", {"replay.history": 2}, "replay.history must be 1"),
        ("playroom-feedback", {"train.environments": 2}, "train.environments must be 1"),
        ("pixel-grid", {"parts.corner.goal": [0]}, "the goal is an image"),
        ("Pendulum-v1", {"learner.name": "td3", "learner.critic": "metric-residual"}, "a goal"),
    ],
    ids=str,
)
def test_so_is_what_does_not_fit_the_environment(target, settings, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config(target, settings)


def test_switching_a_complete_config_gives_the_new_learner_its_own_defaults(tmp_path):
    path = tmp_path / "complete.toml"
    path.write_text(goalrl.load_config("toys:Point-v0", {"learner.actor_interval": 3}).to_toml())
    td3, d4pg = (goalrl.load_config(path, {"learner.name": one}).learner for one in ("td3", "d4pg"))
    assert (td3.critics, td3.target_noise, td3.actor_interval, d4pg.atoms) == (2, 0.2, 3, 51)


@pytest.mark.parametrize(
    "key", ["replay.priority_exponent", "learner.schedule_end", "relay.replay_share"]
)
def test_a_key_of_an_option_that_is_off_warns(key):
    with pytest.warns(UserWarning, match=f"{key} does nothing"):
        goalrl.load_config(
            "toys:Point-v0", {key: 0.5, "tasks.main": {}, "learner.schedule": "constant"}
        )
