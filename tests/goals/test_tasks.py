import numpy as np
import pytest

from goalrl import InputError
from goalrl.goals.declarations import PartConfig, TaskConfig
from goalrl.goals.distances import angle, euclidean, quaternion
from goalrl.goals.tasks import TaskSet

PARTS = {
    "hand": {"observation": [0, 1]},
    "puck": {"goal": [0, 1], "tolerance": 0.1},
    "lid": {"goal": [2], "tolerance": 0.5},
}
APPROACH = {"parts": ["hand"], "toward": ["puck"]}


def task_set(tasks, **parts):
    return TaskSet(
        {name: PartConfig(**part) for name, part in (PARTS | parts).items()},
        {name: TaskConfig(**task) for name, task in tasks.items()},
        observation_size=5,
        environment_goal_size=3,
    )


@pytest.mark.parametrize(
    ("task", "parts", "cause"),
    [
        ({"parts": []}, {}, "`parts` is empty"),
        ({"parts": ["x"]}, {"x": {}}, "part 'x' is empty"),
        ({"parts": ["x"]}, {"x": {"observation": [5]}}, "index 5, outside the observation's 5"),
        ({"parts": ["x"]}, {"x": {"goal": [-1]}}, "index -1, outside the goal's 3"),
        ({"parts": ["x"]}, {"x": {"goal": [1, 1]}}, "index 1 twice"),
        ({"parts": ["x"]}, {"x": {"goal": [1], "observation": [1]}}, "has both"),
        ({"parts": ["x"]}, {"x": {"goal": [1], "distance": "quaternion"}}, "a quaternion has 4"),
        ({"parts": ["pucks"]}, {}, "unknown part 'pucks'. Did you mean 'puck'"),
        ({"parts": ["puck", "puck"]}, {}, "listed twice"),
        ({"guide": "aproach"}, {}, "unknown guide 'aproach'. Did you mean 'approach'"),
        ({"parts": ["puck"], "guide": "bad"}, {}, "circular guide: bad -> bad"),
        ({"parts": ["hand"], "toward": ["lid"]}, {}, "parts of unequal size"),
        ({"parts": ["hand"]}, {}, "need a source of goals"),
        ({"parts": ["hand"], "low": [0], "high": [1]}, {}, "need 2 numbers each"),
        ({"parts": ["lid"], "low": [1], "high": [0]}, {}, "`low` exceeds `high`"),
        ({**APPROACH, "low": [0, 0]}, {}, "not from both"),
        ({"tolerance": 0.1}, {}, "`tolerance` needs `parts`"),
        ({"guide": "main"}, {}, "guide 'main' needs `parts`"),
    ],
)
def test_faulty_declarations_are_refused_by_task_name(task, parts, cause):
    with pytest.raises(InputError, match=f"^task 'bad': .*{cause}"):
        task_set({"main": {}, "approach": APPROACH, "bad": task}, **parts)


def test_a_longer_circle_of_guides_is_spelled_out():
    tasks = {"a": {"parts": ["puck"], "guide": "b"}, "b": {"parts": ["lid"], "guide": "a"}}
    with pytest.raises(InputError, match="task 'a': circular guide: a -> b -> a"):
        task_set(tasks)


def test_guides_alone_are_refused():
    with pytest.raises(InputError, match="none of the tasks 'approach' is practiced"):
        task_set({"approach": APPROACH})


def test_success_needs_each_masked_part_within_its_tolerance():
    tasks = task_set(
        {
            "puck": {"parts": ["puck"]},
            "both": {"parts": ["puck", "lid"]},
            "fine": {"parts": ["puck"], "tolerance": 0.01},
        }
    )
    achieved = np.array([[0.05, 0.05, 0.4, 9, 9], [0, 0, 0.6, 9, 9], [0.08, 0.08, 0, 9, 9]])
    verdicts = [tasks.within(task, achieved, 0 * achieved).tolist() for task in range(3)]
    assert verdicts == [[True, True, False], [True, False, False], [False, True, False]]


def test_distances():
    assert euclidean(np.uint8([[0, 0]]), np.uint8([[3, 4]])) == [5]
    assert angle(np.array([[np.pi - 0.1]]), np.array([[0.1 - np.pi]])) == pytest.approx([0.2])
    turned = np.array([[np.cos(0.25), 0, 0, np.sin(0.25)]])
    for sign in (1, -1):
        assert quaternion(np.array([[1.0, 0, 0, 0]]), sign * turned) == pytest.approx([0.5])


def test_a_mapped_part_is_its_matrix_times_its_entries_plus_its_offset():
    parts = {
        "plain": PartConfig(observation=(2,)),
        "mapped": PartConfig(observation=(1, 0), goal=(1,), matrix=((1, 10, 100),), offset=(0.5,)),
    }
    tasks = TaskSet(parts, {"own": TaskConfig()}, observation_size=3, environment_goal_size=2)
    assert tasks.observe(np.array([1.0, 2, 3]), np.array([4.0, 5])).tolist() == [3, 512.5]


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"observation": (0, 1), "matrix": ((1, 0), (1,))}, "rows have 2 numbers"),
        ({"observation": (0,), "offset": (1,)}, "a `matrix`"),
        ({"goal": (0,), "matrix": ((1,),)}, "needs `observation` entries"),
        ({"observation": (0,), "matrix": ((1,),), "offset": (1, 2)}, "one number in `offset`"),
        ({"observation": (0,), "goal": (2,), "matrix": ((1, 1),)}, "outside the goal's 2"),
    ],
)
def test_a_faulty_map_is_refused(part, cause):
    with pytest.raises(InputError, match=cause):
        TaskSet({"mapped": PartConfig(**part)}, {"own": TaskConfig()}, 3, 2)
