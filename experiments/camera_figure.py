"""Draw docs/images/camera.png: what a student of the example arm sees in sixteen episodes."""

from contextlib import closing

import gymnasium
import numpy as np
from PIL import Image

import goalrl_envs
from scene_list import EXAMPLES

ENLARGED = 2

if __name__ == "__main__":
    file = EXAMPLES / "jaw_arm.xml"
    with closing(gymnasium.make(goalrl_envs.SCENE_ID, file=file, task="pick", vision={})) as scene:
        frames = [scene.reset(seed=seed)[0]["front"] for seed in range(16)]
    sheet = np.vstack([np.hstack(frames[:8]), np.hstack(frames[8:])])
    picture = Image.fromarray(sheet.repeat(ENLARGED, axis=0).repeat(ENLARGED, axis=1))
    picture.save(EXAMPLES.parent / "docs/images/camera.png", optimize=True)
