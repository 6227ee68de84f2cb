"""The presets, and the sources that `--explain` prints."""

import re
import tomllib

import pytest
from typer.testing import CliRunner

import goalrl
from demos import performed, point_expert, saved
from goalrl.cli.main import app
from goalrl.config.defaults import with_measured_defaults
from goalrl.config.explanation import explain_config
from goalrl.config.presets import DISCOVERY_PRESETS, PRESETS, SCHEDULE_PRESETS, Measurements
from helpers import ROOT, small_config

POINT = "toys:Point-v0"


def sources(config, *keys):
    return [config.value_sources[key].description for key in keys]


def test_no_two_presets_have_the_same_name():
    names = [preset.name for preset in (*PRESETS, *DISCOVERY_PRESETS, *SCHEDULE_PRESETS)]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("command", ["train", "expert"])
def test_explain_prints_the_same_toml_with_each_source(command, tmp_path):
    (path := tmp_path / "run.toml").write_text(f'[env]\nid = "{POINT}"\n[train]\nthreads = 1\n')
    arguments = [command, str(path), "--seed", "0", "--set", "train.seed=1", "--dry-run"]
    arguments += ["--set", "learner.name=ddpg", "--set", "learner.hidden_sizes=[8]"]
    plain, explained = (
        CliRunner().invoke(app, arguments + more, catch_exceptions=False).stdout
        for more in ([], ["--explain"])
    )
    assert tomllib.loads(explained) == tomllib.loads(plain)
    assert {
        "seed = 0 # --seed",
        "hidden_sizes = [ # --set",
        "threads = 1 # the file",
        'schedule = "cosine" # preset "continuous goals"',
        "cycle_length = 10 # the key's default",
        "# noise = 0.2 # left to discovery; until then, the learner",
        "# batch_size = 256 # left to discovery; until then, the key's default",
        '# interval = 5000 # while eval.interval is not set, preset "evaluation schedule"',
    } <= set(re.sub(" +", " ", explained).splitlines())


def test_explain_is_refused_without_a_dry_run():
    with pytest.raises(goalrl.InputError, match=r"--explain .* --dry-run"):
        CliRunner().invoke(app, ["train", POINT, "--explain"], catch_exceptions=False)


def test_explain_keeps_arrays_of_tables_and_names_that_need_quotes():
    # This wrapper is too long for one line, so it is written under a header.
    wrapper = {
        "name": "gymnasium.wrappers:ClipReward",
        "kwargs": {"min_reward": -1 / 3, "max_reward": 1 / 3},
    }
    tasks = {"saisir é.1 # [x]": {}}
    config = goalrl.load_config(POINT, {"env.wrappers": [wrapper], "tasks": tasks})
    assert "[[env.wrappers]]" in (text := explain_config(config, {}))
    assert tomllib.loads(text) == config.to_table()


def test_a_recipe_is_the_source_unless_it_is_overridden_or_overruled():
    def source(key, overrides):
        return goalrl.load_config("bit-flip", overrides).value_sources[key].description

    assert source("train.environments", {}) == "the recipe"
    assert source("train.environments", {"train.environments": 8}) == "--set"
    assert source("train.environments", {"env.one_instance": True}).startswith("required")


@pytest.mark.filterwarnings("ignore:the run made no update")
def test_a_dataset_and_an_init_run_are_sources(tmp_path):
    demos = saved(tmp_path, performed(POINT, point_expert, 3))
    folder = goalrl.train(small_config(POINT, {"train.steps": 4}), tmp_path / "run").folder
    tuned = goalrl.load_config(POINT, {"init.run": str(folder)})
    assert sources(tuned, "learner.hidden_sizes") == ["the --init run"]
    offline = goalrl.load_config(None, demos | {"train.offline": True})
    assert sources(offline, "env.action_low") == ["the dataset"]


@pytest.mark.slow
def test_what_is_measured_in_a_scene_says_so():
    config = goalrl.load_config(ROOT / "examples" / "gantry.xml", {"scene.move": "puck"})
    found = sources(config, "scene.file", "scene.move", "scene.goal_low")
    assert found == ["the target", "--set", "measured in the scene"]
    assert tomllib.loads(explain_config(config, {})) == config.to_table()


def test_values_keep_their_sources_through_discovery():
    config = goalrl.load_config(POINT, {"learner.batch_size": 64, "replay.relabel.future": 0.8})
    measured = Measurements(50, 4, has_object=True, coasts=True)
    config = with_measured_defaults(config, measured, {"relay": {"discovery_steps": 400}})
    keys = "learner.batch_size", "learner.schedule", "exploration.noise", "relay.discovery_steps"
    assert sources(config, *keys, "replay.relabel.final") == [
        "--set",
        'preset "continuous goals"',
        'preset "coasting object"',
        "discovery",
        "a default share, lowered to fit beside the stated ones",
    ]
