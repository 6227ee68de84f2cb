<!-- The example arm, with a wall in front of it. -->
<mujoco model="arm and wall">
  <include file="arm.xml"/>
  <worldbody>
    <geom name="wall" type="box" size="0.06 0.005 0.02" pos="0.5 0 0.02" rgba="0.6 0.35 0.25 1"/>
  </worldbody>
</mujoco>
