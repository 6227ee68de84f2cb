"""Demonstrations as other tools lay them out."""

import json
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import goalrl
from demos import as_arrays, performed, point_expert, saved
from goalrl.datasets.reader import checked_episodes, open_dataset
from goalrl.datasets.summary import summarize_dataset
from helpers import make_trainer, small_config

COLUMNS = ("observation", "achieved", "desired", "action", "steps_left")
KEYS = ("observation", "achieved_goal", "desired_goal")


@pytest.fixture(scope="module")
def episodes():
    return performed("toys:Point-v0", point_expert, 12)


def stored(dataset, **fields):
    settings = {"demos.dataset": str(dataset), "demos.fields": fields}
    store = make_trainer(
        small_config("toys:Point-v0", settings)
    ).components.stores.demonstrations.store
    return {column: store.read(column, np.arange(store.end)) for column in COLUMNS}


def columns_of(episode):
    return episode.observations | episode.actions | {"rewards": episode.rewards}


def stacked(folder, episodes, save=np.savez):
    rows = list(map(columns_of, episodes))
    save(folder / "log.npz", **{name: np.array([row[name] for row in rows]) for name in rows[0]})
    return folder / "log.npz", {}


def stacked_and_compressed_by_column(folder, episodes):
    def save(path, **arrays):
        np.savez_compressed(path, **{name: np.asfortranarray(one) for name, one in arrays.items()})

    return stacked(folder, episodes, save)


def one_file_each(folder, episodes):
    for number, episode in enumerate(episodes):
        np.savez(folder / f"episode_{number}.npz", **columns_of(episode))
    (folder / "._episode_0.npz").write_bytes(b"from a Mac")
    return folder, {}


def joined(episode):
    """As one vector, in which the user has to say where the goals are."""
    return np.hstack([episode.observations[key] for key in KEYS])


def robomimic(folder, episodes):
    with h5py.File(folder / "log.hdf5", "w") as file:
        for number, episode in enumerate(episodes):
            group = file.create_group(f"data/demo_{number}")
            group.update(
                episode.actions | {"dones": episode.successes, "states": joined(episode)[:-1]}
            )
            for side, rows in (("obs", np.s_[:-1]), ("next_obs", np.s_[1:])):
                state = joined(episode)[rows]
                group.update(
                    {
                        f"{side}/x": state[:, :1],
                        f"{side}/y": state[:, 1],
                        f"{side}/object": state[:, 2:],
                    }
                )
        file["mask/train"] = [b"demo_0"]
    return folder / "log.hdf5", {
        "observation": ["x", "obs/y"],
        "achieved_goal": "object[:2]",
        "desired_goal": "object[2:4]",
    }


def d4rl(folder, episodes, with_next=True):
    with h5py.File(folder / "log.h5", "w") as file:
        file["observations"] = np.concatenate([joined(one)[:-1, :4] for one in episodes])
        if with_next:
            file["next_observations"] = np.concatenate([joined(one)[1:, :4] for one in episodes])
        goals = [one.observations["desired_goal"][: None if with_next else -1] for one in episodes]
        file["infos/goal"] = np.concatenate(goals)
        file["actions"] = np.concatenate([one.actions["actions"] for one in episodes])
        file["timeouts"] = np.concatenate([np.arange(len(one)) == len(one) - 1 for one in episodes])
        file["terminals"] = np.zeros(len(file["actions"]))
        file["metadata/algorithm"] = "a script"
    return folder / "log.h5", {
        "observation": "observations[0:2]",
        "achieved_goal": "observations[-2:]",
        "desired_goal": "infos/goal",
    }


def lerobot(folder, episodes, in_a_file=1):
    (folder / "meta").mkdir()
    (folder / "meta" / "info.json").write_text(json.dumps({"codebase_version": "v2.1"}))
    (chunk := folder / "data" / "chunk-000").mkdir(parents=True)
    tables = [
        pyarrow.table(
            {
                "observation.state": list(one.observations["observation"][:-1]),
                "observation.achieved_goal": list(one.observations["achieved_goal"][:-1]),
                "observation.desired_goal": list(one.observations["desired_goal"][:-1]),
                "observation.images.top": [{"bytes": b"", "path": "top.png"}] * len(one),
                "action": pyarrow.array(
                    list(one.actions["actions"]), pyarrow.list_(pyarrow.float32(), 2)
                ),
                "episode_index": [number] * len(one),
                "frame_index": range(len(one)),
            }
        )
        for number, one in enumerate(episodes)
    ]
    for first in range(0, len(tables), in_a_file):
        table = pyarrow.concat_tables(tables[first : first + in_a_file])
        pyarrow.parquet.write_table(table, chunk / f"file-{first:03}.parquet", row_group_size=20)
    return folder, {}


