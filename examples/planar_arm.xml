<mujoco model="planar arm">
  <option timestep="0.0025"/>
  <default>
    <joint axis="0 0 1" armature="0.01" damping="0.3"/>
    <geom type="capsule" size="0.018" rgba="0.3 0.5 0.8 1"/>
  </default>
  <worldbody>
    <light pos="0.3 0 1.5" castshadow="false"/>
    <geom name="table" type="plane" size="1 1 0.1" friction="0.3" rgba="0.85 0.85 0.8 1"/>
    <body name="upper_arm" pos="0 0 0.1">
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0.35 0 0"/>
      <body name="forearm" pos="0.35 0 0">
        <joint name="elbow" range="-160 160"/>
        <geom fromto="0 0 0 0.33 0 0"/>
        <body name="peg" pos="0.33 0 0">
          <geom fromto="0 0 0 0 0 -0.08" size="0.012" rgba="0.9 0.5 0.1 1"/>
        </body>
      </body>
    </body>
    <body name="puck" pos="0.38 0.12 0.02">
      <freejoint/>
      <geom type="cylinder" size="0.025 0.02" mass="0.1" friction="0.3" rgba="0.1 0.1 0.1 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="shoulder" joint="shoulder" ctrlrange="-3 3"/>
    <motor name="elbow" joint="elbow" ctrlrange="-1.5 1.5"/>
  </actuator>
</mujoco>
