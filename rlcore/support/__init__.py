"""Files, processes, seeds and settings: what any program needs, with no RL in it."""
