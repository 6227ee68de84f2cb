"""Models with the traits of published ones."""

from collections import defaultdict

import gymnasium

import goalrl_envs  # noqa: F401
from helpers import ROOT

EXAMPLES = ROOT / "examples"
ARM, JAW_ARM, GANTRY, PLANAR_ARM, ROVER = (
    EXAMPLES / f"{name}.xml" for name in ("arm", "jaw_arm", "gantry", "planar_arm", "rover")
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


SMALL_ARM = """<body name="base" pos="{position}">
<geom type="cylinder" size=".06 .02" pos="0 0 .02"/>
<body name="turret" pos="0 0 0.1">
<joint name="pan" axis="0 0 1" range="-2.6 2.6"/><geom size="0.04"/>{on_turret}
<body name="upper_arm" pos="0 0 0.08"><joint name="shoulder" {shoulder}/>{on_upper_arm}
<geom type="capsule" fromto="0 0 0 0 0 0.3" size="0.02"/>
<body name="forearm" pos="0 0 0.3" {forearm}><joint name="elbow" {elbow}/>{on_forearm}
<geom type="capsule" fromto="0 0 0 0 0 0.28" size="0.018"/>
<body name="hand" pos="0 0 0.28"><joint name="wrist" range="-2 2"/>
<geom type="capsule" fromto="0 0 0 0 0 0.08" size="0.012"/>{on_hand}
</body></body></body></body></body>"""
SMALL_SERVOS = "".join(
    f'<position name="{joint}" joint="{joint}" kp="200" kv="20"/>'
    for joint in ("pan", "shoulder", "elbow", "wrist")
)


def small_arm(folder, actuators=SMALL_SERVOS, more="", beside="", **parts):
    """Write an arm with four joints, to whose links and file the arguments add."""
    parts = {"shoulder": 'range="-1.7 1.7"', "elbow": 'range="-2.5 2.5"'} | parts
    arm = SMALL_ARM.format_map(defaultdict(str, {"position": "0 0 0"} | parts))
    (file := folder / "small_arm.xml").write_text(
        f"""<mujoco><compiler angle="radian"/><option integrator="implicitfast" timestep="0.004"/>
        <default><joint axis="0 1 0" armature="0.02" damping="0.5"/></default>
        <worldbody>{arm}{beside}</worldbody><actuator>{actuators}</actuator>{more}</mujoco>"""
    )
    return file