def without_the_last_observation(folder, episodes):
    cut = [
        replace(
            one, observations={key: rows[:-1] for key, rows in one.observations.items()}, infos={}
        )
        for one in episodes
    ]
    return saved(folder, cut)["demos.dataset"], {}


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    ("write", "whole"),
    [
        (stacked, True),
        (stacked_and_compressed_by_column, True),
        (one_file_each, True),
        (robomimic, True),
        (d4rl, True),
        (lambda *given: d4rl(*given, with_next=False), False),
        (lerobot, False),
        (lambda *given: lerobot(*given, in_a_file=5), False),
        (without_the_last_observation, False),
    ],
)
def test_the_same_episodes_give_the_same_stored_arrays(tmp_path, episodes, write, whole):
    (folder := tmp_path / "theirs").mkdir()
    dataset, fields = write(folder, episodes)
    before = contents(folder)
    steps = np.s_[:] if whole else np.s_[:-1]
    known = [
        replace(
            one,
            observations={key: rows[steps] for key, rows in one.observations.items()},
            actions={"actions": one.actions["actions"][steps]},
            rewards=one.rewards[steps],
            infos={},
        )
        for one in episodes
    ]
    np.testing.assert_equal(
        stored(dataset, **fields), stored(saved(tmp_path, known)["demos.dataset"])
    )
    assert summarize_dataset(str(dataset)).steps == sum(map(len, known))
    assert contents(folder) == before


def test_padding_after_an_episodes_end_is_left_out(tmp_path):
    ends = np.arange(5) >= np.array([[2], [9]])
    np.savez(
        tmp_path / "log.npz",
        observations=np.zeros((2, 6, 3)),
        actions=np.zeros((2, 5, 1)),
        terminals=ends,
    )
    with open_dataset(str(tmp_path / "log.npz")) as dataset:
        assert [(len(one), one.terminated) for one in checked_episodes(dataset)] == [
            (3, True),
            (5, False),
        ]


def test_without_a_desired_goal_an_episode_aimed_at_where_it_ended(tmp_path, episodes):
    arrays = as_arrays(episodes[:1])
    del arrays["desired_goal"]
    np.savez(tmp_path / "log.npz", **arrays)
    columns = stored(tmp_path / "log.npz")
    assert (columns["desired"][:-1] == columns["achieved"][-1]).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"achieved_goal": "objekt"}, "no field 'objekt'.*The columns are: .*obs/object"),
        ({"achieved_goal": "object[3:5]"}, "'obs/object' has 4 entries"),
        ({"achieved_goal": "object[0]"}, r"0 \(demo_0\): 'achieved_goal' has shape \(1,\)"),
        ({"achieved": "object"}, "unknown field 'achieved'. Did you mean 'achieved_goal'"),
    ],
)
def test_a_wrong_choice_of_fields_is_named(tmp_path, episodes, fields, message):
    dataset, right = robomimic(tmp_path, episodes)
    with pytest.raises(goalrl.InputError, match=message):
        stored(dataset, **right | fields)


@pytest.mark.parametrize("write", [one_file_each, robomimic, lerobot])
@pytest.mark.parametrize("fault", ["NaN", "shape"])
def test_a_faulty_episode_is_named_in_every_format(tmp_path, episodes, write, fault):
    rows = episodes[10].observations["achieved_goal"]
    rows = rows * np.nan if fault == "NaN" else np.hstack([rows, rows])
    odd = replace(episodes[10], observations=episodes[10].observations | {"achieved_goal": rows})
    dataset, _ = write(tmp_path, [*episodes[:10], odd])
    with pytest.raises(
        goalrl.InputError,
        match=f"episode 10( .(demo|episode)_10.*)?: '.*(achieved_goal|object)' has {fault}",
    ):
        summarize_dataset(str(dataset))


def test_a_csv_log_is_refused_with_the_way_to_convert_it(tmp_path):
    (log := tmp_path / "log.csv").write_text("x,action\n0.1,0.2\n")
    with pytest.raises(goalrl.InputError, match=r"such as CSV, save its columns with numpy\.savez"):
        summarize_dataset(str(log))


@pytest.mark.parametrize("write", [one_file_each, robomimic, d4rl, lerobot])
def test_a_cut_off_file_is_refused_in_every_format(tmp_path, episodes, write):
    dataset, _ = write(tmp_path, episodes)
    largest = max(contents(tmp_path), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size // 2])
    with pytest.raises(goalrl.InputError, match="cut off"):
        summarize_dataset(str(dataset))


def test_a_dataset_is_never_in_memory_beside_its_store(tmp_path):
    random = np.random.default_rng(0)
    sizes = {"observation": 60, "achieved_goal": 3, "desired_goal": 3}
    arrays = {name: random.random((100, 201, size)) for name, size in sizes.items()}
    np.savez(tmp_path / "log.npz", actions=random.random((100, 200, 4)), **arrays)
    settings = {
        "demos.dataset": str(tmp_path / "log.npz"),
        "train.offline": True,
        "demos.held_out": 0,
    }
    config = goalrl.load_config(None, settings)
    make_trainer(config)
    tracemalloc.start()
    make_trainer(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (tmp_path / "log.npz").stat().st_size
