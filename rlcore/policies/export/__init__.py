"""A trained policy in formats that run without rlcore."""
