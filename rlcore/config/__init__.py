"""A run's config: its sections, the presets, and reading it from a file."""
