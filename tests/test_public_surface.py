from public_surface import SNAPSHOT, lines


def test_the_public_surface_is_that_of_the_snapshot():
    """A line that goes breaks users' programs, and one that comes is promised for good."""
    assert lines() == SNAPSHOT.read_text().splitlines()
