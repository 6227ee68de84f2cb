"""No forbidden action reaches an environment, whoever chooses it. The toys assert that."""

import itertools
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import goalrl
from goalrl.learners.registry import LEARNERS, only_clones
from goalrl.spaces.nested import leaf_at, leaves, nested
from helpers import TESTS, on_policy_config, small_config, trained
from mask_toys import ACTIONS, Blind, Market, Shop, obeys
from resuming import convert, read_state, stored_state

SHOP, MARKET = "mask_toys:Shop-v0", "pettingzoo:mask_toys"
BRIEF = {"train.steps": 160, "eval.episodes": 2, "learner.hidden_sizes": [8]}
OFF_POLICY = {"learner.batch_size": 8, "train.updates_per_step": 0.1}
# DAgger runs only in scenes, which have no masks.
EXPLORING = [name for name in LEARNERS if not (only_clones(LEARNERS[name]) or name == "dagger")]
PERTURBATIONS = [
    {},
    {"do_nothing": True},
    {"action_noise": 1.0},
    {"action_delay": 1},
    {"observation_noise": 5.0},
]
pytestmark = pytest.mark.filterwarnings("ignore:.*does nothing in a table")
TAXI = TESTS / "fixtures" / "runs-7" / "dqn-forbidden-actions"


def config_for(name, *overrides, **options):
    """Return a brief run of a learner on a toy with actions that it takes."""
    learner = LEARNERS.get(name, Blind)
    if not (learner.discrete or learner.needs.any_actions):
        options.setdefault("actions", "mixed")
    settings = {"learner.name": name, "env.kwargs": options}
    if learner.family == "on-policy":
        return on_policy_config(name, SHOP, BRIEF, settings, *overrides)
    return small_config(
        MARKET if learner.family == "team" else SHOP, BRIEF, OFF_POLICY, settings, *overrides
    )


def stored_steps(replay):
    steps = np.concatenate(replay.store.spans())
    return replay.store.read("action", steps), replay.store.read_masks(steps)


def assert_chose_allowed_actions(trainer):
    """So the learner heeded the masks itself, and no choice had to be replaced."""
    actions, masks = stored_steps(trainer.components.stores.replay)
    assert trainer.updates > 0
    assert not masks.all()
    if (scale := trainer.policy.env_spec.actions).discrete:
        assert all(map(scale.is_allowed, actions, masks))


def recorded(goalrl_command, *flags, episodes=20):
    words = "demos", "record", SHOP, f"--episodes={episodes}", "--out=./demos", "--trust-code"
    code, _, errors = goalrl_command(*words, *flags)
    assert code == 0, errors
    return {"demos.dataset": "./demos", "demos.cloning_updates": 5}


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("name", EXPLORING)
def test_no_learner_sends_a_forbidden_action(name, where):
    trainer = trained(config_for(name, where=where))
    assert_chose_allowed_actions(trainer)
    assert trainer.policy.masks.required.all() == (where == "info")
    for perturbation in PERTURBATIONS:
        assert goalrl.evaluate(trainer.policy, episodes=3, **perturbation).mean_return > 0


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("name", [name for name in LEARNERS if only_clones(LEARNERS[name])])
def test_no_learner_that_only_clones_sends_one(name, where, tmp_path, goalrl_command):
    expert = goalrl.train(config_for("sac", where=where), tmp_path / "expert").folder
    demos = recorded(goalrl_command, "--expert", expert, "--noise=0.5")
    settings = {"env.kwargs": {"where": where, "actions": "mixed"}, "learner.name": name}
    config = goalrl.load_config(SHOP, settings | demos | {"eval.episodes": 10, "train.updates": 5})
    assert goalrl.train(config, tmp_path / "clone").report.mean_return > 0


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("dqn", {"learner": {"noisy": True, "dueling": True, "atoms": 5}}, {}),
        ("dqn", {"learner.softmax_temperature": 9.0, "exploration.noop_starts": 3}, {}),
        ("dqn", {"learner.memory": "lstm", "replay.n_step": 2}, {"where": "later"}),
        ("dqn", {"replay.history": 2}, {"where": "observation", "actions": "nested"}),
        ("dqn", {"exploration.noop_starts": 3}, {"actions": "grid"}),
        ("dqn", {"tutor": {"kind": "uniform", "interval": 20}}, {}),
        ("discrete-sac", {"tutor.kind": "uniform"}, {"where": "later"}),
        ("discrete-sac", {}, {"actions": "multi-binary"}),
        ("tabular", {}, {"where": "observation", "actions": "multi-discrete"}),
        ("ppo", {"learner.memory": "lstm"}, {"where": "later", "actions": "nested"}),
        ("ppo", {}, {"actions": "mixed"}),
        ("acer", {"exploration.random_actions": 0.3}, {"where": "later"}),
        ("muzero", {"learner.selection": "puct"}, {"where": "later"}),
        ("maddpg", {}, {"actions": ["mixed", "nested", "discrete"], "leaves": True}),
        ("pr2", {"learner.level": 3}, {"where": "observation", "leaves": True}),
        ("rommeo", {}, {"where": "later", "actions": ["mixed", "multi-binary"]}),
        pytest.param(
            "dqn", {"env.subprocesses": True, "train.environments": 2}, {}, marks=pytest.mark.slow
        ),
        ("dqn", {"env": {"one_instance": True, "control_period": 0.001}}, {}),
    ],
)
def test_nor_does_any_option_or_layout(name, settings, options):
    trainer = trained(config_for(name, settings, **options))
    trainer.close()
    assert_chose_allowed_actions(trainer)


