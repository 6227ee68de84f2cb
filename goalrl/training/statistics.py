"""Counts and means of what happens in training."""

from goalrl.core.data import EpisodeResult, Experience, Score
from goalrl.core.protocols import Communicator
from goalrl.core.state import StateDict


class TrainingStatistics:
    """A rank's episodes count once the ranks have shared them, so that all have the same."""

    def __init__(self) -> None:
        self._episodes = 0
        self._dropped_episodes = 0
        self._sums: dict[str, list[float]] = {}
        """Each figure's sum and count."""
        self._unshared: list[EpisodeResult] = []
        self._unshared_dropped = 0

    def add(self, experience: Experience) -> None:
        if experience.result is not None:
            self._unshared.append(experience.result)
        self._unshared_dropped += experience.dropped
        for name, value in experience.metrics.items():
            self.log(name, value)

    def log(self, name: str, value: float) -> None:
        total, count = self._sums.get(f"train/{name}", (0, 0))
        self._sums[f"train/{name}"] = [total + value, count + 1]

    def share(self, communicator: Communicator, ready: bool) -> tuple[list[EpisodeResult], bool]:
        """All ranks' new results and, in the same message, whether all are `ready`."""
        shares = communicator.gather((self._unshared, self._unshared_dropped, ready))
        self._unshared, self._unshared_dropped = [], 0
        results = [result for own, _, _ in shares for result in own]
        self._episodes += len(results)
        self._dropped_episodes += sum(dropped for _, dropped, _ in shares)
        for result in results:
            self.log("mean_return", result.score.total_reward)
            if result.score.success is not None:
                self.log("success_rate", result.score.success)
        return results, all(ready for _, _, ready in shares)

    def take_metrics(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self._sums.items()}
        self._sums = {}
        return {"episodes": self._episodes, "dropped_episodes": self._dropped_episodes, **means}

    def shared_state(self) -> StateDict:
        return {
            "episodes": self._episodes,
            "dropped_episodes": self._dropped_episodes,
            "sums": self._sums,
        }

    def load_shared_state(self, state: StateDict) -> None:
        self._episodes, self._dropped_episodes = state["episodes"], state["dropped_episodes"]
        self._sums = dict(state["sums"])

    def unshared_state(self) -> StateDict:
        return {"results": self._unshared, "dropped": self._unshared_dropped}

    def load_unshared_states(self, states: list[StateDict]) -> None:
        self._unshared = [
            EpisodeResult(task, Score(*score), succeeded)
            for state in states
            for task, score, succeeded in state["results"]
        ]
        self._unshared_dropped = sum(state["dropped"] for state in states)
