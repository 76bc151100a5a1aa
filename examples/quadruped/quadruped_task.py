"""Follow a joystick. A term is a function of the robot, so you can add your own to any of these lists."""

from rlcore.envs.terms import ComposedRobot, Gait, Joystick, endings, observations, rewards


class Task(ComposedRobot):
    xml = "quadruped.xml"
    keyframe = "first_pose"
    substeps = 4
    max_episode_steps = 400
    servo_reach = 0.93  # in rad, from the first pose
    command = Joystick(forward=1.2, sideways=0.69, turn=1.1)  # in m/s and rad/s
    gait = Gait(
        feet={  # each with its lead on the clock, in cycles
            "front_left_shin": 0.5,
            "front_right_shin": 0.0,
            "rear_left_shin": 0.0,
            "rear_right_shin": 0.5,
        },
        hertz=2.7,
        lift=0.051,  # in m
    )
    actor_sees = (
        observations.gyro,
        observations.gravity,
        observations.joint_position,
        observations.joint_velocity,
        observations.command,
        observations.clock,
    )
    critic_sees = (  # without noise or latency
        observations.base_velocity,
        observations.base_height,
        observations.foot_height,
        observations.gyro,
        observations.gravity,
        observations.joint_position,
        observations.joint_velocity,
    )
    reward_weights = {
        rewards.speed_tracking: 8.0,
        rewards.turn_tracking: 8.0,
        rewards.stepping: 3.0,
        rewards.striding: 2.5,
        rewards.alive: 1.0,
        rewards.falling: -300.0,
        rewards.tilt: -5.0,
        rewards.bounce: -1.4,
        rewards.wobble: -1.8,
        rewards.height_error: -1.5,
        rewards.posture: -6.0,
        rewards.action_rate: -1.0,
        rewards.jitter: -4.0,
        rewards.power: -2.2,
        rewards.restlessness: -2.0,
    }
    ends_when = (endings.tipped_over, endings.collapsed)

    def edit(self, spec):
        pose = [
            0.0, 0.0, 0.31, 1.0, 0.0, 0.0, 0.0, 0.07, 0.78, -1.56, -0.07, 0.78, -1.56, 0.07, 0.78, -1.56, -0.07,
            0.78, -1.56,
        ]  # fmt: skip
        spec.add_key(name="first_pose", qpos=pose)
