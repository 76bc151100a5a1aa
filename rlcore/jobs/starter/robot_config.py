"""Generates the starter config of a task that walks or pushes, with ranges that suit the robot's size and mass."""

from contextlib import closing

from rlcore.envs.groups import CRITIC
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.mjcf import geometry
from rlcore.envs.physics.mjcf.catalogue import Catalogue
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.robots.robot import servo_stiffnesses
from rlcore.envs.terms import ComposedRobot, ObjectGoal, observations
from rlcore.jobs.starter.config_file import header_lines, yaml_key
from rlcore.jobs.starter.task_file import render

WALKERS_SENSORS = {"gyro", "gravity", "joint_position", "joint_velocity"}
PUSHERS_SENSORS = {"hand_to_object", "object_to_goal"}
ESTIMATED = (observations.base_velocity, observations.base_height)
KICK = 0.75  # the most by which a kick changes the unladen robot's velocity, as a share of `Anatomy.speed`


def robot_config(env: EnvConfig, import_from: str | None) -> str | None:
    """Return the YAML text of a starter config for a `ComposedRobot`, or None if it neither walks nor pushes."""
    member = RandomizedEnv(env, {})
    with closing(member.env):
        robot: ComposedRobot = member.adapter.env.robot
    return config_for(robot, env, import_from)


def config_for(robot: ComposedRobot, env: EnvConfig, import_from: str | None) -> str | None:
    """Return `robot_config` for the task that `env` names, given an instance that has its model."""
    anatomy, catalogue, sensors = robot.anatomy, Catalogue(robot.model), {x.__name__ for x in robot.actor_sees}
    if (robot.gait or robot.runner) and sensors >= WALKERS_SENSORS:
        template, body = "walker.yaml", anatomy.trunk
    elif isinstance(robot.command, ObjectGoal) and sensors >= PUSHERS_SENSORS:
        template, body = "pusher.yaml", robot.command.body
    else:
        return None
    geoms = anatomy.solid_geoms(body)
    can_resize = len(geoms) == 1 and geometry.refits_bounds() and geometry.size(robot.model, geoms[0])
    # Otherwise the verdict would ask whether an earlier step's success should count.
    section = env.model_dump(mode="json", exclude=env.at_defaults()) | {"success": "last"}
    return render(
        template,
        is_walker=template == "walker.yaml",
        is_biped=len(anatomy.feet) == 2,  # which the usual exploration would topple
        is_for_training=robot.runner is None,
        header="\n".join(header_lines(section, import_from)[bool(robot.runner) :]),
        path=lambda what: yaml_key(f"body.{list(catalogue.names['body'])[body]}.{what}"),
        size_path=can_resize and f"geom.{list(catalogue.names['geom'])[geoms[0]]}.size",
        mass=anatomy.mass,
        shed=min(anatomy.mass / 20, robot.model.body_mass[body] / 2),
        length=anatomy.length,
        kick=KICK * anatomy.speed,
        has_friction=len(catalogue.contacts.rules) or robot.model.npair,
        has_servos=len(servo_stiffnesses(robot.model)),
        estimates=[f"{CRITIC}.{x.__name__}" for x in robot.critic_sees if x in ESTIMATED],
        episode_steps=robot.max_episode_steps,
    )
