import pytest

from helpers import GOALRL, SMALL, run, set_flags
from manual import FILES, commands_in, examples, write_files
from resuming import read_state, stored_state


@pytest.mark.slow
def test_two_short_ideas_go_through_a_sweep_to_a_figure_and_a_table(tmp_path):
    write_files(tmp_path)
    assert all(FILES[name].count("\n") < 30 for name in ("geometric.py", "counting.py"))
    (block,) = (one.values[0] for one in examples("console") if one.id == "reference/extending")
    for words in commands_in(block):
        done = run(GOALRL, *words, cwd=tmp_path)
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    rows = [line.split(" & ") for line in done.stdout.splitlines() if " & " in line][1:]
    assert sorted(row[0] for row in rows) == ["{Count bonus}", "{Geometric (ours)}", "{HER}"]
    assert all(row[1] == "3" and float(row[2][1:5]) > 0.5 for row in rows)
    # In points.
    assert b"/MediaBox [ 0 0 234 " in (tmp_path / "ideas.pdf").read_bytes()


@pytest.mark.slow
@pytest.mark.xdist_group("ranks")
def test_those_ideas_resume_exactly_on_two_ranks(tmp_path):
    write_files(tmp_path)
    ideas = {"relabeling.name": "geometric:Geometric", "bonus.name": "counting:Count"}
    train = GOALRL, "train", "toys:Point-v0", *set_flags(SMALL | ideas)
    for words in (
        (*train, "--out=whole", "--steps=800"),
        (*train, "--out=pieces", "--steps=368"),
        (GOALRL, "resume", "pieces", "--steps=800", "--trust-code"),
    ):
        done = run(*words, ranks=2, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert stored_state(tmp_path / "whole") == stored_state(tmp_path / "pieces")
    first, second = (rank["plugins"]["own"] for rank in read_state(tmp_path / "whole")["ranks"])
    assert first == second
    assert sum(visits for _, visits in first["bonus"]["visits"]["$counter"]["$pairs"]) == 800
