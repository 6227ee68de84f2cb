import pytest

import goalrl
from goalrl.config.recipes import recipe_files
from goalrl.environments.make_env import make_gymnasium

TEXT = '# Étude\n[env]\nid = "toys:Point-v0"\n\n[tasks."saisir-é"]\n\n[train]\nsteps = 1e3\n'


@pytest.mark.parametrize("target", [*recipe_files(), "CartPole-v1"])
def test_a_resolved_config_loads_as_it_is_and_its_environment_steps(tmp_path, target):
    config = goalrl.load_config(target).with_train(steps=2000)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert goalrl.load_config(tmp_path / "config.toml") == config
    environment = make_gymnasium(config.env, training=False)
    environment.reset(seed=0)
    observation, *_ = environment.step(environment.action_space.sample())
    assert observation in environment.observation_space


@pytest.mark.parametrize(
    ("target", "learner", "discount"),
    [
        ("FetchReach-v4", "ddpg", 0.94),
        ("goalrl/BitFlip-v0", "dqn", 0.9),
        ("Pendulum-v1", "sac", 0.99),
    ],
)
def test_a_bare_id_gets_defaults_from_its_spaces_and_horizon(target, learner, discount):
    config = goalrl.load_config(target)
    assert (config.learner.name, config.learner.discount) == (learner, discount)


def test_switching_learners_keeps_shared_keys_and_takes_the_new_defaults():
    ddpg, sac = (
        goalrl.load_config("fetch-reach", {"learner.name": name}) for name in ("ddpg", "sac")
    )
    assert sac.learner.hidden_sizes == ddpg.learner.hidden_sizes == (64, 64)
    assert (ddpg.exploration.noise, sac.exploration.noise) == (0.2, 0)


def test_the_default_budget_yields_to_a_given_one():
    assert goalrl.load_config("toys:Point-v0", {"train.base_steps": 1000}).budget == 1000
    assert goalrl.load_config("toys:Point-v0", {"train.steps": 70}).budget == 70


@pytest.mark.parametrize("content", [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT])
def test_files_as_editors_save_them_read_the_same(tmp_path, content):
    (tmp_path / "run.toml").write_bytes(content.encode())
    config = goalrl.load_config(tmp_path / "run.toml")
    assert (list(config.tasks), config.train.steps) == (["saisir-é"], 1000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        (TEXT.replace('"toys:Point-v0"', "\u201ctoys:Point-v0\u201d").encode(), "curly quotes"),
        (TEXT.replace("= ", "=\u00a0").encode(), "non-breaking spaces"),
        (b"[env\n", "not valid TOML.*line 1"),
        (b"", "env.id is missing"),
        (b"[tasks.push]\n[tasks.push]\n", "'push'.* twice"),
        (b'env = "FetchReach-v4"', r"env must be a table"),
    ],
)
def test_faulty_files_name_their_cause(tmp_path, content, cause):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config(tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"leaner.name": "sac"}, "unknown key 'leaner'. Did you mean 'learner'"),
        ({"learner.name": "DDPG"}, "unknown learner 'DDPG'. Did you mean 'ddpg'"),
        ({"learner": "sac"}, "Write learner.name = 'sac'"),
        ({"learner.name": "sac", "learner.action_l2": 1}, "learner: unknown key 'action_l2'"),
        ({"learner.discount": 1}, "learner.discount = 1: input should be less than 1"),
        ({"learner.learning_rate": float("nan")}, "finite"),
        ({"learner.hidden_sizes": 64}, "write a list"),
        ({"train.steps": True}, "steps is not a switch"),
        ({"replay.relabel.final": 0.5}, "add up to more than 1"),
        ({"replay.capacity": 15}, "cannot hold one episode"),
        ({"eval.tasks": ["mian"]}, "Did you mean 'main'"),
        ({"env.kwargs.color": 1}, "refuses env.kwargs.*color"),
        ({"env.kwargs.reward": None}, "use plain values"),
        ({"train.device": "gpu"}, "unknown device 'gpu'"),
        ({"train.device": "cuda:99"}, "is not there"),
    ],
    ids=str,
)
def test_faulty_values_name_their_cause(overrides, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config("toys:Point-v0", overrides)


@pytest.mark.parametrize("word", ["none", "None", None])
def test_none_clears_a_recipes_limit_also_in_the_saved_config(word, tmp_path):
    config = goalrl.load_config("fetch-push", {"exploration.max_episode_steps": word})
    (path := tmp_path / "config.toml").write_text(config.to_toml())
    assert goalrl.load_config(path).exploration.max_episode_steps is None


@pytest.mark.parametrize(
    ("key", "cause"), [("train.environments", "valid integer"), ("init.run", "none")]
)
def test_none_is_no_value_for_other_numbers_and_stays_text_in_a_path(key, cause):
    with pytest.raises(goalrl.InputError, match=cause):
        goalrl.load_config("toys:Point-v0", {key: "none"})
