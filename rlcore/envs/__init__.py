"""Batches of environments whose parameters can be set. Importing this registers rlcore's own."""

import gymnasium

gymnasium.register("rlcore/PointMassGate-v0", "rlcore.envs.point_mass:PointMassEnv", max_episode_steps=100)
