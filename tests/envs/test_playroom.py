import numpy as np
import pytest

from goalrl_envs.playroom import Playroom
from goalrl_envs.playroom_map import DOWN, LEFT, RIGHT, TOUCH, UP


def room_at(position, **options):
    room = Playroom(**{"repeat_probability": 0} | options)
    room.reset(seed=0)
    room.position = position
    return room


def play(room, actions):
    return [room.step(action) for action in actions][-1]


def test_the_way_to_a_chest_leads_over_its_key_and_door():
    room = room_at((0, 12), task="chest1")
    walk = [TOUCH, *[DOWN] * 3, *[RIGHT] * 6, TOUCH, *[RIGHT] * 6, *[UP] * 3]
    assert play(room, walk)[1:3] == (-1, False)
    observation, reward, terminated, _, info = room.step(TOUCH)
    assert observation["observation"].tolist() == [1, 1, 1, 1, 1, 0, 0, 0]
    assert (reward, terminated, info["is_success"]) == (0, True, True)


def test_a_closed_door_can_be_entered_but_not_left_or_opened_without_its_key():
    room = room_at((5, 3))
    play(room, [RIGHT, TOUCH, RIGHT, LEFT, LEFT])
    assert (room.position, room.is_set("door2")) == ((6, 3), False)


@pytest.mark.parametrize(("cell", "action"), [((5, 5), RIGHT), ((9, 7), DOWN), ((0, 0), LEFT)])
def test_walls_and_edges_block(cell, action):
    room = room_at(cell)
    room.step(action)
    assert room.position == cell


def test_the_previous_command_runs_a_quarter_of_the_time():
    room, heights = room_at((2, 5), repeat_probability=0.25), []
    for action in [UP, DOWN] * 1500:
        room.position = (2, 5)
        room.step(action)
        heights.append(room.position[1])
    assert np.mean(np.array(heights) != [6, 4] * 1500) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("tutor_acts", [False, True])
def test_tutor_only_objects_ignore_the_agent(tutor_acts):
    room = room_at((0, 0), tutor_only=["key2"])
    room.tutor_acts = tutor_acts
    room.step(TOUCH)
    assert room.is_set("key2") == tutor_acts


def test_distractors_set_themselves_in_one_episode_of_ten():
    observation = play(room_at((2, 5), distractors=2000), [TOUCH] * 200)[0]
    assert observation["achieved_goal"][6:].mean() == pytest.approx(0.1, abs=0.025)


def test_the_agent_starts_anywhere_in_the_first_room():
    room, starts = Playroom(), set()
    for seed in range(800):
        room.reset(seed=seed)
        starts.add(room.position)
    assert starts == {(x, y) for x in range(6) for y in range(13)}
