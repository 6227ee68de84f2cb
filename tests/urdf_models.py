"""A small URDF arm and two grippers, with the traits of published ones."""

import itertools
import struct

FACES = [(0, 1, 3), (0, 3, 2), (4, 6, 7), (4, 7, 5), (0, 4, 5), (0, 5, 1)]
FACES += [(2, 3, 7), (2, 7, 6), (0, 2, 6), (0, 6, 4), (1, 5, 7), (1, 7, 3)]


def box_stl(width, height, text=False):
    """A box that stands on the origin."""
    corners = list(itertools.product((-width, width), (-width, width), (0, height)))
    triangles = [[corners[index] for index in face] for face in FACES]
    if text:
        loops = ("".join("vertex {} {} {}\n".format(*at) for at in face) for face in triangles)
        facets = (f"facet normal 0 0 0\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
        return f"solid box\n{''.join(facets)}endsolid box\n".encode()
    rows = (struct.pack("<12fH", 0, 0, 0, *itertools.chain(*face), 0) for face in triangles)
    return bytes(80) + struct.pack("<I", len(FACES)) + b"".join(rows)


def inertial(mass, length):
    across, along = mass * length**2 / 12 + mass * 1e-4, mass * 2e-4
    return (
        f'<inertial><origin xyz="0 0 {length / 2}"/><mass value="{mass}"/><inertia '
        f'ixx="{across:.4g}" iyy="{across:.4g}" izz="{along:.4g}" ixy="0" ixz="0" iyz="0"/>'
        "</inertial>"
    )


def link(name, mass, length, width=0.02):
    shape = (
        f'<origin xyz="0 0 {length / 2}"/>'
        f'<geometry><box size="{2 * width} {2 * width} {length}"/></geometry>'
    )
    return (
        f'<link name="{name}">{inertial(mass, length)}'
        f"<visual>{shape}</visual><collision>{shape}</collision></link>\n"
    )


def joint(name, kind, parent, child, xyz, axis="0 0 1", more=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}"/><axis xyz="{axis}"/>{more}</joint>\n'
    )


def limit(effort, velocity, low=-2.5, high=2.5):
    return f'<limit effort="{effort}" velocity="{velocity}" lower="{low}" upper="{high}"/>'


def mesh(kind, path):
    return f'<{kind}><geometry><mesh filename="{path}"/></geometry></{kind}>'


PACKAGE = "package://arm_description/meshes"
BASE_VISUAL, BASE_COLLISION = f"{PACKAGE}/visual/base.stl", f"{PACKAGE}/collision/base.stl"
ARM_URDF = (
    '<?xml version="1.0"?>\n<!-- Made from /home/alice/arm.urdf.xacro, with <xacro:if> -->\n'
    '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">\n'
    f'<link name="base">{mesh("visual", BASE_VISUAL)}{mesh("collision", BASE_COLLISION)}</link>\n'
    + link("turret", 1.0, 0.06)
    + link("upper", 0.8, 0.25)
    + link("fore", 0.5, 0.22)
    + link("wrist", 0.2, 0.06)
    + link("hand", 0.1, 0.03)
    + '<link name="tool0"/>\n'
    + joint("pan", "revolute", "base", "turret", "0 0 0.07", more=limit(20, 2))
    + joint("lift", "revolute", "turret", "upper", "0 0 0.06", "0 1 0", limit(21, 2.1))
    + joint("elbow", "revolute", "upper", "fore", "0 0 0.25", "0 1 0", limit(10, 2.5))
    + joint("pitch", "revolute", "fore", "wrist", "0 0 0.22", "0 1 0", limit(4, 3))
    + joint("roll", "continuous", "wrist", "hand", "0 0 0.06", more=limit(3, 4, -1, 1))
    + joint("tool_joint", "fixed", "hand", "tool0", "0 0 0.035")
    + '<gazebo><plugin filename="$(find arm)/libcontrol.so"/></gazebo>\n</robot>\n'
)
MIMIC = '<mimic joint="left" multiplier="-1" offset="-0.005"/>'
GRIPPER_URDF = (
    f'<robot name="gripper"><link name="base">{inertial(0.2, 0.03)}'
    f"{mesh('collision', 'base.stl')}</link>\n"
    + link("left_finger", 0.01, 0.05, 0.004)
    + link("right_finger", 0.01, 0.05, 0.004)
    + joint(
        "left",
        "prismatic",
        "base",
        "left_finger",
        "0 0.005 0.03",
        "0 1 0",
        limit(30, 0.1, 0.001, 0.03),
    )
    + joint(
        "right",
        "prismatic",
        "base",
        "right_finger",
        "0 0 0.03",
        "0 1 0",
        limit(30, 0.1, 0, 0.03) + MIMIC,
    )
    + "</robot>"
)
GRIPPER_MJCF = """<mujoco>
  <option cone="elliptic" impratio="10" timestep="0.001"/>
  <default>
    <geom type="box" friction="1.7"/>
    <default class="finger"><joint type="slide" range="0 .03" damping="5" armature=".1"/></default>
  </default>
  <asset><mesh file="base.stl"/></asset>
  <worldbody>
    <light/><geom type="plane" size="1 1 1"/>
    <body name="toy" pos="1 0 0"><freejoint/><geom size="0.01 0.01 0.01"/></body>
    <body name="base" childclass="finger">
      <geom name="shell" type="mesh" mesh="base"/><site name="pinch" pos="0 0 0.07"/>
      <body pos="0 .005 .055"><joint name="left" axis="0 1 0"/><geom size=".004 .004 .02"/></body>
      <body pos="0 -.005 .055"><joint name="right" axis="0 -1 0"/><geom size=".004 .004 .02"/>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="right" joint2="left"/></equality>
  <actuator><position name="pan" joint="left" kp="500" ctrlrange="0 0.03"/></actuator>
  <keyframe><key name="home" qpos="1 0 0 1 0 0 0 0.02 0.02"/></keyframe>
</mujoco>"""


def write_file(path, content, *pairs):
    """Write the content with each old text replaced by the new."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in content
        content = content.replace(old, new)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def arm_package(folder, *pairs, name="arm_description"):
    """The arm as a ROS package, whose two meshes have the same base name."""
    write_file(folder / name / "meshes" / "visual" / "base.stl", box_stl(0.05, 0.07))
    write_file(folder / name / "meshes" / "collision" / "base.stl", box_stl(0.06, 0.08))
    return write_file(folder / name / "urdf" / "arm.urdf", ARM_URDF, *pairs)


def gripper_file(folder, kind, *pairs):
    write_file(folder / "gripper" / "base.stl", box_stl(0.035, 0.03))
    text = GRIPPER_URDF if kind == "urdf" else GRIPPER_MJCF
    return write_file(folder / "gripper" / f"gripper.{kind}", text, *pairs)
