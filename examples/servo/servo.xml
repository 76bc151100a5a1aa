<!-- A small servo that swings a weight on a light arm. At the angle 0 the arm hangs down. -->
<mujoco model="servo">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <light pos="0 -1 1" dir="0 1 -1"/>
    <geom type="box" size="0.01 0.013 0.017" pos="0 0.015 0" contype="0" conaffinity="0"/>
    <!-- The arm's frame is upside down, so that the weight's z is the arm's length. -->
    <body name="arm" quat="0 0 1 0">
      <!-- MuJoCo's dry friction creeps by default. A gearbox's holds. -->
      <joint name="shaft" axis="0 1 0" armature="0.002" damping="0.01" frictionloss="0.01"
             solreffriction="0.01 1" solimpfriction="0.999 0.9999 0.001"/>
      <geom type="capsule" fromto="0 0 0 0 0 0.1" size="0.002" mass="0.001" contype="0" conaffinity="0"/>
      <body name="weight" pos="0 0 0.1">
        <geom type="sphere" size="0.005" mass="0.5" contype="0" conaffinity="0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="servo" joint="shaft" kp="0.3" kv="0.02" forcerange="-0.6 0.6"/>
  </actuator>
</mujoco>
