"""A scene picks, places and stacks with any gripper, and says why it cannot."""

from collections import Counter

import mujoco
import numpy as np
import pytest

import gripper_models
from goalrl_envs.scene.prove.proof import prove, proven_settings
from goalrl_envs.scene.settings import SceneError, SceneSettings
from scene_models import ARM, EXACT, GANTRY, JAW_ARM, changed, make, play

BOX = '<geom name="box" type="box" size="0.06 0.06 0.04" pos="{} 0.04"/>'
LOOSE = '<body name="{}" pos="{}"><freejoint/><geom type="{}" size="{}" mass="0.03"/></body>'


def beside_the_arm(folder, text):
    return changed(ARM, folder, "</worldbody>", f"{text}</worldbody>")


def outcomes(environment, act=None, episodes=4, **options):
    """The number of episodes by their failure, which is None for a success."""
    act, counts = act or environment.unwrapped.scripted_expert().act, Counter()
    for seed in range(episodes):
        info = play(environment, act, seed, watch=True, **options)[1]
        counts["crash" if info["broken_limits"] else info["motion"]["failure"]] += 1
    return counts


def entry(scene, observation, name):
    return observation["observation"][scene.observation_names[name]]


@pytest.mark.parametrize("task", ["pick", "place", "stack"])
@pytest.mark.parametrize("file", [ARM, JAW_ARM])
def test_the_file_and_the_task_are_enough_for_the_script_and_chance_fails(file, task):
    environment = make(file, task=task)
    environment.action_space.seed(0)
    assert outcomes(environment)[None] >= 3
    assert outcomes(environment, lambda _: environment.action_space.sample())[None] == 0


@pytest.mark.parametrize(
    "gripper", ["independent_fingers", "torque_fingers", "four_bar_linkage", "concave_jaw"]
)
def test_each_kind_of_gripper_picks_with_one_action(tmp_path, gripper):
    environment = make(getattr(gripper_models, gripper)(tmp_path), task="pick")
    assert environment.action_space.shape == (5,)
    assert outcomes(environment)[None] >= 3


def test_fingers_that_do_not_meet_get_objects_and_handles_that_are_wide_enough(tmp_path):
    file = gripper_models.wide_fingers(tmp_path)
    for task in ("pick", "open"):
        assert outcomes(make(file, task=task), episodes=2) == {None: 2}
    assert outcomes(make(file, task="pick", objects={"crate": {"size": 0.033}}))[None] >= 3
    with pytest.raises(SceneError, match=r"'die' is too narrow.* 20 mm across.* 50 mm apart"):
        make(file, task="pick", objects={"die": {"size": 0.01}})


def test_a_mounted_gripper_that_does_not_state_its_radians_still_opens(tmp_path):
    hand = gripper_models.hand_without_a_unit(tmp_path)
    scene = make(gripper_models.bare_flange(tmp_path), gripper=hand, task="pick").unwrapped
    assert scene.model.joint("gripper/a").range[1] == pytest.approx(0.6)
    assert any("read as radians" in note for note in scene.notes)


def test_a_four_bar_gripper_from_a_urdf_neither_jams_nor_crushes_its_object(tmp_path):
    hand = gripper_models.mimic_four_bar(tmp_path)
    environment = make(gripper_models.bare_flange(tmp_path), gripper=hand, task="pick")
    scene = environment.unwrapped
    assert ("gripper/left_pad", "gripper/left_strut") in scene.settings.exclude
    assert 1 < scene.model.actuator("gripper/left").forcerange[1] < 5
    assert scene.settings.rolling_friction is None
    assert outcomes(environment)[None] >= 3


def test_an_object_resists_rolling_between_fingers_that_are_only_meshes(tmp_path):
    hand = gripper_models.mimic_four_bar(tmp_path, meshes=True)
    scene = make(gripper_models.bare_flange(tmp_path), gripper=hand, task="pick").unwrapped
    cube = scene.model.geom(scene.model.body("cube").geomadr[0])
    assert (cube.condim[0], cube.friction[2]) == (6, pytest.approx(cube.size[0] / 2))
    assert any("scene.rolling_friction" in note for note in scene.notes)


def test_a_hinged_jaw_picks_a_cube_of_the_model_that_has_the_default_friction(tmp_path):
    cube = LOOSE.format("block", "0.2 0 0.013", "box", "0.013 0.013 0.013")
    file = changed(JAW_ARM, tmp_path, "</worldbody>", f"{cube}</worldbody>")
    counts = outcomes(make(file, task="pick"), episodes=6)
    assert (counts["crash"], counts[None] >= 5) == (0, True)


