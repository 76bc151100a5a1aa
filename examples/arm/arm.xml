<!-- A desktop arm on three position servos, beside a cube. Only its forearm and its finger touch anything. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <joint axis="0 1 0" damping="0.1" armature="0.01"/>
    <position kp="20" kv="1.5" forcerange="-5 5" inheritrange="1"/>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.85 0.95" rgb2="1 1 1" width="32" height="192"/>
  </asset>

  <worldbody>
    <light directional="true" dir="0.3 0.4 -1" castshadow="false"/>
    <camera name="front" pos="0.6 -0.6 0.45" xyaxes="0.83 0.55 0 -0.25 0.38 0.89"/>
    <geom name="table" type="plane" size="0.8 0.8 0.1" conaffinity="1" friction="0.5" rgba="0.8 0.8 0.8 1"/>
    <body name="turret" pos="0 0 0.15">
      <joint name="yaw" axis="0 0 1" range="-2 2"/>
      <geom type="cylinder" fromto="0 0 -0.15 0 0 0" size="0.04" mass="0.5"/>
      <body name="upper_arm">
        <joint name="shoulder" range="-1.9 0.3"/>
        <geom fromto="0 0 0 0.25 0 0" size="0.018" mass="0.2" rgba="0.9 0.55 0.15 1"/>
        <body name="forearm" pos="0.25 0 0">
          <joint name="elbow" range="0.3 2.8"/>
          <geom fromto="0 0 0 0.28 0 0" size="0.008" mass="0.08" contype="1" friction="0.5"/>
          <geom name="finger" type="sphere" pos="0.28 0 0" size="0.012" mass="0.02" contype="1" friction="0.5"/>
        </body>
      </body>
    </body>
    <body name="cube" pos="0.3 0 0.025">
      <freejoint/>
      <geom name="cube" type="box" size="0.025 0.025 0.025" mass="0.1" contype="1" conaffinity="1" friction="0.5" rgba="0.2 0.45 0.8 1"/>
    </body>
  </worldbody>

  <actuator>
    <position name="yaw" joint="yaw"/>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>

  <keyframe>
    <key name="ready" qpos="0 -0.9 2 0.3 0 0.025 1 0 0 0" ctrl="0 -0.9 2"/>
  </keyframe>
</mujoco>
