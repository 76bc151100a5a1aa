"""Studies, which train many runs and rank them: comparisons of curricula, grid sweeps and hyperparameter tuning.

A study has *variants*, which are the configs being compared. A *trial* is one run of one variant with one seed.
"""
