"""Soft actor-critic (Haarnoja et al., 2018), which replays its steps and so needs far fewer of them than PPO."""