def test_a_ball_is_stacked_on_a_cube_and_not_on_its_twin():
    objects = make(
        ARM, task="stack", objects={"ball": {"shape": "sphere"}}
    ).unwrapped.settings.objects
    assert objects["base_cube"].shape == "box"


def test_a_grip_needs_two_different_controls():
    with pytest.raises(ValueError, match="one control to close and another to open"):
        make(ARM, task="pick", grip={"gripper": [0, 0]})


def test_a_concave_jaw_leaves_room_for_the_cube_only_once_it_is_cut(tmp_path):
    file = gripper_models.concave_jaw(tmp_path)
    cut = make(file, task="pick").unwrapped
    assert cut.settings.convex_pieces == {"hook": (1, 1, 10)}
    assert any("'hook'" in note for note in cut.notes)
    complete = cut.settings.model_dump(exclude_none=True, exclude={"file"})
    whole = make(file, **complete | {"convex_pieces": {}}).unwrapped
    for scene, is_blocked in ((cut, False), (whole, True)):
        between_the_jaws = scene.data.site("goalrl/tool").xpos
        scene.data.joint("goalrl/cube").qpos = [*between_the_jaws, 1, 0, 0, 0]
        mujoco.mj_forward(scene.model, scene.data)
        assert bool(scene.data.ncon) == is_blocked


def test_a_solver_that_the_model_cuts_short_gets_its_iterations_back(tmp_path):
    file = changed(JAW_ARM, tmp_path, "<option", '<option iterations="10" ls_iterations="20"')
    firm, plain = (make(file, task="pick", firm_contacts=firm).unwrapped for firm in (None, False))
    assert (firm.model.opt.iterations, firm.model.opt.impratio) == (100, 10)
    assert firm.model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    assert any("scene.firm_contacts" in note for note in firm.notes)
    assert (plain.model.opt.iterations, plain.model.opt.impratio, plain.notes) == (10, 1, ())


def test_every_goal_of_picking_is_in_the_air_and_the_cube_starts_at_any_yaw():
    scene, yaws = make(ARM, task="pick").unwrapped, []
    for seed in range(40):
        observation, _ = scene.reset(seed=seed)
        lift = (observation["desired_goal"] - observation["achieved_goal"])[2]
        assert lift > scene.settings.tolerance
        yaws.append(np.arctan2(*scene.data.body("cube").xmat[[3, 0]]))
    assert np.histogram(yaws, 4, (-np.pi, np.pi))[0].min() > 3


def test_the_yaw_action_turns_the_tool_in_place_and_the_cube_is_seen_from_it():
    scene = make(JAW_ARM, task="pick", **EXACT).unwrapped
    first, _ = scene.reset(seed=0)
    for yaw in (1, 1, 1, 0, 0, 0):
        observation, *_ = scene.step(np.array([0, 0, 0, yaw, 0]))

    def turn(name):
        before, after = (complex(*entry(scene, seen, name)) for seen in (first, observation))
        return np.angle(after / before)

    assert turn("tool.yaw") == pytest.approx(3 * scene.settings.yaw_step, rel=0.2)
    assert turn("cube.yaw_from_tool") == pytest.approx(-4 * turn("tool.yaw"), abs=0.02)
    np.testing.assert_allclose(
        *(entry(scene, seen, "tool.position") for seen in (first, observation)), atol=0.002
    )


def test_a_wrist_at_its_limit_tilts_and_the_tool_stays_where_it_is_sent(tmp_path):
    file = changed(JAW_ARM, tmp_path, 'range="-1.8 1.8"', 'range="-1.2 1.2"')
    scene = make(file, task="pick", **EXACT).unwrapped
    first, _ = scene.reset(seed=0)
    for action in [[0, 0, 1, 0, 0]] * 6 + [[0] * 5] * 6:
        observation, *_ = scene.step(np.array(action))
    assert scene.data.joint("pitch").qpos[0] == pytest.approx(1.2, abs=0.02)
    wanted = [*entry(scene, first, "tool.position")[:2], scene.settings.tool_high[2]]
    np.testing.assert_allclose(entry(scene, observation, "tool.position"), wanted, atol=0.006)


