"""Learned reward networks: loading them safely from the `imitation` library's files or rlcore's, and calling them."""

from rlcore.rewards.registry import load_reward, register

__all__ = ["load_reward", "register"]