def test_nor_do_discovery_guides_and_stepping_stones(tmp_path):
    settings = {
        "parts": {"head": {"goal": [0]}, "tail": {"goal": [1]}},
        "relay.discovery_steps": 40,
    }
    tasks = {"lead": {"parts": ["head"]}, "follow": {"parts": ["tail"], "guide": "near"}}
    tasks |= {"near": {"parts": ["head"], "toward": ["tail"]}}
    config = small_config("mask_toys:Walk-v0", BRIEF, OFF_POLICY, settings, {"tasks": tasks})
    goalrl.train(config, tmp_path)
    columns = read_state(tmp_path)["ranks"][0]["stores"]["replay"]["store"]["columns"]
    steps = np.flatnonzero(columns["steps_left"])
    assert columns["allowed"][steps, columns["action"][steps]].all()
    assert not columns["allowed"][steps].all()


def test_a_users_actor_gets_the_mask_if_it_asks_and_else_the_first_allowed_action_is_sent():
    blind, sighted = (
        trained(config_for(f"mask_toys:{name}")).policy for name in ("Blind", "Sighted")
    )
    for mask, expected in ([0, 1, 1, 0], (2, 3)), ([1, 0, 0, 1], (4, 4)):
        info = {"action_mask": mask}
        assert (blind([0.0], info=info), sighted([0.0], info=info)) == expected


@pytest.mark.parametrize("name", ["dqn", "ppo", "maddpg", "mask_toys:Blind"])
def test_a_run_resumes_exactly_within_its_episodes(name, tmp_path):
    fixed = {"learner.schedule_updates": 50} if name == "ppo" else {}
    for folder, steps in ("whole", 160), ("pieces", 124):
        config = config_for(name, fixed, {"train.steps": steps}, where="later")
        goalrl.train(config, tmp_path / folder)
    goalrl.resume(tmp_path / "pieces", steps=160, trust_code=True)
    assert stored_state(tmp_path / "pieces") == stored_state(tmp_path / "whole")


def test_a_loaded_policy_refuses_to_act_without_the_mask_that_it_learned_with(tmp_path):
    for where in ("info", "later"):
        goalrl.train(config_for("dqn", where=where), tmp_path / where)
    always, sometimes = (goalrl.load_policy(tmp_path / where) for where in ("info", "later"))
    for policy, info in (always, None), (always, {}), (sometimes, None):
        with pytest.raises(goalrl.InputError, match=r"info\['action_mask'\].*info=info"):
            policy([0.0], info=info)
    assert sometimes([0.0], info={}) in ACTIONS["discrete"]
    for policy, action in itertools.product((always, sometimes), range(4)):
        assert policy([0.0], info={"action_mask": np.arange(4) == action}) == action + 1


