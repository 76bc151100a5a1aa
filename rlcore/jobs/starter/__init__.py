"""What `rlcore init` writes: a first config and, for a robot's model, a first task."""
