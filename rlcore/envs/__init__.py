"""Batches of environments whose parameters can be set. Importing this registers rlcore's own."""

import gymnasium

gymnasium.register("rlcore/PointMassGate-v0", "rlcore.envs.point_mass:PointMassEnv", max_episode_steps=100)
gymnasium.register("rlcore/HomeWorld-v0", "rlcore.envs.home_world:HomeWorld", max_episode_steps=20)
