<!-- Only a robot, as published models are: no floor, and nothing to work on. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.004" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.05" damping="0.5"/>
    <geom type="capsule" rgba="0.85 0.85 0.9 1"/>
    <general biastype="affine" gainprm="900" biasprm="0 -900 -90" forcerange="-60 60"/>
    <default class="wrist">
      <general gainprm="200" biasprm="0 -200 -20" forcerange="-12 12"/>
    </default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.04" armature="0.02" damping="2"/>
      <geom type="box" size="0.01 0.006 0.03" pos="0 0.006 0.03" rgba="0.2 0.2 0.25 1"/>
    </default>
  </default>

  <asset>
    <mesh name="foot" vertex="-0.08 -0.08 0  0.08 -0.08 0  0.08 0.08 0  -0.08 0.08 0
                              -0.05 -0.05 0.1  0.05 -0.05 0.1  0.05 0.05 0.1  -0.05 0.05 0.1"/>
  </asset>

  <worldbody>
    <body name="base">
      <geom type="mesh" mesh="foot" rgba="0.2 0.2 0.25 1"/>
      <body name="turret" pos="0 0 0.1">
        <joint name="pan" axis="0 0 1" range="-2.9 2.9"/>
        <geom fromto="0 0 0.05 0 0 0.15" size="0.045" rgba="0.2 0.45 0.75 1"/>
        <body name="upper_arm" pos="0 0 0.15">
          <joint name="shoulder" range="-1.7 1.7"/>
          <geom fromto="0 0 0 0 0 0.42" size="0.035"/>
          <body name="forearm" pos="0 0 0.42">
            <joint name="elbow" range="0.15 2.8"/>
            <geom fromto="0 0 0 0 0 0.4" size="0.028"/>
            <body name="wrist" pos="0 0 0.4">
              <joint name="pitch" range="-2 2"/>
              <geom fromto="0 0 0 0 0 0.05" size="0.028" rgba="0.2 0.45 0.75 1"/>
              <body name="palm" pos="0 0 0.08">
                <joint name="roll" axis="0 0 1"/>
                <geom type="box" size="0.02 0.055 0.012" pos="0 0 0.012"/>
                <site name="flange"/>
                <body name="left_finger" pos="0 0 0.024" childclass="finger">
                  <joint name="left"/>
                  <geom/>
                </body>
                <body name="right_finger" pos="0 0 0.024" quat="0 0 0 1" childclass="finger">
                  <joint name="right"/>
                  <geom/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <tendon>
    <fixed name="fingers">
      <joint joint="left" coef="0.5"/>
      <joint joint="right" coef="0.5"/>
    </fixed>
  </tendon>
  <equality>
    <joint joint1="left" joint2="right"/>
  </equality>

  <actuator>
    <general name="pan" joint="pan" ctrlrange="-2.9 2.9"/>
    <general name="shoulder" joint="shoulder" ctrlrange="-1.7 1.7"/>
    <general name="elbow" joint="elbow" ctrlrange="0.15 2.8"/>
    <general name="pitch" joint="pitch" class="wrist" ctrlrange="-2 2"/>
    <general name="roll" joint="roll" class="wrist"/>
    <!-- From 0, closed, to 255, open. -->
    <general name="gripper" tendon="fingers" ctrlrange="0 255" gainprm="0.031372549"
             biasprm="0 -200 -15"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.1 1.5 1.54 0 0.04 0.04" ctrl="0 0.1 1.5 1.54 0 255"/>
  </keyframe>
</mujoco>
