"""Learned rewards: reading them safely, from imitation's files or our own, and calling them."""

from rlcore.rewards.registry import load_reward, register

__all__ = ["load_reward", "register"]