@pytest.mark.parametrize("task", ["place", "stack"])
def test_an_object_at_its_goal_counts_only_once_it_is_let_go(task):
    environment = make(ARM, task=task, **EXACT)
    script = environment.unwrapped.scripted_expert().act

    def holding_on(observation):
        action = script(observation)
        is_closed = entry(environment.unwrapped, observation, "gripper.command") == 0
        return 0 * action if is_closed and action[-1] > 0 else action

    assert outcomes(environment, holding_on, 2) == {"not let go": 2}


def test_an_object_that_moves_through_its_goal_does_not_count():
    environment = make(ARM, task="place", **EXACT)
    scene = environment.unwrapped
    assert play(environment, scene.scripted_expert().act, 0)[1]["is_success"]
    for speed, success in ((0.1, False), (0, True)):
        scene.data.joint("goalrl/cube").qvel[0] = speed
        seen = scene.observe()
        assert (
            scene.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}) == 0
        ) == success


def test_the_goal_of_stacking_follows_the_base_and_reveals_nothing_of_it():
    environment = make(ARM, task="stack", **EXACT)
    scene = environment.unwrapped
    assert play(environment, scene.scripted_expert().act, 0)[1]["is_success"]
    for name, success in (("base_cube", False), ("cube", True)):
        scene.data.joint(f"goalrl/{name}").qpos[1] += 0.05
        mujoco.mj_kinematics(scene.model, scene.data)
        seen = scene.observe()
        assert (
            scene.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}) == 0
        ) == success
    goals = [scene.reset(seed=seed)[0]["desired_goal"][3:] for seed in range(2)]
    np.testing.assert_allclose(goals, [[0, 0, 0.04, 0.07]] * 2, atol=5e-4)
    assert scene.sensed_goal == ["cube.position", "cube.from_base_cube", "cube.distance"]


def test_three_objects_make_a_tower_with_a_task_for_each_level():
    objects = {name: {} for name in ("bottom", "middle", "top")}
    environment = make(ARM, task="stack", objects=objects, max_episode_steps=100)
    scene = environment.unwrapped
    assert scene.goal_tasks["top"]["parts"] == ["top-on-middle", "middle-on-bottom", "top-release"]
    assert play(environment, scene.scripted_expert().act, 0, task="top")[1]["is_success"]
    heights = [scene.data.body(name).xpos[2] for name in objects]
    np.testing.assert_allclose(heights, [0.02, 0.06, 0.1], atol=0.002)


@pytest.mark.parametrize(("on", "height"), [("box", 0.1), ("bin", 0.03), ("plate", 0.03)])
def test_an_object_is_placed_on_a_geom_in_a_container_or_on_a_loose_body(tmp_path, on, height):
    plate = LOOSE.format("plate", "0.45 -0.1 0.005", "cylinder", "0.06 0.005")
    file = beside_the_arm(tmp_path, {"box": BOX.format("0.5 0.15"), "plate": plate}.get(on, ""))
    environment = make(file, on=on)
    assert environment.unwrapped.settings.task == "place"
    assert outcomes(environment, episodes=2) == {None: 2}
    assert environment.unwrapped.data.body("cube").xpos[2] == pytest.approx(height, abs=0.002)


def test_a_container_that_is_one_concave_mesh_takes_the_object_in(tmp_path):
    corners = [(-0.1, 0), (0.1, 0), (0.1, 0.03), (0.094, 0.03), (0.094, 0.006)]
    corners += [(-0.094, 0.006), (-0.094, 0.03), (-0.1, 0.03)]
    triangles = [(0, 1, 4), (1, 2, 3), (1, 3, 4), (0, 4, 5), (0, 5, 6), (0, 6, 7)]
    (tmp_path / "tray.obj").write_text(gripper_models.prism(corners, triangles, 0.16))
    tray = '<geom name="tray" type="mesh" mesh="tray" pos="0.5 0.15 0"/></worldbody>'
    file = changed(
        ARM, tmp_path, "</worldbody>", tray, "</asset>", '<mesh file="tray.obj"/></asset>'
    )
    assert make(file, on="tray").unwrapped.settings.goal_low[2] == pytest.approx(0.026, abs=0.001)


