"""A key that the user sets changes that key alone, before discovery and after it."""

import tomllib

import numpy as np
import pytest
import tomli_w

import goalrl
from demos import performed, point_expert, saved
from goalrl.config.defaults import with_measured_defaults
from goalrl.config.explanation import explain_config
from goalrl.config.presets import Measurements
from goalrl.config.tables import nested
from goalrl.config.validation import validate
from goalrl.storage.toml_tables import dotted
from helpers import ROOT, small_config

POINT, TEAM = "toys:Point-v0", "pettingzoo:team_toys"
PUSHED = Measurements(0, 4, has_object=True, mirrorable=True)
STRUCK = Measurements(0, 4, dense=True, has_object=True, coasts=True)
MOTLEY = {"env.kwargs.kind": "Motley"}
OFFLINE = {"train.offline": True, "demos.dataset": "many"}
# Each has a target, the settings that make its kind of run, and what discovery measures.
KINDS = {
    "an object to push": (POINT, {}, PUSHED),
    "an object that coasts": (POINT, {}, STRUCK),
    "td3": (POINT, {"learner.name": "td3"}, PUSHED),
    "discrete tasks": ("toys:Sliders-v0", {}, None),
    "no goals": ("Pendulum-v1", {}, None),
    "an expert": (POINT, {}, PUSHED),
    "ppo": (POINT, {"learner.name": "ppo"}, None),
    "muzero": ("toys:Sliders-v0", {"learner.name": "muzero"}, None),
    "memory": (POINT, {"learner.memory": "lstm"}, PUSHED._replace(mirrorable=False)),
    "a paced robot": (POINT, {"env.control_period": 0.01}, PUSHED),
    "a team": (TEAM, {"env.kwargs.kind": "Plotter"}, None),
    "a motley team": (TEAM, MOTLEY | {"agents.hand.name": "rommeo"}, None),
    "a team with unlike defaults": (
        TEAM,
        MOTLEY | {"learner.name": "pr2", "agents.hand.name": "rommeo"},
        None,
    ),
    "a few demonstrations": (POINT, {"demos.dataset": "few"}, PUSHED),
    "many demonstrations": (POINT, {"demos.dataset": "many"}, None),
    "offline": (POINT, OFFLINE, None),
    "cloning": (POINT, {"demos.dataset": "few", "learner.name": "bc"}, None),
    "no environment": (None, OFFLINE | {"demos.tolerance": 0.1}, None),
    "fine-tuning": (POINT, {"init.run": "online"}, None),
    "fine-tuning after offline": (POINT, {"init.run": "offline"}, None),
}
QUICK = ("an object to push", "an object that coasts", "a team")
every_kind = pytest.mark.parametrize(
    "kind", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in KINDS]
)
# These say what kind of run it is, and the defaults of other keys are documented to follow them.
PREMISES = ("env.", "train.offline", "train.until_", "demos.cloning_only", "demos.tolerance")

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The paths of the datasets and runs that KINDS names."""
    paths = {
        name: saved(tmp_path_factory.mktemp(name), performed(POINT, point_expert, count))[
            "demos.dataset"
        ]
        for name, count in (("few", 3), ("many", 50))
    }
    offline = {"train.offline": True, "demos.dataset": paths["many"], "train.updates": 2}
    for name, settings in (("online", {}), ("offline", offline)):
        config = small_config(POINT, settings, {"eval.episodes": 0})
        paths[name] = str(goalrl.train(config, tmp_path_factory.mktemp(name)).folder)
    return paths


def resolved(kind, inputs, changes, folder=None):
    """Return every value of the run. With a folder, the settings go through a file in it."""
    target, settings, measured = KINDS[kind]
    settings = {key: inputs.get(value, value) for key, value in settings.items()} | changes
    if folder is not None:
        table = nested(({"env.id": target} if target else {}) | settings)
        (target := folder / "config.toml").write_text(tomli_w.dumps(table))
        settings = {}
    config = goalrl.load_config(target, settings, expert=kind == "an expert")
    if measured is not None and config.discovers:
        found = {"relay": {"discovery_steps": 400}}
        measured = measured._replace(step_limit=config.env.max_episode_steps)
        config = with_measured_defaults(config, measured, found)
    return dict(dotted(config.to_table())) | {"schedule": config.evaluation_schedule}


def settable(values):
    """Leave out what is no setting, and the record that discovery has run."""
    recorded = {"schedule", *["relay.discovery_steps"] * bool(values.get("relay.discovery_steps"))}
    return {key: value for key, value in values.items() if key not in recorded}


def differences(first, second):
    return {key for key in {*first, *second} if first.get(key) != second.get(key)}


@every_kind
def test_writing_down_any_default_changes_nothing(kind, inputs, tmp_path):
    plain = resolved(kind, inputs, {})
    changed = {
        key: differences(plain, resolved(kind, inputs, {key: value}, tmp_path))
        for key, value in settable(plain).items()
    }
    assert len(changed) > 60
    assert {key: others for key, others in changed.items() if others} == {}


@every_kind
def test_writing_down_many_defaults_changes_nothing(kind, inputs):
    plain, random = resolved(kind, inputs, {}), np.random.default_rng(0)
    for share in np.linspace(0.1, 1, 10):
        chosen = {key: value for key, value in settable(plain).items() if random.random() < share}
        assert differences(plain, resolved(kind, inputs, chosen)) == set()


@every_kind
def test_another_number_changes_its_own_key_alone(kind, inputs):
    plain, changed = resolved(kind, inputs, {}), {}
    for key, value in settable(plain).items():
        if type(value) in (int, float) and not key.startswith(PREMISES):
            other = value + 1 if isinstance(value, int) else value * 0.9 or 0.05
            try:
                changed[key] = differences(plain, resolved(kind, inputs, {key: other}))
            except goalrl.InputError:
                continue
    assert len(changed) > 30
    for key, others in changed.items():
        # An agent follows its team's learner, and shares that no longer fit make room.
        following = {key.replace("learner.", "agents.hand.")}
        if ".relabel." in key:
            following = {name for name in others if ".relabel." in name and plain[name]}
        assert others - following - {key} == set(), key
        assert key in others


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ({"future": 0.6}, {"future": 0.6, "past_desired": 0.2}),
        ({"future": 0}, {"past_desired": 0.2}),
        ({"final": 0.2}, {"future": 0.6, "final": 0.2, "past_desired": 0.2}),
        ({"future": 0.9}, {"future": 0.9, "past_desired": 0.1}),
        ({"future": 1}, {"future": 1}),
    ],
)
def test_default_shares_give_way_only_where_they_would_exceed_one(shares, expected):
    relabel = goalrl.load_config(POINT, {"replay.relabel": shares}).replay.relabel
    assert {name: share for name, share in relabel if share} == expected


def test_evaluations_are_thinned_out_unless_the_user_gives_an_interval():
    plain, planned = (goalrl.load_config(POINT, given) for given in ({}, {"eval.interval": 5000}))
    assert (plain.evaluation_schedule, planned.evaluation_schedule) == ((5000, 0.15), (5000, None))
    assert planned.eval.episodes == plain.eval.episodes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("gantry.xml", {"scene.move": "puck"}),
        ("arm.xml", {"scene.move": "flange"}),
        ("gantry.xml", {"scene.objects.can": {"shape": "cylinder", "size": 0.02}}),
    ],
)
def test_writing_down_a_measured_value_of_a_scene_changes_nothing(model, settings):
    def measured(changes):
        return goalrl.load_config(ROOT / "examples" / model, settings | changes).scene

    plain = measured({})
    for key, value in dotted(plain.to_table(), "scene."):
        assert measured({key: value}) == plain, key


@every_kind
def test_an_explained_config_reads_as_the_plain_one_and_names_true_sources(kind, inputs):
    target, settings, _ = KINDS[kind]
    settings = {key: inputs.get(value, value) for key, value in settings.items()}
    config = goalrl.load_config(target, settings, expert=kind == "an expert")
    assert tomllib.loads(explain_config(config, {})) == config.to_table()
    assert {config.value_sources[key].description for key in settings} <= {"--set"}
    # Whatever has no source must be what the config classes give unasked.
    bare = {"env": {"id": config.env.id}, "learner": {"name": config.learner.name}}
    bare["agents"] = {agent: {"name": learner.name} for agent, learner in config.agents.items()}
    plain, values = (dict(dotted(each.model_dump())) for each in (validate(bare), config))
    assert differences(plain, values) - config.value_sources.keys() == set()
