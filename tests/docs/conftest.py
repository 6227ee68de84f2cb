from itertools import takewhile

import pytest

from helpers import GOALRL, run
from manual import page_commands, write_files


@pytest.fixture
def follow(goalrl_command, tmp_path):
    """Gives a function that runs a page's commands, and returns what each printed on stdout.

    The result is keyed by a command's words up to its first flag. `smaller` has the flags that
    shrink a command, under its last word, under that key, or under its first word.
    """
    write_files(tmp_path)

    def run_page(name, smaller):
        printed = {}
        for words in page_commands(name):
            # A process keeps its first way of rendering, and other tests choose others.
            if "--video" in words:
                done = run(GOALRL, *words, "--episodes=1", "--video-episodes=1", cwd=tmp_path)
                assert (done.returncode, done.stderr) == (0, "")
                continue
            start = " ".join(takewhile(lambda word: not word.startswith("--"), words))
            if "--picture" in words:
                done = run(GOALRL, *words, "--steps=100", cwd=tmp_path)
                assert (done.returncode, done.stderr) == (0, "")
                printed[start] = done.stdout
                continue
            flags = smaller.get(words[-1]) or smaller.get(start) or smaller.get(words[0], [])
            code, printed[start], errors = goalrl_command(*words, *flags)
            assert code == 0, errors
        return printed

    return run_page
