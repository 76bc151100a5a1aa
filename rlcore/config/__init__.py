"""A run's config: the model of its sections, the built-in presets, and loading from YAML."""
