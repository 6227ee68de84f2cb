"""The user's own code in a run, and a stranger's."""

import sys

import gymnasium
import pytest

import goalrl
import plugins
from goalrl.learners.registry import LEARNERS, TEAM_LEARNERS
from helpers import SMALL, collect, make_trainer, same_weights, small_config, success_after_training
from resuming import stored_state
from toys import Point

OWN_PARTS = {
    "environment": ("stranger:Point-v0", {}),
    "wrapper": ("Pendulum-v1", {"env.wrappers": [{"name": "stranger:Same"}]}),
    "learner": ("Pendulum-v1", {"learner.name": "stranger:Renamed"}),
    "network": ("Pendulum-v1", {"learner.network": "stranger:network"}),
    "curriculum": ("playroom", {"curriculum.name": "stranger:Even"}),
}
STRANGER = """
import gymnasium, goalrl, toys
from plugins import Renamed, network
class Same(gymnasium.Wrapper): pass
class Even(goalrl.Curriculum):
    def weights(self): return [1] * len(self.tasks)
"""


@pytest.fixture
def strangers_run(goalrl_command, tmp_path, part):
    """Its module lies in the working folder, and has not been imported."""
    (tmp_path / "stranger.py").write_text(STRANGER)
    sys.path.append(str(tmp_path))
    target, settings = OWN_PARTS[part]
    short = {"train.steps": 160, "env.max_episode_steps": 5, "train.environments": 4}
    goalrl.train(small_config(target, settings, short), tmp_path / "run")
    del sys.modules["stranger"]
    yield tmp_path / "run"
    sys.modules.pop("stranger", None)


@pytest.mark.parametrize("part", OWN_PARTS)
def test_a_stored_run_imports_nothing_unless_trusted(goalrl_command, strangers_run, part):
    # Only training needs the curriculum.
    for command in ["resume"] if part == "curriculum" else ["resume", "eval"]:
        code, _, errors = goalrl_command(command, strangers_run)
        assert (code, "import 'stranger'" in errors, "--trust-code" in errors) == (2, True, True)
    if part == "curriculum":
        goalrl.evaluate(goalrl.load_policy(strangers_run), episodes=1)
    else:
        with pytest.raises(goalrl.InputError, match="trust_code=True"):
            goalrl.evaluate(goalrl.load_policy(strangers_run), episodes=1)
    assert "stranger" not in sys.modules
    assert goalrl_command("resume", strangers_run, "--steps=200", "--trust-code")[0] == 0
    assert goalrl_command("eval", strangers_run, "--episodes=1", "--trust-code")[0] == 0


@pytest.mark.parametrize("part", ["environment"])
@pytest.mark.parametrize("command", ["eval", "resume"])
def test_naming_the_environment_again_trusts_its_module(goalrl_command, strangers_run, command):
    assert goalrl_command(command, strangers_run, "--env=stranger:Point-v0")[0] == 0
    assert "stranger" in sys.modules


def test_a_run_from_a_factory_needs_it_again(goalrl_command, tmp_path):
    def make_point(reward):
        return Point(reward=reward)

    settings = SMALL | {"env.kwargs.reward": "dense", "env.max_episode_steps": 7}
    goalrl.train(goalrl.load_config(make_point, settings), "whole")
    goalrl.train(goalrl.load_config(make_point, settings | {"train.steps": 150}), "pieces")
    for command in ("eval", "resume"):
        code, _, errors = goalrl_command(command, "pieces", "--trust-code")
        assert (code, "came from the Python function or object make_point" in errors) == (2, True)
    goalrl.resume("pieces", steps=400, env=make_point)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")
    report = goalrl.evaluate(goalrl.load_policy("pieces"), make_point, episodes=3)
    assert -7 * 2 < report.mean_return < 0
    assert report.return_deviation > 0


def test_a_factory_must_make_a_new_plain_environment_each_time(tmp_path):
    with pytest.raises(goalrl.InputError, match="VectorEnv, not list"):
        goalrl.load_config(lambda: [gymnasium.make("Pendulum-v1")])
    only = Point()
    with pytest.raises(goalrl.InputError, match="not an object of type int"):
        goalrl.load_config(7)
    with pytest.raises(goalrl.InputError, match="the same environment each time"):
        goalrl.train(goalrl.load_config(lambda: only, SMALL), tmp_path)


def test_a_limit_that_a_factorys_environment_only_states_is_enforced():
    class Stating(Point):
        _max_episode_steps = 6

    assert len(collect(make_trainer(small_config(Stating)).components, 1)[0].episode) == 6


