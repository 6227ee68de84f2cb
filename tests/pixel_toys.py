"""The point of `toys`, seen through a camera."""

import gymnasium
import numpy as np
from gymnasium import spaces

from toys import Point

# The achieved goal would tell the policy where the point is.
BLIND = {"learner.sees_achieved_goal": False, "env.max_episode_steps": 15}


class Spot(gymnasium.ObservationWrapper):
    """The observation is an image alone. A frame around it shows how far it was shifted."""

    def __init__(self, brightness=255, side=24):
        super().__init__(Point())
        self.brightness, self.places = brightness, np.linspace(-1.4, 1.4, side)
        image = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = spaces.Dict(dict(self.observation_space) | {"observation": image})

    def observation(self, observation):
        x, y = np.exp(-20 * (self.places - observation["observation"][:, None]) ** 2)
        edges = np.abs(self.places) > 1.1
        planes = np.broadcast_arrays(np.outer(x, y), edges, edges[:, None])
        return observation | {"observation": np.uint8(self.brightness * np.dstack(planes))}


class SpotWithState(Spot):
    privileged_keys = ("position",)

    def __init__(self, **options):
        super().__init__(**options)
        keys = dict(self.observation_space)
        keys |= {"camera": keys.pop("observation"), "position": keys["achieved_goal"]}
        self.observation_space = spaces.Dict(keys)

    def observation(self, observation):
        seen = super().observation(observation)
        seen["camera"], seen["position"] = seen.pop("observation"), observation["observation"]
        return seen


class TwoSpots(Spot):
    """The goal is a second spot in the image, so only their offset matters."""

    def __init__(self):
        super().__init__()
        self.observation_space = self.observation_space["observation"]

    def observation(self, observation):
        point, goal = (
            super(TwoSpots, self).observation({"observation": observation[key]})["observation"]
            for key in ("observation", "desired_goal")
        )
        return np.dstack([point[..., 0], goal[..., 0], 0 * goal[..., 0]])


gymnasium.register("Spot-v0", Spot, max_episode_steps=15)
