"""How near HandReach-v3's hand can get to its goals: python experiments/hand_limits.py

For each goal it seeks the constant action that ends nearest, by least squares in the simulator.
Needs: pip install ".[benchmark]"
"""

import json

import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np
from scipy.optimize import least_squares

from result_files import RESULTS

FINGERS = {"first": "ff", "middle": "mf", "ring": "rf", "little": "lf"}
GOALS_EACH, STARTS, STEPS = 5, 8, 20


def nearest_pose(hand, random):
    """As a start: joints within their ranges, and the last two of a finger bent alike."""
    model, data = hand.model, hand.data
    tips = [model.site(f"robot0:S_{name}tip").id for name in (*FINGERS.values(), "th")]
    last = np.array([model.joint(f"robot0:{name.upper()}J0").id for name in FINGERS.values()])

    def gaps(pose):
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        return np.r_[data.site_xpos[tips].ravel() - hand.goal, 0.1 * (pose[last] - pose[last - 1])]

    bounds = model.jnt_range.T
    fits = (least_squares(gaps, random.uniform(*bounds), bounds=bounds) for _ in range(STARTS))
    return min(fits, key=lambda fit: fit.cost).x


def least_distance(hand, seed, random):
    def gaps(action):
        hand.reset(seed=seed)
        return [hand.step(action) for _ in range(STEPS)][-1][0]["achieved_goal"] - hand.goal

    low, high = hand.model.actuator_ctrlrange.T
    targets = nearest_pose(hand, random)[hand.model.actuator_trnid[:, 0]]
    start = (2 * (targets - low) / (high - low) - 1).clip(-0.99, 0.99)

    def slopes(action):
        here, nudges = gaps(action), np.diag(np.where(action > 0, -0.02, 0.02))
        return np.transpose([(gaps(action + nudge) - here) / nudge.sum() for nudge in nudges])

    return np.linalg.norm(least_squares(gaps, start, slopes, (-1, 1), max_nfev=15).fun)


def main():
    gymnasium.register_envs(gymnasium_robotics)
    hand, random = gymnasium.make("HandReach-v3").unwrapped, np.random.default_rng(0)
    distances, seed = {name: [] for name in FINGERS}, 0
    while any(len(own) < GOALS_EACH for own in distances.values()):
        seen, _ = hand.reset(seed=(seed := seed + 1))
        ways = np.linalg.norm((hand.goal - seen["achieved_goal"]).reshape(5, 3), axis=1)[:4]
        own = distances[list(FINGERS)[ways.argmax()]]
        if ways.max() > hand.distance_threshold and len(own) < GOALS_EACH:
            own.append(round(1000 * least_distance(hand, seed, random), 1))
    print(text := json.dumps({"millimetres": distances}))
    (RESULTS / "hand-limits.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
