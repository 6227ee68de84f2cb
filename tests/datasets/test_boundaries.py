"""Episode boundaries that disagree with the data are mended or refused, and valid ones stay."""

from itertools import pairwise

import gymnasium
import numpy as np
import pytest

import goalrl
import logs
from demos import performed, saved
from goalrl.datasets.summary import summarize_dataset
from logs import every_layout, read, train_offline

STEPS = 200


def walks(count=5, seed=0, spread=3.0):
    """Return points that drift to the origin and dither there."""
    random, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        angle = random.uniform(0, 2 * np.pi)
        places, actions = [spread * np.array([np.cos(angle), np.sin(angle)])], []
        for _ in range(STEPS):
            actions.append(np.clip(random.normal(-places[-1], 0.5), -1, 1))
            places.append(places[-1] + 0.05 * actions[-1] + random.normal(0, 0.005, 2))
        episodes.append({"actions": np.array(actions), "observations": np.array(places[:-1])})
    return episodes


def recut(episodes, ends):
    columns = logs.end_to_end(episodes)
    del columns["timeouts"]
    return [
        {name: values[first:last] for name, values in columns.items()}
        for first, last in pairwise([0, *ends])
    ]


def flat(folder, columns):
    np.savez(folder / "log.npz", **columns)
    return str(folder / "log.npz")


def near_the_goal(columns):
    return np.linalg.norm(columns["observations"], axis=-1) < 0.5


@pytest.mark.parametrize("flag", ["terminals", "dones"])
@pytest.mark.parametrize("timeouts", [True, False])
def test_a_flag_that_stays_true_while_the_walk_goes_on_ends_nothing(tmp_path, flag, timeouts):
    columns = logs.end_to_end(walks())
    columns[flag] = near_the_goal(columns)
    if not timeouts:
        del columns["timeouts"]
    episodes = read(dataset := flat(tmp_path, columns))
    assert [(len(episode), episode.terminated) for episode in episodes] == [(STEPS - 1, False)] * 5
    assert "the motion goes on" in summarize_dataset(dataset).repairs[0]


def test_training_says_what_it_repaired(tmp_path, caplog):
    columns = logs.end_to_end(walks())
    dataset = flat(tmp_path, columns | {"terminals": near_the_goal(columns)})
    train_offline(tmp_path, None, dataset, {"demos.fields.achieved_goal": "observations"})
    assert "episode boundaries: 'terminations' is true on" in caplog.text


@pytest.mark.parametrize("write", [logs.stack, logs.episode_files, logs.robosuite, logs.lerobot])
def test_such_a_flag_is_refused_where_the_episodes_are_kept_apart(tmp_path, write):
    episodes = [rows | {"terminals": near_the_goal(rows)} for rows in walks()]
    with pytest.raises(goalrl.InputError, match=r"goes on changing|true before its last step"):
        summarize_dataset(write(tmp_path, episodes))


@pytest.mark.parametrize("spread", [0, 0.01, 3])
def test_episodes_of_one_step_stay_episodes(tmp_path, spread):
    columns, random = logs.end_to_end(walks(2)), np.random.default_rng(0)
    starts = columns["observations"][0] + random.uniform(-spread, spread, (30, 2))
    added = {"observations": starts, "actions": np.zeros((30, 2)), "timeouts": np.ones(30, bool)}
    columns = {name: np.concatenate([columns[name], added[name]]) for name in columns}
    columns["terminals"] = columns.pop("timeouts")
    assert summarize_dataset(flat(tmp_path, columns)).episodes == 32


@every_layout
def test_ends_that_are_out_of_step_with_the_resets_are_refused(goalrl_command, tmp_path, write):
    dataset = write(tmp_path, recut(walks(), range(250, 1001, 250)))
    train = ["train", "--demos", dataset, "--offline", "--dry-run"]
    for command in (
        ["demos", "show", dataset],
        [*train, "--set=demos.fields.achieved_goal=observations"],
    ):
        code, _, errors = goalrl_command(*command)
        assert (code, "after step 199, entry" in errors) == (2, True), errors
        assert goalrl_command(*command, "--set=demos.allow_mismatch=true")[0] == 0


@pytest.mark.parametrize(
    "ends",
    [
        [201, 401, 601, 801, 1001, 1201, 1401, 1600],
        [199, 399, 599, 799, 999, 1199, 1399, 1600],
        [200, 400, 800, 1000, 1200, 1400, 1600],
        [200, 400, 600, 800, 1000, 1200, 1430, 1600],
        [1600],
    ],
    ids=["late", "early", "one is missing", "one is misplaced", "all are missing"],
)
def test_any_kind_of_misplaced_end_is_refused(tmp_path, ends):
    with pytest.raises(goalrl.InputError, match="as at a reset"):
        summarize_dataset(logs.npz(tmp_path, recut(walks(8), ends)))


def test_they_are_refused_as_demonstrations_too(tmp_path):
    dataset = logs.npz(tmp_path, recut(logs.cart_episodes(), [30, 70, 110, 150, 160]))
    with pytest.raises(goalrl.InputError, match="as at a reset"):
        goalrl.load_config("logs:Cart-v0", {"demos.dataset": dataset})


@pytest.mark.parametrize("spread", [0.2, 3])
def test_next_observations_mend_ends_that_are_out_of_step(tmp_path, spread):
    episodes = [
        {name: values[:-1] for name, values in rows.items()}
        | {"next_observations": rows["observations"][1:]}
        for rows in walks(spread=spread)
    ]
    summary = summarize_dataset(logs.npz(tmp_path, recut(episodes, [250, 500, 750, 995])))
    assert (summary.episodes, summary.shortest, summary.longest) == (5, STEPS - 1, STEPS - 1)