def test_a_teams_policy_takes_each_agents_info():
    policy, seen = trained(config_for("maddpg")).policy, {"agent_0": [0.0], "agent_1": [0.0]}
    infos = {"agent_0": {"action_mask": [0, 0, 1, 0]}, "agent_1": {"action_mask": [1, 0, 0, 0]}}
    assert policy(seen, info=infos) == {"agent_0": 3, "agent_1": 1}
    assert policy({"agent_1": [0.0]}, info=infos) == {"agent_1": 1}
    assert policy(seen, info=infos | {"agent_0": {"action_mask": [0] * 4}}) == {"agent_1": 1}
    for lacking in None, {"agent_0": infos["agent_0"]}, {"agent_0": {}, "agent_1": {}}:
        with pytest.raises(goalrl.InputError, match=r"agent agent_.'s info\['action_mask'\]"):
            policy(seen, info=lacking)


def test_a_recording_has_the_actions_that_were_sent_and_their_masks(goalrl_command):
    demos = recorded(goalrl_command, "--expert=scripted", "--noise=0.5")
    trainer = trained(config_for("dqn", demos))
    actions, masks = stored_steps(trainer.components.stores.demonstrations)
    assert (masks.sum(axis=1) == 2).all()
    assert masks[np.arange(60), actions].all()


def exported_action(session, space, inputs):
    names = [given.name for given in session.get_inputs()]
    outputs = iter(session.run(None, {name: inputs[name][None] for name in names}))
    return nested(space, (output[0] for output in outputs))


def as_inputs(policy, observation, info):
    """Return every input that the file of a policy for a `Shop` may ask for."""
    reader = policy.env_spec.agent_masks[0]
    if not isinstance(observation, dict):
        flat = reader.read(observation, info)[reader.is_choice]
        return {"observation": observation, "action_mask": flat}
    paths = leaves(policy.env_spec.observation_space)
    return {"/".join(map(str, path)): np.float32(leaf_at(path, observation)) for path, _ in paths}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "where", "actions"),
    [
        ("dqn", "observation", "nested"),
        ("ppo", "info", "multi-discrete"),
        ("muzero", "observation", "discrete"),
        ("sac", "observation", "mixed"),
        ("mask_toys:Blind", "info", "discrete"),
    ],
)
def test_an_exported_policy_heeds_the_mask(name, where, actions, tmp_path):
    policy = trained(config_for(name, where=where, actions=actions)).policy
    assert goalrl.export(policy, tmp_path / "policy.onnx") < 1e-4
    session, shop = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), Shop(where, actions)
    for seed in range(30):
        inputs = as_inputs(policy, *shop.reset(seed=seed))
        action = exported_action(session, shop.action_space, inputs)
        assert obeys(shop.action_space, shop.mask, action)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "where"), [("maddpg", "info"), ("rommeo", "observation")])
def test_each_agents_file_heeds_its_own_mask(name, where, tmp_path):
    goalrl.export(trained(config_for(name, where=where)).policy, tmp_path / "team.onnx")
    kind, seen = (bool, "observation") if where == "info" else (np.float32, "place")
    masks = np.vstack([np.eye(4), np.zeros(4)]).astype(kind)
    for number in range(2):
        session = onnxruntime.InferenceSession(tmp_path / f"team.{number}.agent_{number}.onnx")
        (actions,) = session.run(None, {seen: np.zeros((5, 1), np.float32), "action_mask": masks})
        assert actions.tolist() == [1, 2, 3, 4, 0]


@pytest.mark.parametrize("where", ["info", "observation", "later"])
def test_check_env_accepts_a_mask_for_each_agent(where):
    findings = goalrl.check_env(lambda: Market(where, list(ACTIONS), leaves=True), steps=30)
    assert findings["action mask"].level == "ok"


