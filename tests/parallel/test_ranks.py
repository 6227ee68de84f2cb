import json
import os
import sys

import numpy as np
import pytest

from goalrl.parallel.cores import share_machine
from helpers import GOALRL, MPIS, SMALL, TESTS, metric_rows, run, run_python, set_flags

pytestmark = pytest.mark.xdist_group("ranks")


@pytest.fixture(scope="module", params=MPIS)
def mpi(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory, mpi):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder, mpi):
    done = run(sys.executable, TESTS / "parallel" / "rank_program.py", folder, ranks=2, mpi=mpi)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_gradients_are_averaged_not_summed(ranks):
    assert ranks[0]["gradients"] == ranks[1]["gradients"] == [[1.5, 15], 2]


def test_large_arrays_are_averaged_exactly(ranks):
    assert ranks[0]["large_averages"] == ranks[1]["large_averages"] == [0, 0, 0]


def test_ranks_know_their_place_on_the_machine(ranks):
    assert [rank["place"] for rank in ranks] == [[0, 2], [1, 2]]


def test_statistics_are_those_of_all_ranks_rows(ranks):
    for rank in ranks:
        assert rank["statistics"] == pytest.approx([3, np.std([1, 2, 3, 6])])


@pytest.mark.parametrize(
    "learner", ["ddpg", "sac", "dense", "dqn", "muzero", "team", "tutored", "demonstrated"]
)
def test_weights_normalizers_and_what_is_measured_stay_identical(ranks, learner):
    first, second = (rank[learner] for rank in ranks)
    assert first["metrics"]["updates"] > 100
    assert any("target" in name for name in first["digests"])
    assert first["digests"] == second["digests"]
    assert first["measured"] == second["measured"]
    # The same weights, from different data.
    assert first["metrics"]["train/critic_loss"] != second["metrics"]["train/critic_loss"]


def test_ranks_agree_on_competence(ranks):
    kinds = ("competence/", "progress/", "probability/")
    first, second = (
        {name: value for name, value in rank["dqn"]["metrics"].items() if name.startswith(kinds)}
        for rank in ranks
    )
    assert first == second
    assert first["competence/a"] > 0


def test_seed_0_on_rank_1_is_not_seed_1_on_rank_0(ranks):
    assert len({*ranks[0]["first_observations"], *ranks[1]["first_observations"]}) == 4


def test_updates_wait_for_a_rank_without_episodes_and_logging_does_not(ranks, folder):
    updates = {row["env_steps"]: row["updates"] for row in metric_rows(folder / "late")}
    assert updates == {200: 0, 400: 0, 600: 0, 800: 20, 1000: 120}


def test_a_rank_takes_only_its_share_of_the_cores(ranks):
    assert ranks[0]["threads"] == max(1, len(os.sched_getaffinity(0)) // 2)


def test_ranks_on_other_machines_do_not_share_this_ones_cores():
    class TwoMachines:
        rank, size = 0, 2

        def gather(self, item):
            return [item, ("elsewhere", {0}) if isinstance(item, tuple) else False]

    assert share_machine(TwoMachines()) == (len(os.sched_getaffinity(0)), 1)


@pytest.mark.slow
def test_workers_start_ranks_that_write_one_run_and_warn_if_cores_are_short(tmp_path):
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    arguments = ["train", "toys:Point-v0", "--workers", 2, "--out", tmp_path, *set_flags(SMALL)]
    done = run(*one_core, GOALRL, *arguments)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("success rate") == 1
    assert done.stderr.count("2 ranks share 1 core") == 1
    assert json.loads((tmp_path / "run.json").read_text())["ranks"] == 2

    again = run(GOALRL, *arguments)
    assert (again.returncode, again.stderr.count("already holds a run")) == (2, 1)
    assert "Traceback" not in again.stderr


FAULTY_ROBOT = """
import toys
from goalrl.parallel.launcher import launched_as
step, calls = toys.Point.step, []
def faulty_step(self, action):
    calls.append(action)
    if launched_as().rank == 1 and len(calls) > 300:
        raise OSError("the motor burned out")
    return step(self, action)
toys.Point.step = faulty_step
"""
SCRIPTS = {
    "during": "import faulty, goalrl; goalrl.train(goalrl.load_config('Point-v0'))",
    "before": (
        "import goalrl, helpers; from goalrl.parallel.launcher import launched_as\n"
        "if launched_as().rank == 1: raise OSError('the motor burned out')\n"
        "goalrl.train(helpers.small_config())"
    ),
    "between": (
        "import goalrl, helpers; from goalrl.parallel.launcher import launched_as\n"
        "goalrl.train(helpers.small_config(), 'first')\n"
        "if launched_as().rank == 1: raise OSError('the motor burned out')\n"
        "goalrl.train(helpers.small_config(), 'second')"
    ),
}


@pytest.mark.parametrize("source", ["command", *SCRIPTS])
@pytest.mark.slow
def test_an_exception_on_one_rank_ends_the_job_with_its_traceback(tmp_path, source, mpi):
    (tmp_path / "faulty.py").write_text(FAULTY_ROBOT)
    if source == "command":
        done = run(GOALRL, "train", "faulty:Point-v0", ranks=2, mpi=mpi, cwd=tmp_path)
    else:
        done = run_python(SCRIPTS[source], ranks=2, mpi=mpi, cwd=tmp_path)
    assert done.returncode != 0
    assert "Traceback" in done.stderr
    assert "OSError: the motor burned out" in done.stderr


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_from_another_mpi_is_refused(tmp_path, variable):
    # What those launchers leave for a process whose library, MPICH, they cannot talk to.
    done = run(GOALRL, "train", "toys:Point-v0", cwd=tmp_path, **{variable: "2"})
    assert done.returncode == 2
    assert "different MPI installations" in done.stderr
    assert not any(tmp_path.iterdir())
