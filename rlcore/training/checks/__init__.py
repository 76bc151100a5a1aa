"""What is tried before a run is spent: the config, its parameters and its reward net."""
