"""The checks made before training starts, on the config, its randomized parameters and its reward net."""