@pytest.mark.parametrize(
    ("shape", "size"), [("cylinder", "0.02 0.04"), ("sphere", "0.02"), ("box", "0.06 0.015 0.02")]
)
def test_a_body_of_the_model_is_picked_across_its_narrow_side(tmp_path, shape, size):
    body = LOOSE.format("thing", f"0.5 0.05 {size.split()[-1]}", shape, size)
    environment = make(beside_the_arm(tmp_path, body), task="pick")
    assert (environment.unwrapped.settings.move, environment.unwrapped.settings.objects) == (
        "thing",
        {},
    )
    assert outcomes(environment)[None] >= 3


def test_shape_size_and_mass_vary_by_episode_and_the_object_still_rests_and_is_picked():
    item = {"shape": ["box", "cylinder"], "size": 0.02, "mass": 0.01}
    ranges = {"object_size": [0.5, 1.5], "object_mass": [0.5, 2]}
    environment = make(ARM, task="pick", objects={"item": item}, randomize=ranges)
    scene, shapes = environment.unwrapped, set()
    geom, arm_mass = scene.model.body("item").geomadr[0], scene.model.body("forearm").mass[0]
    for seed in range(8):
        before, _ = scene.reset(seed=seed)
        after, *_ = scene.step(np.zeros(5))
        half = 0.02 * scene.physics["object_size"]
        assert scene.model.geom_size[geom, 0] == pytest.approx(half)
        assert [before["achieved_goal"][2], after["achieved_goal"][2]] == pytest.approx(
            [half] * 2, abs=2e-4
        )
        assert scene.model.body("item").mass[0] == pytest.approx(
            0.01 * scene.physics["object_mass"]
        )
        shapes.add(scene.model.geom_type[geom])
    assert len(shapes) == 2
    assert scene.model.body("forearm").mass[0] == arm_mass
    for size in (0.5, 1.5):
        assert outcomes(environment, episodes=2, physics={"object_size": size}) == {None: 2}


def test_a_list_of_tasks_shares_one_scene_and_each_has_its_goals_and_its_script():
    tasks = ["reach", "push", "pick", "stack", "open"]
    environment = make(ARM, task=tasks)
    scene = environment.unwrapped
    assert list(scene.goal_tasks) == tasks
    assert scene.goal_parts["push"]["goal"] == scene.goal_parts["pick"]["goal"]
    for task, is_lifted in (("push", False), ("pick", True)):
        goal = scene.reset(seed=0, options={"task": task})[0]["desired_goal"]
        assert (goal[scene.goal_names["cube.position"]][2] > 0.03) == is_lifted
    for task in tasks:
        assert play(environment, scene.scripted_expert().act, 0, task=task)[1]["is_success"], task


def test_only_training_starts_with_the_gripper_around_the_object_or_holding_it():
    def starts(training):
        scene, counts = make(ARM, task="pick", training=training, **EXACT).unwrapped, Counter()
        for seed in range(50):
            observation, _ = scene.reset(seed=seed)
            is_near = np.linalg.norm(entry(scene, observation, "cube.from_tool")) < 0.02
            counts[bool(is_near), bool(observation["achieved_goal"][2] > 0.03)] += 1
        return counts

    assert starts(False) == {(False, False): 50}
    counts = starts(True)
    assert 28 <= counts[False, False] <= 42
    assert min(counts[True, False], counts[True, True]) >= 3


def test_a_failure_is_put_down_to_its_stage():
    environment = make(ARM, task="pick", **EXACT)
    scene = environment.unwrapped
    script = scene.scripted_expert().act

    def never_closing(observation):
        return np.append(script(observation)[:-1], 1)

    def once_lifted(grip):
        def act(observation):
            lifted.append(observation["achieved_goal"][2] > 0.03)
            return np.array([0, 0, 0, 0, grip]) if any(lifted) else script(observation)

        lifted = []
        return act

    actors = {"never reached": lambda _: np.zeros(5), "not grasped": never_closing}
    for stage, act in (actors | {"dropped": once_lifted(1), "misplaced": once_lifted(-1)}).items():
        assert outcomes(environment, act, 1) == {stage: 1}


