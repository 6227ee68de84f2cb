"""Models with the traits of published ones."""

import gymnasium

import goalrl_envs  # noqa: F401
from helpers import ROOT

EXAMPLES = ROOT / "examples"
ARM, GANTRY, PLANAR_ARM, ROVER = (
    EXAMPLES / f"{name}.xml" for name in ("arm", "gantry", "planar_arm", "rover")
)
CUBE = {"cube": {"shape": "box", "size": 0.025}}
REACH, PUSH = {"move": "flange"}, {"move": "cube", "tool": "palm", "objects": CUBE}
EXACT = {"randomize": {"delay": 0, "position_noise": 0, "joint_offset": 0}}
FOOT = "v -.08 -.08 0\nv .08 -.08 0\nv 0 .08 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n"


def make(file, **settings):
    return gymnasium.make("goalrl/Scene-v0", file=file, disable_env_checker=True, **settings)


def changed(file, folder, *pairs):
    """A copy with each old text replaced by the new."""
    text = file.read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    folder.mkdir(parents=True, exist_ok=True)
    (copy := folder / file.name).write_text(text)
    return copy


def published_arm(folder, meshdir="../meshes"):
    """The arm, included by another file, with a mesh that lies outside its folder."""
    text = ARM.read_text()
    mesh = text[text.index("<mesh ") : text.index("</asset>")]
    compiler = f'<compiler meshdir="{meshdir}"'
    changed(ARM, folder / "robot", mesh, '<mesh file="foot.obj"/>', "<compiler", compiler)
    (folder / "meshes").mkdir()
    (folder / "meshes" / "foot.obj").write_text(FOOT)
    (folder / "robot" / "notes.txt").write_text("private")
    main = folder / "robot" / "scene.xml"
    main.write_text(
        '<mujoco><!-- <include file="notes.txt"/> --><include file="arm.xml"/></mujoco>'
    )
    return main


def play(environment, act, seed, **options):
    """The last observation and info."""
    (observation, _), ended = environment.reset(seed=seed, options=options), False
    while not ended:
        observation, _, _, ended, info = environment.step(act(observation))
    return observation, info


def success(environment, act, episodes):
    return sum(play(environment, act, seed)[1]["is_success"] for seed in range(episodes)) / episodes
