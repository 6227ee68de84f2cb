<mujoco model="rover">
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <default class="wheel">
      <joint axis="0 1 0" damping="0.01" armature="0.002"/>
      <geom type="cylinder" size="0.05 0.012" zaxis="0 1 0" mass="0.15" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>
  <worldbody>
    <light pos="0 0 3" castshadow="false"/>
    <geom name="ground" type="plane" size="3 3 0.1" rgba="0.7 0.75 0.7 1"/>
    <body name="base" pos="0 0 0.05">
      <freejoint/>
      <geom type="box" size="0.13 0.08 0.02" pos="-0.04 0 0" mass="1.5" rgba="0.8 0.3 0.2 1"/>
      <geom name="caster" size="0.02" pos="-0.14 0 -0.03" mass="0.05" condim="1" priority="1"/>
      <body pos="0 0.1 0" childclass="wheel">
        <joint name="left"/>
        <geom/>
      </body>
      <body pos="0 -0.1 0" childclass="wheel">
        <joint name="right"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity name="left" joint="left" kv="0.1" ctrlrange="-12 12" forcerange="-0.4 0.4"/>
    <velocity name="right" joint="right" kv="0.1" ctrlrange="-12 12" forcerange="-0.4 0.4"/>
  </actuator>
  <sensor>
    <jointvel name="left speed" joint="left"/>
    <jointvel name="right speed" joint="right"/>
  </sensor>
</mujoco>
