"""Proximal policy optimisation (Schulman et al., 2017).

`learner` has the training loop. `actor` plays the rollouts, and `estimator` turns them into samples. The update has two
implementations, called paths: `compiled_path` in Numba for MLPs on a CPU, and `torch_path` for all networks.
"""