def test_a_crash_costs_more_than_any_episode_in_relabeled_steps_too():
    scene = make(ARM, task="pick", limits={"contact_force": 5}, **EXACT).unwrapped
    observation, _ = scene.reset(seed=0)
    for _ in range(30):
        toward = entry(scene, observation, "cube.from_tool") / scene.settings.tool_step
        toward[2] *= np.linalg.norm(toward[:2]) < 0.2
        observation, reward, terminated, _, info = scene.step(np.append(toward, [0, -1]))
        if terminated:
            break
    assert (reward, info["crashed"]) == (-51, True)
    achieved = np.array([observation["achieved_goal"]] * 2)
    assert scene.compute_reward(achieved, achieved, [info, {}]).tolist() == [-50, 0]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            {"objects": {"crate": {"size": 0.05}}},
            "'crate' is too wide.* 100 mm across.* opens 80 mm",
        ),
        ({"randomize": {"object_size": [1, 2]}}, "too wide.* 80 mm across"),
        ({"objects": {"cube": {"position": [1.3, 0, 0.02]}}}, "cannot point down .* 1.30 m from"),
        ({"objects": {"cube": {"mass": 1}}}, r"too heavy: it weighs 9.8 N.* bear 2 N"),
        ({"objects": {"cube": {"mass": 0.05, "friction": 0.05}}}, "too slippery"),
        ({"goal_low": [0.5, 0, 2], "goal_high": [0.6, 0.1, 2.2]}, "go out of reach"),
        ({"goal_low": 0.1, "goal_high": 0.2}, r"each \[x, y\] or \[x, y, z\]"),
        ({"task": "place", "on": "box"}, "'box' is out of reach.* 1.44 m from the arm's base"),
        ({"task": "place", "on": "bix"}, "scene.on: unknown body or geom 'bix'.*'box'"),
        ({"task": "place", "on": "forearm"}, "part of the robot"),
        ({"task": "stack", "on": "cube", "move": "cube"}, "cannot be set on itself"),
        ({"task": "stack", "on": "box"}, "'box' is fixed.* Use \"place\""),
        ({"task": "stack", "orientation": True}, 'orientation does not go with "stack"'),
        ({"task": "place", "avoid": "platform"}, "scene.avoid: an object is to be set on"),
        ({"task": "place", "on": "a", "objects": {"a": {"shape": "door"}}}, "a ready-made door"),
        ({"objects": {"cube": {"position": [0.5, 0, 0]}}}, "sunk into the floor.* z = 0.02"),
        ({"grip": {"pan": [0, 1]}}, "none of the gripper's actuators: 'gripper'"),
        ({"on": "box"}, 'scene.on needs "place" or "stack"'),
        ({"move": "flange"}, "\"pick\" cannot move 'flange', which is a part of the robot"),
        ({"actuators": ["pan", "shoulder", "elbow", "pitch"]}, "gripper's too: 'gripper'"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_measure_that_fails(tmp_path, given, words):
    file = beside_the_arm(tmp_path, BOX.format("1.5 0"))
    with pytest.raises(SceneError, match=words):
        proven_settings(SceneSettings(file=str(file), **{"task": "pick"} | given), 50)


def test_picking_needs_a_gripper(tmp_path):
    for file in (gripper_models.bare_flange(tmp_path), GANTRY):
        with pytest.raises(
            SceneError, match=r'"pick" needs a gripper.* Mount one with scene\.gripper'
        ):
            make(file, task="pick")


def test_the_proof_shakes_the_default_cube_and_it_holds():
    proof = prove(SceneSettings(file=str(ARM), task="pick"), 50)
    (finding,) = (finding for finding in proof.findings if finding.name == "grasp")
    assert (proof.settings.proof, finding.level) == ("passed", "ok")
    assert "stays in place in 3 of 3 grasps" in finding.message


@pytest.mark.parametrize("task", ["place", "stack", ("pick", "open")])
def test_complete_settings_give_the_same_scene_and_so_does_its_mjcf(tmp_path, task):
    scene = make(JAW_ARM, task=task).unwrapped
    again = make(
        JAW_ARM, **scene.settings.model_dump(mode="json", exclude_none=True, exclude={"file"})
    ).unwrapped
    assert again.settings == scene.settings
    np.testing.assert_equal(again.reset(seed=1), scene.reset(seed=1))
    scene.save_model(tmp_path / "scene.mjb")
    saved = mujoco.MjModel.from_binary_path(str(tmp_path / "scene.mjb"))
    written = mujoco.MjModel.from_xml_string(scene.as_mjcf("assets")[0])
    fixed = saved.body_jntnum == 0
    np.testing.assert_allclose(written.body_pos[fixed], saved.body_pos[fixed], atol=1e-5)
    np.testing.assert_allclose(written.geom_solimp, saved.geom_solimp, atol=1e-5)
