import json
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import gymnasium
import minari
import numpy as np
import pytest

import goalrl
from goalrl.datasets.summary import summarize_dataset
from helpers import GOALRL, SMALL, heed_ctrl_c, run, set_flags

PLAYROOM = ["demos", "record", "goalrl/Playroom-v0", "--expert", "scripted"]


def test_a_recording_opens_in_minari_and_replays_exactly(goalrl_command):
    assert goalrl_command(*PLAYROOM, "--episodes", 7, "--frames", "--out", "room/tutor-v0")[0] == 0
    dataset = minari.load_dataset("room/tutor-v0")
    assert list(minari.list_local_datasets()) == ["room/tutor-v0"]
    environment, notes = (
        dataset.recover_environment(),
        list(dataset.storage.get_episode_metadata(range(7))),
    )
    assert [note["options"]["task"] for note in notes[::3]] == ["key1", "key2", "key1"]
    for episode, note in zip(dataset, notes, strict=True):
        seen = [environment.reset(seed=note["seed"], options=note["options"])[0]]
        seen += [environment.step(action)[0] for action in episode.actions]
        np.testing.assert_equal(
            episode.observations["observation"], [one["observation"] for one in seen]
        )
        np.testing.assert_equal(episode.infos["frames"][-1], environment.render())
        assert episode.terminations.tolist() == [False] * (len(episode) - 1) + [True]

    shown = json.loads(goalrl_command("demos", "show", "room/tutor-v0", "--json")[1])
    assert (shown["episodes"], shown["steps"], shown["success_rate"]) == (7, dataset.total_steps, 1)
    assert shown["mean_return"] == pytest.approx(1 - dataset.total_steps / 7)
    assert "Discrete(5)" in goalrl_command("demos", "show", "room/tutor-v0")[1]


def test_noise_makes_failures_which_can_be_left_out(goalrl_command):
    noisy = [*PLAYROOM, "--episodes", 12, "--noise", 0.8, "--task", "door1"]
    goalrl_command(*noisy, "--out", "all")
    goalrl_command(*noisy, "--out", "good", "--successful-only")
    everything, good = summarize_dataset("all"), summarize_dataset("good")
    assert everything.episodes == good.episodes == 12
    assert 0 < everything.success_rate < good.success_rate == 1


def test_a_run_is_recorded_with_its_own_options_and_then_cloned(goalrl_command, tmp_path):
    small = [*set_flags(SMALL), "--set", "env.max_episode_steps=12"]
    goalrl_command(
        "expert",
        "toys:Point-v0",
        *small,
        "--steps",
        9000,
        "--out",
        "expert",
        "--set",
        "eval.episodes=30",
    )
    goalrl_command(
        "demos", "record", "toys:Point-v0", "--expert", "expert", "--episodes", 30, "--out", "shown"
    )
    assert summarize_dataset("shown").longest == 12
    cloning = set_flags({"demos.cloning_only": True, "demos.cloning_updates": 500})
    code, out, _ = goalrl_command(
        "train", "toys:Point-v0", *small, *cloning, "--demos", "shown", "--out", "clone"
    )
    assert (code, out.split(" in ")[0]) == (0, "trained offline")
    assert (
        goalrl.evaluate(goalrl.load_policy("clone", trust_code=True), episodes=50).success_rate
        >= 0.8
    )
    assert goalrl.load_config("clone/config.toml").demos.dataset == str(tmp_path / "shown")


