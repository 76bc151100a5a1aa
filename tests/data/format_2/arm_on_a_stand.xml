<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="1 1 0.1"/>
    <body name="base" pos="0 0 0.12">
      
      <geom type="box" size="0.1 0.1 0.05"/>
      <body name="arm" pos="0 0 0.1">
        <joint name="elbow" axis="0 1 0" damping="0.2"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="elbow" ctrlrange="-1 1"/></actuator>
</mujoco>