def test_a_wrapper_that_hides_the_mask_is_refused(tmp_path):
    class Lenient(Shop):
        def step(self, action):
            self.mask = None
            return super().step(action)

    config = small_config(lambda: gymnasium.wrappers.FlattenObservation(Lenient("observation")))
    with pytest.raises(goalrl.InputError, match="FlattenObservation hides the observation's"):
        goalrl.train(config, tmp_path)


@pytest.mark.parametrize(
    ("place", "name", "argument"),
    [
        ("info", "StickyAction", 1e-9),
        ("observation", "FrameStackObservation", 2),
        ("observation", "DelayObservation", 1),
    ],
)
def test_a_wrapper_that_parts_actions_from_their_mask_is_refused(tmp_path, place, name, argument):
    def make():
        return getattr(gymnasium.wrappers, name)(Shop(place), argument)

    with pytest.raises(goalrl.InputError, match=name):
        goalrl.train(small_config(make), tmp_path)


def test_the_goal_wrapper_passes_an_observed_mask_on(tmp_path):
    def make():
        return goalrl.GoalWrapper(Shop("observation"), [0], tolerance=0.1, low=[0], high=[1])

    # The shop raises on a forbidden action.
    policy = goalrl.train(small_config(make, BRIEF, {"relay.enabled": False}), tmp_path).policy
    with pytest.raises(goalrl.InputError, match="action_mask"):
        policy(make().reset(seed=0)[0])


def test_a_mask_of_zeros_and_ones_that_fixes_every_button_is_refused(tmp_path):
    class Buttons(Shop):
        def show(self):
            self.mask = np.int8([1, 0, 1])
            return np.float32([0]), {"action_mask": self.mask}

    with pytest.raises(goalrl.InputError, match="give a 2 where it may be either"):
        goalrl.train(small_config(lambda: Buttons(actions="multi-binary")), tmp_path)


def test_a_mask_beside_continuous_actions_is_said_to_forbid_nothing():
    class Dial(gymnasium.Env):
        observation_space = action_space = spaces.Box(0, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return np.float32([0]), {"action_mask": [1]}

        def step(self, action):
            return action, 0.0, False, False, {"action_mask": [1]}

    assert "these are continuous" in goalrl.check_env(Dial, steps=10)["action mask"].message


@pytest.fixture
def strict_taxi(monkeypatch):
    """Make Taxi fail an assertion if it is sent a forbidden action."""
    kind = type(gymnasium.make("Taxi-v4").unwrapped)
    step = kind.step

    def strict(self, action):
        assert self.action_mask(self.s)[action]
        return step(self, action)

    monkeypatch.setattr(kind, "step", strict)


@pytest.mark.usefixtures("strict_taxi")
@pytest.mark.filterwarnings("ignore")
def test_a_run_that_ignored_its_masks_heeds_them_from_now_on(tmp_path):
    policy = goalrl.load_policy(TAXI)
    observation, info = gymnasium.make("Taxi-v4").reset(seed=0)
    assert not info["action_mask"][policy(observation)]
    assert info["action_mask"][policy(observation, info=info)]
    assert goalrl.evaluate(policy, episodes=5).mean_return == -7

    # Of its two unfinished episodes, one took a forbidden action. It ends, and its steps are kept.
    convert(folder := shutil.copytree(TAXI, tmp_path / "run"))
    (old,), (new,) = (read_state(run)["ranks"] for run in (TAXI, folder))
    begun, going_on = (
        [episode["actions"].tolist() for episode in rank["source"]["unfinished"]]
        for rank in (old, new)
    )
    assert going_on == [[], begun[1]]
    replay = new["stores"]["replay"]["store"]
    rows = slice(old["stores"]["replay"]["store"]["end"] - replay["end"], None)
    added = replay["columns"]["action"][rows][replay["columns"]["steps_left"][rows] > 0]
    assert added.tolist() == begun[0]

    resumed = goalrl.resume(folder, steps=160).policy
    with pytest.raises(goalrl.InputError, match="info=info"):
        resumed(observation)