@pytest.mark.slow
def test_mujoco_frames_are_recorded_without_a_display(tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    flags = (
        "--expert scripted --episodes 1 --frame-width 24 --set env.max_episode_steps=2 --out here"
    )
    done = run(GOALRL, "demos", "record", "FetchReach-v4", *flags.split(), cwd=tmp_path)
    assert "Traceback" not in done.stderr
    frames = minari.MinariDataset(tmp_path / "here" / "data")[0].infos["frames"]
    assert frames.shape == (3, 24, 24, 3)
    assert (frames[0] != frames[2]).any()


def test_recording_never_overwrites(goalrl_command):
    goalrl_command(*PLAYROOM, "--episodes", 2, "--out", "first")
    code, _, err = goalrl_command(*PLAYROOM, "--episodes", 1, "--out", "first")
    assert (code, summarize_dataset("first").episodes) == (2, 2)
    assert "already exists" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_recording_keeps_its_finished_episodes(tmp_path, number):
    command = [GOALRL, *PLAYROOM, "--episodes", "100000", "--out", tmp_path / "cut"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        while (
            process.poll() is None and not (tmp_path / "cut" / "data" / "main_data.hdf5").exists()
        ):
            time.sleep(0.01)
        process.send_signal(number)
        out, _ = process.communicate(timeout=240)
    assert process.returncode == 75
    assert out.startswith(f"recorded {summarize_dataset(str(tmp_path / 'cut')).episodes} episodes")


@pytest.mark.slow
@pytest.mark.parametrize("at_episode", [1, 2, 7, 12, 13])
def test_a_killed_recording_keeps_its_finished_episodes(tmp_path, at_episode):
    def counted():
        metadata = tmp_path / "cut" / "data" / "metadata.json"
        return json.loads(metadata.read_text())["total_episodes"] if metadata.exists() else 0

    command = [GOALRL, *PLAYROOM, "--episodes", "100000", "--frames", "--out", tmp_path / "cut"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and (seen := counted()) < at_episode:
            time.sleep(0.001)
        time.sleep(0.003 * at_episode)
        process.kill()
    assert summarize_dataset(str(tmp_path / "cut")).episodes >= seen
    assert len(list(minari.MinariDataset(tmp_path / "cut" / "data"))) >= seen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("toys:Point-v0 --expert scripted", "no scripted expert"),
        ("playroom --expert scripted --task key3", "Did you mean 'key"),
        ("playroom --expert scripted --noise 2", "noise cannot be 2"),
        ("playroom --expert scripted --set learner.name=sac", "only keys of the env table"),
        ("playroom --expert nowhere", "no run folder at nowhere"),
        ("playroom --expert {run}", "other observations than the policy"),
        (
            "toys:Point-v0 --expert {run} --successful-only --set env.kwargs.success_key=''",
            "is_success",
        ),
    ],
)
def test_a_bad_recording_is_refused_and_leaves_nothing(
    goalrl_command, point_run, tmp_path, arguments, message
):
    arguments = arguments.format(run=point_run.folder).split()
    code, _, err = goalrl_command("demos", "record", *arguments, "--episodes", 1, "--out", "new")
    assert code == 2
    assert message in err
    assert not any(tmp_path.iterdir())


def test_gymnasium_spaces_of_a_recording_are_the_environments(goalrl_command):
    goalrl_command(
        *PLAYROOM, "--episodes", 1, "--set", "env.kwargs.distractors=2", "--out", "two words"
    )
    expected = gymnasium.make("goalrl/Playroom-v0", distractors=2).observation_space
    assert minari.MinariDataset("two words/data").spec.observation_space == expected


def test_recording_stops_before_the_disk_is_full(goalrl_command, monkeypatch):
    room = iter([10**9, 10**9, 1000])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(room)))
    assert (
        "keeps 2 episodes: the disk is full"
        in goalrl_command(*PLAYROOM, "--episodes", 5, "--out", "few")[0]
    )
    assert summarize_dataset("few").episodes == 2


def test_a_name_like_an_id_means_a_folder_inside_one_that_exists(goalrl_command, tmp_path):
    (tmp_path / "demos").mkdir()
    goalrl_command(*PLAYROOM, "--episodes", 1, "--out", "demos/room-v1")
    assert (tmp_path / "demos" / "room-v1" / "data").is_dir()
