"""An archive of the rare episodes that got somewhere, to which exploration returns.

A guide brings the end effector to the object, which is enough to push or grasp it. A handle is
hooked only by luck, and one such episode among hundreds teaches little. So later episodes repeat
its seed and its actions, and explore on from there. See Ecoffet et al. 2021, "First return, then
explore".

An episode's *progress* is the largest share of the distance to its goal that it ever covered.
"""

from typing import NamedTuple

import numpy as np

from goalrl.core.data import Array, Episode
from goalrl.core.state import StateDict
from goalrl.goals.tasks import TaskSet

_KEPT_PER_TASK = 8
# An episode is kept with this much progress, and replaced by a return that adds the second amount.
_WORTH_KEEPING, _IMPROVEMENT = 0.1, 0.02
# Returns end once the second share of the other episodes makes the first amount of progress.
_GOOD_PROGRESS, _COMMON = 0.2, 0.25
_DECAY = 0.98
# A return stops up to so many steps early, since the last steps may have lost the contact.
_MOST_STEPS_LEFT_OUT = 2
# A route ends once it is this near to its episode's progress.
_NEARLY = 0.01


class Route(NamedTuple):
    """These actions make so much progress, in the episode that this seed starts."""

    seed: int
    start: int
    """This is the digest of the episode's first state."""
    actions: Array
    progress: float


class EpisodeArchive:
    """Keeps each guided task's episodes with the most progress, and draws routes from them."""

    def __init__(self, tasks: TaskSet, share: float) -> None:
        """Make an empty archive. At most `share` of a task's episodes are to be returns."""
        self._tasks = tasks
        self._share = share
        self._routes: list[list[Route]] = [[] for _ in range(len(tasks))]
        self._good_shares = np.zeros(len(tasks))
        """This share of each task's recent episodes made good progress, not counting returns."""

    def add(self, episode: Episode, seed: int, start: int, returned: bool) -> None:
        """Record an exploring episode, with its seed and the digest of its first state.

        `returned` says whether it began with a route.
        """
        task, tasks = episode.task, self._tasks
        if not any(guide in tasks.toward for guide in tasks.guides[task]):
            return
        goals = np.vstack([episode.desired[:1], episode.desired])
        gaps = (goals - tasks.steadied(episode.achieved))[:, tasks.masks[task]]
        distances = np.linalg.norm(gaps, axis=1)
        if not distances[0]:
            return
        covered = 1 - distances / distances[0]
        progress = float(covered.max())
        if not returned:
            change = (progress > _GOOD_PROGRESS) - self._good_shares[task]
            self._good_shares[task] += (1 - _DECAY) * change
        routes = {route.seed: route for route in self._routes[task]}
        least = routes[seed].progress + _IMPROVEMENT if seed in routes else _WORTH_KEEPING
        # From a success there is nowhere further to explore to.
        if progress > least and episode.successes[-1] != 1:
            steps = np.argmax(covered >= progress - _NEARLY)
            routes[seed] = Route(seed, start, episode.actions[:steps].copy(), progress)
            best = sorted(routes.values(), key=lambda route: -route.progress)
            self._routes[task] = best[:_KEPT_PER_TASK]

    def draw(self, task: int, random: np.random.Generator) -> Route | None:
        """Return the route with which a new episode of this task is to begin, or None."""
        routes, share = self._routes[task], self._share * (1 - self._good_shares[task] / _COMMON)
        if not routes or share <= 0 or random.random() >= share:
            return None
        route = routes[random.integers(len(routes))]
        steps = max(len(route.actions) - random.integers(_MOST_STEPS_LEFT_OUT + 1), 1)
        return route._replace(actions=route.actions[:steps])

    def state_dict(self) -> StateDict:
        """Return the routes and the statistics, for a checkpoint."""
        routes = [[route._asdict() for route in kept] for kept in self._routes]
        return {"routes": routes, "good_shares": self._good_shares}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore the archive from the result of `state_dict`."""
        self._routes = [[Route(**route) for route in kept] for kept in state["routes"]]
        self._good_shares = state["good_shares"].copy()