def spikes(rows, random):
    rows[random.integers(STEPS, size=3)] += 50
    return rows


def dropouts(rows, random):
    for first in (0, random.integers(10, 30), STEPS - 2):
        rows[first : first + random.integers(1, 8)] = 0
    return rows


def stuck_readings(rows, random):
    rows[10:18] = rows[10]
    return rows


def wrapping_angles(rows, random):
    turns = np.cumsum(random.normal([0.1, 0.1, -0.2], 0.02, (STEPS, 3)), axis=0)
    return np.hstack([rows, (turns + np.pi) % (2 * np.pi) - np.pi, np.degrees(turns) % 360])


def flipping_quaternions(rows, random):
    half = np.linspace(0, 9, STEPS)[:, None]
    quaternions = np.hstack([np.cos(half), np.sin(half) * [0.6, 0.64, 0.48]])
    return np.hstack([rows, quaternions * np.where(np.cos(half + 1) < 0, -1, 1)])


def contact_forces(rows, random):
    touching = np.linalg.norm(rows, axis=1, keepdims=True) < 1
    return np.hstack([rows, random.normal(touching * [40, 20, 90], 0.3), touching])


def bounces(_, random):
    place, speed, rows = random.uniform(-1, 1, 2), np.ones(2), []
    for _ in range(STEPS):
        speed = np.where(np.abs(place) > 1, -np.sign(place) * np.abs(speed), speed)
        speed += random.normal(0, 0.02, 2)
        rows.append([*(place := place + 0.05 * speed), *speed])
    return np.array(rows)


def moving_goals(rows, random):
    return np.hstack([rows, random.uniform(-3, 3, (STEPS // 20, 2)).repeat(20, axis=0)])


@pytest.mark.parametrize(
    "habit",
    [
        spikes,
        dropouts,
        stuck_readings,
        wrapping_angles,
        flipping_quaternions,
        contact_forces,
        bounces,
        moving_goals,
    ],
)
def test_valid_jumps_raise_no_alarm(tmp_path, habit):
    for seed, (count, spread) in enumerate([(1, 3), (2, 3), (5, 3), (20, 3), (5, 0.05), (20, 0.5)]):
        random = np.random.default_rng(seed)
        episodes = [
            rows | {"observations": habit(rows["observations"], random)}
            for rows in walks(count, seed, spread)
        ]
        summary = summarize_dataset(logs.npz(tmp_path, episodes))
        assert (summary.episodes, summary.repairs) == (count, [])


def test_one_walk_may_be_cut_into_episodes(tmp_path):
    assert summarize_dataset(logs.npz(tmp_path, recut(walks(1), range(20, 201, 20)))).episodes == 10


def test_rare_large_actions_explain_their_jumps(tmp_path):
    random, episodes = np.random.default_rng(0), []
    for _ in range(5):
        actions = random.normal(0, 0.01, (STEPS, 2))
        actions[[40, 130]] = random.uniform(0.5, 1, (2, 2))
        episodes.append({"actions": actions, "observations": actions.cumsum(axis=0) - actions})
    assert summarize_dataset(logs.npz(tmp_path, recut(episodes[:1], [100, 200]))).episodes == 2
    assert summarize_dataset(logs.npz(tmp_path, episodes)).episodes == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gymnasium_robotics:FetchPush-v4", "Ant-v5", "Reacher-v5"])
def test_simulated_contacts_raise_no_alarm_and_resets_do(tmp_path, name):
    actions = gymnasium.make(name).action_space
    actions.seed(0)
    episodes = performed(name, lambda _: actions.sample(), 8, max_episode_steps=100)
    assert summarize_dataset(saved(tmp_path, episodes)["demos.dataset"]).episodes == 8
    rows = [
        episode.actions | {key: values[:-1] for key, values in episode.observations.items()}
        for episode in episodes
    ]
    steps = sum(map(len, episodes))
    with pytest.raises(goalrl.InputError, match="as at a reset"):
        summarize_dataset(logs.npz(tmp_path, recut(rows, [*range(130, steps - 2, 130), steps])))


def test_a_recording_is_known_to_hold_no_reset(goalrl_command, tmp_path):
    record = ["record", "FetchReach-v4", "--expert=scripted", "--episodes=1"]
    goalrl_command("demos", *record, "--set=env.max_episode_steps=2", "--out", tmp_path / "own")
    with logs.open_dataset(str(tmp_path / "own")) as dataset:
        assert dataset.recorded_by_goalrl


@pytest.mark.parametrize("missing", range(4))
def test_one_missing_flag_is_found_by_a_small_jump_where_the_other_episodes_end(tmp_path, missing):
    columns = logs.end_to_end(walks(spread=0.5))
    columns["timeouts"][(missing + 1) * STEPS - 1] = False
    with pytest.raises(goalrl.InputError, match=f"after step {STEPS - 1}, .* as at a reset"):
        summarize_dataset(flat(tmp_path, columns))


def test_flags_that_are_never_true_are_called_so(tmp_path):
    columns = logs.end_to_end(walks(1)) | {"timeouts": np.zeros(STEPS, bool)}
    with pytest.raises(goalrl.InputError, match="never true"):
        summarize_dataset(flat(tmp_path, columns))
