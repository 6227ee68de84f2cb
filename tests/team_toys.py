"""Tiny teams. `pettingzoo:team_toys` with `kind` names one."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from goalrl_envs.common import goal_space

ODD_NAMES = ["../up $x_1$ 成功", "=success/1", "=success:1"]


def box(size, low=-1.0, high=1.0):
    return spaces.Box(low, high, (size,))


class Toy(ParallelEnv):
    metadata = {"render_modes": []}  # noqa: RUF012
    render_mode = None
    max_cycles = 4

    def __init__(self, observed, actions):
        self.possible_agents = list(observed)
        self.observed, self.actions = observed, actions

    def observation_space(self, agent):
        return self.observed[agent]

    def action_space(self, agent):
        return self.actions[agent]

    def reset(self, seed=None, options=None):
        self.random, self.steps = np.random.default_rng(seed), 0
        self.agents = self.begin()
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions[agent].contains(actions[agent]) for agent in actions)
        self.steps += 1
        rewards, ended = self.advance(actions)
        over, shown = self.steps >= self.max_cycles, list(rewards)
        self.agents = [] if over else [agent for agent in shown if agent not in ended]
        terminations = {agent: agent in ended for agent in shown}
        infos = {agent: self.info() for agent in shown}
        return self.observe(shown), rewards, terminations, dict.fromkeys(shown, over), infos

    def begin(self):
        return list(self.possible_agents)

    def info(self):
        return {}


class Echo(Toy):
    """Each should repeat its own cue, one as a number and one as a choice. Both pay for both."""

    def __init__(self):
        super().__init__(
            {"dial": box(1), "button": spaces.Discrete(3)},
            {"dial": box(1, 0, 4), "button": spaces.Discrete(3, start=1)},
        )

    def advance(self, actions):
        missed = abs(actions["dial"][0] - 2 - self.cues["dial"][0])
        return dict.fromkeys(
            self.agents, -missed - (actions["button"] - 1 != self.cues["button"])
        ), ()

    def observe(self, agents):
        dial = self.random.uniform(-1, 1, 1).astype(np.float32)
        self.cues = {"dial": dial, "button": self.random.integers(3)}
        return self.cues


class Drowned(Toy):
    """The quiet one should repeat its cue. What the loud one does changes its pay far more."""

    def __init__(self):
        super().__init__(*[dict.fromkeys(("quiet", "loud"), box(1))] * 2)

    def advance(self, actions):
        missed = abs(actions["quiet"][0] - self.cues["quiet"][0] / 2)
        loud = -abs(actions["loud"][0] - self.cues["loud"][0])
        return {"quiet": 30 * actions["loud"][0] - missed, "loud": loud}, ()

    def observe(self, agents):
        self.cues = {agent: self.random.uniform(-1, 1, 1).astype(np.float32) for agent in agents}
        return self.cues


class Plotter(Toy):
    """Each moves the pen along its own two axes, toward a goal that chance hardly ever meets."""

    max_cycles = 10

    def __init__(self, stray=False, quitter=False):
        observed = goal_space(box(4, -9, 9), box(4, -9, 9))
        super().__init__(dict.fromkeys("ab", observed), dict.fromkeys("ab", box(2)))
        self.stray, self.quitter = stray, quitter

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.25) - 1.0

    def begin(self):
        self.pen, self.goal = self.random.uniform(-1, 1, (2, 4)).astype(np.float32)
        return super().begin()

    def advance(self, actions):
        self.pen = self.pen + 0.4 * np.concatenate(
            [actions.get(one, [0, 0]) for one in "ab"], dtype=np.float32
        )
        self.reward = self.compute_reward(self.pen, self.goal, {})
        return dict.fromkeys(self.agents, self.reward), ["b"] * (self.quitter and self.steps == 2)

    def info(self):
        return {"is_success": self.reward == 0}

    def observe(self, agents):
        seen = {"observation": self.pen, "achieved_goal": self.pen}
        return {
            one: seen | {"desired_goal": self.goal + (self.stray and one == "b")} for one in agents
        }


class Motley(Toy):
    """Unlike spaces and a state. The second leaves after two steps, and the third joins after one.

    Agent k is paid k + 1 a step.
    """

    state_space = box(2, 0, 9)

    def __init__(self, names=("eye", "hand", 7)):
        picture = spaces.Box(0, 255, (6, 6, 3), np.uint8)
        observed = [
            spaces.Dict(picture=picture, tilt=box(2)),
            spaces.Discrete(3, start=2),
            box(3, 1, 2),
        ]
        mixed = spaces.Dict(grip=spaces.Discrete(2), reach=box(2, -1, 3))
        actions = [spaces.MultiDiscrete([2, 3]), mixed, box(1)]
        super().__init__(*(dict(zip(names, own, strict=True)) for own in (observed, actions)))

    def begin(self):
        return self.possible_agents[:2]

    def advance(self, actions):
        shown = self.agents + self.possible_agents[2:] * (self.steps == 1)
        paid = {agent: self.possible_agents.index(agent) + 1.0 for agent in shown}
        return paid, self.possible_agents[1:2] * (self.steps == 2)

    def observe(self, agents):
        for agent in agents:
            self.observed[agent].seed(int(self.random.integers(2**31)))
        return {agent: self.observed[agent].sample() for agent in agents}

    def state(self):
        return np.array([self.steps, self.random.random()], np.float32)


class Crowd(Toy):
    """Like agents, of whom the first is paid 1 and the last -1 on every fourth step."""

    def __init__(self, count=3, choices=0):
        names = [f"agent_{number}" for number in range(count)]
        actions = spaces.Discrete(choices) if choices else box(2)
        super().__init__(dict.fromkeys(names, box(2)), dict.fromkeys(names, actions))

    def advance(self, actions):
        rewards = dict.fromkeys(self.agents, 0.0)
        if self.steps == 4:
            rewards |= {self.agents[0]: 1.0, self.agents[-1]: -1.0}
        return rewards, ()

    def observe(self, agents):
        return {agent: self.random.uniform(-1, 1, 2).astype(np.float32) for agent in agents}


class Lottery(Toy):
    """Each is paid for repeating its cue, and pays for missing it, but only on one step in 200."""

    def __init__(self):
        super().__init__(dict.fromkeys("ab", box(2)), dict.fromkeys("ab", box(1)))

    def advance(self, actions):
        missed = {one: abs(actions[one][0] - self.cues[one][0] / 2) for one in self.agents}
        return {one: self.cues[one][1] * (0.5 - missed[one]) for one in self.agents}, ()

    def observe(self, agents):
        counts = self.random.random() < 0.005
        self.cues = {one: np.float32([self.random.uniform(-1, 1), counts]) for one in agents}
        return self.cues


class Careless(Crowd):
    """The first crashes at once, and the other then succeeds. Its state needs a reset."""

    def __init__(self):
        super().__init__(2)

    def advance(self, actions):
        return dict.fromkeys(self.agents, 0.0), ["agent_0"]

    def info(self):
        return {"is_success": self.steps > 1}

    def state(self):
        return np.zeros(2) + self.steps


def parallel_env(kind, **options):
    return globals()[kind](**options)
