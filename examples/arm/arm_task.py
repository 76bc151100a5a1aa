"""Push an object to a goal. A term is a function of the robot, so you can add your own to any of these lists."""

from rlcore.envs.terms import ComposedRobot, ObjectGoal, observations, rewards


class Task(ComposedRobot):
    xml = "arm.xml"
    substeps = 4
    max_episode_steps = 200
    servo_reach = 0.8  # in rad, from the first pose
    command = ObjectGoal("cube", hand="finger", spread=0.075, tolerance=0.019)  # in m
    actor_sees = (
        observations.joint_position,
        observations.joint_velocity,
        observations.hand_to_object,
        observations.object_to_goal,
    )
    reward_weights = {
        rewards.object_at_goal: 2.0,
        rewards.hand_behind_object: 1.0,
        rewards.action_rate: -0.5,
    }