def test_a_wrapper_whose_statistics_would_be_lost_is_refused():
    wrappers = [{"name": "gymnasium.wrappers:NormalizeObservation"}]
    with pytest.raises(goalrl.InputError, match="leave out NormalizeObservation"):
        goalrl.load_config("Pendulum-v1", {"env.wrappers": wrappers})


def test_wrappers_apply_in_order_with_their_keywords():
    wrappers = [
        {"name": "plugins:Offset", "kwargs": {"amount": 100}},
        {"name": "goalrl:GoalWrapper", "kwargs": {"entries": [1], "tolerance": 1, "high": [9]}},
    ]
    config = small_config("toys:Counter-v0", {"env.wrappers": wrappers})
    episode = collect(make_trainer(config).components, 1)[0].episode
    assert episode.achieved[:2, 0].tolist() == [100, 101]


def test_a_network_of_the_users_learns():
    settings = {
        "learner.network": "plugins:network",
        "train.steps": 3200,
        "learner.learning_rate": 0.01,
        "learner.hidden_sizes": [64],
    }
    assert success_after_training(small_config("toys:Point-v0", settings)) >= 0.9


# DAgger is a part of `distill`, with networks that only its family can make.
@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {*TEAM_LEARNERS, "dagger"}))
def test_every_learner_for_one_agent_is_there_to_derive_from(name):
    assert getattr(goalrl, LEARNERS[name].__name__) is LEARNERS[name]


def test_a_derived_learner_has_its_bases_needs_under_any_name(monkeypatch):
    class Mine(goalrl.Tabular):
        pass

    monkeypatch.setattr(plugins, "Mine", Mine, raising=False)
    settings = {"learner.name": "plugins:Mine", "train.device": "cuda"}
    with pytest.raises(goalrl.InputError, match=r"plugins:Mine, train\.device must be cpu"):
        goalrl.load_config("toys:Sliders-v0", settings)


def test_a_network_with_tied_weights_is_saved(tmp_path):
    config = small_config("toys:Point-v0", {"learner.network": "plugins:tied"})
    policy = goalrl.train(config, tmp_path).policy
    assert same_weights(goalrl.load_policy(tmp_path, trust_code=True).weights, policy.weights)


def test_a_curriculum_of_the_users_chooses_tasks_and_is_resumed(tmp_path):
    settings = {"curriculum.name": "plugins:InTurn", "curriculum.uniform_share": 0}
    first = {"curriculum.kwargs.results": 10**6, "curriculum.self_evaluation_share": 0}
    components = make_trainer(small_config("toys:Sliders-v0", settings, first)).components
    assert {finished.episode.task for finished in collect(components, 30)} == {0}

    goalrl.train(small_config("toys:Sliders-v0", settings), tmp_path / "whole")
    goalrl.train(small_config("toys:Sliders-v0", settings, {"train.steps": 200}), tmp_path / "two")
    goalrl.resume(tmp_path / "two", steps=400, trust_code=True)
    state = stored_state(tmp_path / "two")
    assert int(state["/shared/curriculum/own/count"]) > 0
    assert state == stored_state(tmp_path / "whole")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner.name": "plugins:Incomplete"}, "lacks the methods build, make_actor, update"),
        ({"learner.name": "plugins:InTurn"}, "must be a subclass of goalrl.Learner"),
        ({"learner.name": "plugins:Renamd"}, "Did you mean 'Renamed'"),
        ({"learner.name": "plugins.py:Renamed"}, "Write plugins:Renamed"),
        ({"learner.network": "plugins:with_dropout"}, "Leave out dropout"),
        ({"learner.network": "plugins:spectral"}, "spectral normalization"),
        ({"learner.network": "plugins:LooseScale"}, "register_buffer"),
        ({"learner.network": "plugins:too_wide"}, "gives the shape"),
        ({"learner.network": "network"}, "write module:Name"),
        ({"curriculum.name": "uniform"}, "curriculum.uniform_share = 1"),
        ({"curriculum.name": "plugins:InTurn", "curriculum.kwargs.turns": 2}, "turns"),
        ({"env.wrappers": [{"name": "plugins:Offset"}]}, "plugins:Offset refuses"),
        ({"env.wrappers": [{"name": "gymnasium.wrappers:TimeLimit"}]}, "env.max_episode_steps"),
    ],
)
def test_faulty_parts_are_refused_when_the_config_loads(settings, message):
    with pytest.raises(goalrl.InputError, match=message):
        small_config("toys:Point-v0", settings)


def test_a_curriculum_with_negative_weights_stops_the_run():
    config = small_config("toys:Sliders-v0", {"curriculum.name": "plugins:Negative"})
    with pytest.raises(goalrl.TrainingError, match="plugins:Negative gave the weights"):
        make_trainer(config)
