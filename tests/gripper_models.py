"""The example arms with other grippers, which have the traits of published ones."""

import numpy as np

from scene_models import ARM, JAW_ARM, changed


def _between(text, first, last):
    return text[text.index(first) : text.index(last, text.index(first))]


def _arm_with(folder, fingers=None, ties="", motors=""):
    """The example arm with its own fingers or others, and with other couplings and motors."""
    text = ARM.read_text()
    own_fingers = _between(text, '<body name="left_finger"', "\n              </body>")
    return changed(
        ARM,
        folder,
        *(own_fingers, own_fingers if fingers is None else fingers),
        *(_between(text, "<tendon>", "<actuator>"), ties),
        *(_between(text, '<general name="gripper"', "</actuator>"), motors),
        *(_between(text, "<keyframe>", "</mujoco>"), ""),
    )


def independent_fingers(folder):
    servo = '<position name="{0}" joint="{0}" kp="300" kv="15" ctrlrange="0 0.04"/>'
    return _arm_with(folder, motors=servo.format("left") + servo.format("right"))


def torque_fingers(folder):
    ties = '<equality><joint joint1="left" joint2="right"/></equality>'
    motor = '<motor name="grip" joint="left" ctrlrange="-10 10" forcerange="-10 10"/>'
    return _arm_with(folder, ties=ties, motors=motor)


def four_bar_linkage(folder):
    """Each finger is a parallelogram, whose outer link branches off as a finger would."""
    link = '<geom type="capsule" fromto="0 0 0 0 0 .05" size=".003" contype="0" conaffinity="0"/>'
    hinge = 'axis="-1 0 0" armature="0.001" damping="0.02"'
    finger = f"""
    <body name="{{0}}_mount" pos="0 0 .024" quat="{{1}}">
      <body name="{{0}}_inner" pos="0 .012 0"><joint name="{{0}}" range="0 1" {hinge}/>{link}
        <body name="{{0}}_pad" pos="0 0 .05"><joint name="{{0}}_knuckle" {hinge}/>
          <geom type="box" size=".01 .004 .025" pos="0 -.008 .025"/></body></body>
      <body name="{{0}}_outer" pos="0 .03 0"><joint name="{{0}}_outer" {hinge}/>{link}</body>
    </body>"""
    loop = '<connect body1="{0}_outer" body2="{0}_pad" anchor="0 0 .05" solref=".008 1"/>'
    return _arm_with(
        folder,
        finger.format("left", "1 0 0 0") + finger.format("right", "0 0 0 1"),
        f"""<equality>{loop.format("left")}{loop.format("right")}
        <joint joint1="left" joint2="right" solref=".008 1"/></equality>""",
        '<position name="grip" joint="left" kp="3" kv="0.1" ctrlrange="0 1" forcerange="-1 1"/>',
    )


def wide_fingers(folder):
    """The fingers are mounted far apart, and leave a gap of 5 cm when they are closed."""
    finger = """<body name="{0}_finger" pos="0 {1}.03 .024">
    <joint name="{0}" type="slide" axis="0 {1}1 0" range="0 0.02"/>
    <geom type="box" size=".01 .005 .03" pos="0 0 .03"/></body>"""
    servo = '<position name="{0}" joint="{0}" kp="1000" kv="30" ctrlrange="0 0.02"/>'
    fingers = finger.format("left", "") + finger.format("right", "-")
    return _arm_with(folder, fingers, motors=servo.format("left") + servo.format("right"))


def hand_without_a_unit(folder):
    """This gripper's file has radians and does not say so, as if an arm were to include it."""
    finger = """<body name="{0}" pos="0 {1}.01 .03"><joint name="{0}" axis="{2}1 0 0" range="0 .6"
    damping=".05"/><geom type="box" size=".01 .004 .035" pos="0 0 .035"/></body>"""
    servo = '<position joint="{0}" kp="2" ctrlrange="0 .6"/>'
    (file := folder / "hand.xml").write_text(
        f"""<mujoco><worldbody><body name="palm"><geom type="box" size=".02 .02 .01"/>
        {finger.format("a", "", "-")}{finger.format("b", "-", "")}</body></worldbody>
        <actuator>{servo.format("a")}{servo.format("b")}</actuator></mujoco>"""
    )
    return file


