from helpers import run_python

FINE_BALL = """
import os
os.environ["MUJOCO_GL"] = "osmesa"
import gymnasium, mujoco, numpy as np
from goalrl.environments.camera import Camera
from goalrl_envs.mujoco_env import Viewer

rings, sides = 120, 240
up, around = np.meshgrid(np.linspace(0.01, 3.13, rings), np.linspace(0, 2 * np.pi, sides))
vertices = np.stack([np.sin(up) * np.cos(around), np.sin(up) * np.sin(around), np.cos(up)], -1)
corners = np.arange(sides * rings).reshape(sides, rings)[:-1, :-1].reshape(-1, 1)
spec = mujoco.MjSpec.from_string('''<mujoco><statistic extent="12"/><worldbody>
<light pos="0 0 9" castshadow="false"/><geom type="mesh" mesh="ball" contype="0" conaffinity="0"/>
</worldbody></mujoco>''')
faces = corners + [0, 1, rings, 1, rings + 1, rings]
spec.add_mesh(name="ball", uservert=vertices.ravel(), userface=faces.ravel())

class Ball(gymnasium.Env):
    model = spec.compile()
    def __init__(self):
        mujoco.mj_forward(self.model, data := mujoco.MjData(self.model))
        self.viewer = Viewer(self.model, data)
    def render(self):
        self.faces = self.model.mesh_facenum[0]
        return self.viewer.frame({"distance": 12}).astype(int)

def saved():
    mujoco.mj_saveModel(Ball.model, None, buffer := np.zeros(mujoco.mj_sizeModel(Ball.model), "u1"))
    return buffer.tobytes()

observing, filmed = Ball(), Ball()
before, whole = saved(), observing.render()
all_faces = observing.faces
Camera(observing, None, draft=True).frame()
assert (observing.render() == whole).all()
observing.viewer.close()
draft = Camera(filmed, None, draft=True).frame()
filmed.viewer.close()
assert filmed.faces < all_faces / 5, filmed.faces
assert 0 < np.abs(draft - whole).sum() < 0.05 * whole.sum()
assert saved() == before
"""


def test_a_draft_looks_alike_with_fewer_faces_and_changes_neither_model_nor_observations():
    done = run_python(FINE_BALL)
    assert done.returncode == 0, done.stderr
