<mujoco model="gantry">
  <option timestep="0.004" integrator="implicitfast"/>
  <worldbody>
    <light pos="0 0 2" castshadow="false"/>
    <geom name="table" type="box" size="0.5 0.4 0.02" pos="0 0 0.38" friction="0.4" rgba="0.8 0.7 0.5 1"/>
    <body name="bridge" pos="0 0 0.65">
      <joint name="x" type="slide" axis="1 0 0" range="-0.42 0.42" damping="2"/>
      <geom type="box" size="0.02 0.4 0.02" mass="2" rgba="0.3 0.3 0.35 1"/>
      <body name="carriage">
        <joint name="y" type="slide" axis="0 1 0" range="-0.33 0.33" damping="2"/>
        <geom type="box" size="0.04 0.04 0.03" mass="0.7" rgba="0.9 0.6 0.1 1"/>
        <geom name="pin" type="cylinder" size="0.012 0.12" pos="0 0 -0.125" mass="0.1"/>
      </body>
    </body>
    <body name="puck" pos="0.1 0 0.415">
      <freejoint/>
      <geom type="cylinder" size="0.03 0.015" mass="0.15" friction="0.4" rgba="0.1 0.1 0.1 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="x" joint="x" kv="80" ctrlrange="-0.4 0.4"/>
    <velocity name="y" joint="y" kv="40" ctrlrange="-0.4 0.4"/>
  </actuator>
</mujoco>