def mimic_four_bar(folder, meshes=False):
    """This URDF has links that overlap where a loop closes, and a huge effort limit."""
    corners = [(-0.01, 0), (0.01, 0), (0.01, 0.05), (-0.01, 0.05)]
    (folder / "pad.obj").write_text(prism(corners, [(0, 1, 2), (0, 2, 3)], 0.008))
    link = """<link name="{0}"><inertial><mass value="0.02"/>
    <inertia ixx="1e-5" iyy="1e-5" izz="1e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="{1}"/><geometry>{2}</geometry></collision></link>"""
    joint = """<joint name="{0}" type="revolute"><parent link="{1}"/><child link="{0}"/>
    <origin xyz="{2}"/><axis xyz="{3} 0 0"/>
    <limit lower="0" upper="0.9" effort="1000" velocity="2"/>
    {4}</joint>"""
    mimic, bar = '<mimic joint="left"/>', '<box size="0.006 0.004 0.05"/>'
    pad = ("0 0 0.025", '<box size="0.02 0.008 0.05"/>')
    pad = ("0 0 0", '<mesh filename="pad.obj"/>') if meshes else pad
    parts = [link.format("palm", "0 0 0.01", '<box size="0.04 0.04 0.02"/>')]
    for name, side in (("left", 1), ("right", -1)):
        parts += [
            link.format(name, "0 0 0.025", bar),
            joint.format(name, "palm", f"0 {side * 0.004} 0.03", -side, mimic * (side < 0)),
            link.format(f"{name}_pad", *pad),
            joint.format(f"{name}_pad", name, "0 0 0.05", side, mimic),
            link.format(f"{name}_strut", *pad),
            joint.format(f"{name}_strut", "palm", f"0.008 {side * 0.004} 0.033", -side, mimic),
        ]
    (file := folder / "hand.urdf").write_text(f'<robot name="hand">{"".join(parts)}</robot>')
    return file


def suction_cup(folder):
    cup = """<body name="cup" pos="0 0 .024">
    <geom type="cylinder" size=".012 .02" pos="0 0 .02" margin=".004" gap=".004"/></body>"""
    return _arm_with(
        folder, cup, "", '<adhesion name="vacuum" body="cup" ctrlrange="0 1" gain="8"/>'
    )


def bare_flange(folder):
    return _arm_with(folder, "")


def prism(corners, triangles, depth):
    """The OBJ of a polygon in x and z, given as counterclockwise triangles, drawn out along y."""
    count = len(corners)
    lines = [f"v {x} {y} {z}" for y in (-depth / 2, depth / 2) for x, z in corners]
    faces = [*triangles, *(np.array(triangles)[:, ::-1] + count)]
    for first in range(count):
        second = (first + 1) % count
        faces += [(first, first + count, second + count), (first, second + count, second)]
    return "\n".join(lines + [f"f {a + 1} {b + 1} {c + 1}" for a, b, c in faces]) + "\n"


def concave_jaw(folder):
    """The fixed jaw and the palm are one L-shaped mesh, whose hull fills the gap of the gripper."""
    corners = [(-0.016, -0.01), (0.06, -0.01), (0.06, 0.008), (-0.008, 0.008)]
    corners += [(-0.008, 0.084), (-0.016, 0.084)]
    file = changed(
        JAW_ARM,
        folder,
        *(
            '<geom class="jaw" size="0.004 0.008 0.036" pos="-0.012 0 0.048"/>',
            '<geom type="mesh" mesh="hook"/>',
        ),
        *("<worldbody>", '<asset><mesh name="hook" file="hook.obj"/></asset><worldbody>'),
    )
    (folder / "hook.obj").write_text(
        prism(corners, [(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5)], 0.016)
    )
    return file
