<!-- A small desk arm with five joints and one hinged jaw, as cheap arms have. -->
<mujoco model="jaw arm">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.02" damping="0.4" frictionloss="0.03"/>
    <geom type="capsule" density="600" rgba="0.95 0.75 0.2 1"/>
    <position kp="60" kv="1.5" forcerange="-2.5 2.5" inheritrange="1"/>
    <default class="motor">
      <geom type="box" size="0.013 0.018 0.018" rgba="0.15 0.15 0.18 1"/>
    </default>
    <default class="jaw">
      <geom type="box"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <geom type="cylinder" size="0.045 0.02" pos="0 0 0.02" rgba="0.15 0.15 0.18 1"/>
      <body name="turret" pos="0 0 0.05">
        <joint name="pan" axis="0 0 1" range="-2 2"/>
        <geom fromto="0 0 0.015 0 0 0.05" size="0.02"/>
        <body name="upper_arm" pos="0 0 0.07">
          <joint name="shoulder" range="-1.5 1.5"/>
          <geom class="motor"/>
          <geom fromto="0 0 0 0 0 0.14" size="0.013"/>
          <body name="forearm" pos="0 0 0.15">
            <joint name="elbow" range="0.1 2.6"/>
            <geom class="motor"/>
            <geom fromto="0 0 0 0 0 0.14" size="0.011"/>
            <body name="wrist" pos="0 0 0.15">
              <joint name="pitch" range="-1.8 1.8"/>
              <geom class="motor"/>
              <body name="hand" pos="0 0 0.04">
                <joint name="roll" axis="0 0 1" range="-2.7 2.7"/>
                <geom class="motor" size="0.022 0.012 0.012" pos="0.006 0 0.002"/>
                <geom class="jaw" size="0.004 0.008 0.036" pos="-0.012 0 0.048"/>
                <body name="jaw" pos="0.018 0 0.014">
                  <joint name="jaw" range="0 1.3"/>
                  <geom class="jaw" size="0.004 0.008 0.022" pos="-0.007 0 0.02" euler="0 -0.35 0"/>
                  <geom class="jaw" size="0.004 0.008 0.016" pos="-0.0175 0 0.0545" euler="0 -0.27 0"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="pan" joint="pan"/>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
    <position name="pitch" joint="pitch"/>
    <position name="roll" joint="roll"/>
    <position name="jaw" joint="jaw" kp="15" kv="0.2" forcerange="-1.5 1.5"/>
  </actuator>
</mujoco>
