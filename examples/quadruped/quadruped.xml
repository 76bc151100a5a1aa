<!-- An 11 kg quadruped on twelve position servos. Only its feet touch the floor. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <joint axis="0 1 0" damping="0.2" armature="0.01"/>
    <position kp="35" kv="0.6" forcerange="-24 24" inheritrange="1"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.8 0.8"/>
      <geom type="cylinder" size="0.04" mass="0.6"/>
    </default>
    <default class="thigh">
      <joint range="-0.6 2.4"/>
      <geom fromto="0 0 0 0 0 -0.2" size="0.02" mass="0.7" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="knee">
      <joint range="-2.6 -0.7"/>
    </default>
    <default class="shin">
      <geom fromto="0 0 0 0 0 -0.2" size="0.012" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" contype="1" priority="1" friction="0.8"/>
    </default>
  </default>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.85 0.95" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.8 0.8" rgb2="0.68 0.7 0.72" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>

  <worldbody>
    <light directional="true" dir="0.3 0.4 -1" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 0.1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.43">
      <freejoint name="base"/>
      <camera name="chase" mode="track" pos="0.35 -1 0.3" xyaxes="0.94 0.33 0 -0.12 0.35 0.93"/>
      <geom type="box" size="0.22 0.07 0.05" mass="5" rgba="0.9 0.55 0.15 1"/>
      <body name="front_left_hip" pos="0.19 0.06 0">
        <joint name="front_left_hip" class="hip"/>
        <geom class="hip" fromto="0 0 0 0 0.06 0"/>
        <body name="front_left_thigh" pos="0 0.07 0">
          <joint name="front_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.06 0">
        <joint name="front_right_hip" class="hip"/>
        <geom class="hip" fromto="0 0 0 0 -0.06 0"/>
        <body name="front_right_thigh" pos="0 -0.07 0">
          <joint name="front_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.06 0">
        <joint name="rear_left_hip" class="hip"/>
        <geom class="hip" fromto="0 0 0 0 0.06 0"/>
        <body name="rear_left_thigh" pos="0 0.07 0">
          <joint name="rear_left_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_left_shin" pos="0 0 -0.2">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.06 0">
        <joint name="rear_right_hip" class="hip"/>
        <geom class="hip" fromto="0 0 0 0 -0.06 0"/>
        <body name="rear_right_thigh" pos="0 -0.07 0">
          <joint name="rear_right_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_right_shin" pos="0 0 -0.2">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_thigh" joint="front_left_thigh"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_thigh" joint="front_right_thigh"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_thigh" joint="rear_left_thigh"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_thigh" joint="rear_right_thigh"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>

  <keyframe>
    <key name="standing" qpos="0 0 0.31 1 0 0 0 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6" ctrl="0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6"/>
  </keyframe>
</mujoco>
