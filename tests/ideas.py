"""Plug-ins and callbacks, as users write them and as they get them wrong."""

import numpy as np

import goalrl


class Restated(goalrl.Relabeling):
    def build(self, as_goals=False):
        self.as_goals = as_goals

    def relabel(self, steps, random):
        later = random.integers(steps.indices + 1, steps.lengths + 1)
        return steps.at(later).achieved_goals if self.as_goals else later


class Constant(goalrl.Bonus):
    def build(self, value=0.5):
        self.value = value

    def rewards(self, steps):
        return np.full(len(steps), self.value)


class Corner(goalrl.GoalChoice):
    def choose(self, start, random):
        return [0.8, 0.8]


class Faulty(goalrl.Relabeling, goalrl.Bonus, goalrl.GoalChoice):
    """Sound in its first calls, and on the rank that has not been told to fail."""

    fails = True

    def build(self, fault, after=2):
        self.fault, self.calls_left = fault, after

    def answer(self, sound, *arguments):
        self.calls_left -= 1
        return FAULTS[self.fault](*arguments) if self.fails and self.calls_left < 0 else sound

    def relabel(self, steps, random):
        return self.answer(steps.lengths, steps)

    def rewards(self, steps):
        return self.answer(np.zeros(len(steps)), steps)

    def choose(self, start, random):
        return self.answer(None, start)


class Unfavoring(Restated):
    def priority(self, episode):
        return -1


FAULTS = {
    "too few": lambda steps: steps.lengths[1:],
    "too wide": lambda steps: np.zeros((len(steps), 3)),
    "nan": lambda steps: steps.achieved_goals * np.nan,
    "next episode": lambda steps: steps.lengths + 1,
    "last episode": lambda steps: steps.indices * 0 - 1,
    "fractions": lambda steps: steps.indices + 0.5,
    "final action": lambda steps: steps.at(steps.lengths).actions,
    "nothing": lambda steps: None,
    "column": lambda steps: np.zeros((len(steps), 1)),
    "infinite": lambda steps: np.full(len(steps), np.inf),
    "half a goal": lambda start: start.desired_goal[:1],
}


class Costlier(goalrl.Callback):
    """Changes each episode's physics by chance, and by how many have gone before."""

    saved = ("episodes", "evaluations")

    def __init__(self):
        self.episodes = self.evaluations = 0

    def on_episode_start(self, run, environment):
        self.episodes += 1
        cost = run.random.random() * self.episodes / 100 + run.env_steps / 1e4
        environment.unwrapped.effort_cost = cost
        run.log("cost", cost)


class Diary(goalrl.Callback):
    """Stops on one rank, and writes down on each what it was told."""

    saved = ("told",)

    def __init__(self, stopping_rank=0, stop_at=10**9):
        self.stopping_rank, self.stop_at, self.told = stopping_rank, stop_at, []

    def on_start(self, run):
        self.told.append("start")

    def on_episode_start(self, run, environment):
        self.told.append("episode start")

    def on_episode_end(self, run, episode):
        self.told.append("episode end")

    def on_evaluation(self, run, report):
        self.told.append("evaluation")

    def on_progress(self, run, progress):
        run.log("rank", run.rank)
        if run.rank == self.stopping_rank and run.env_steps >= self.stop_at:
            run.stop()

    def on_end(self, run):
        (run.folder / f"told-{run.rank}").write_text("\n".join(self.told))
