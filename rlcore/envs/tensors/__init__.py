"""Simulators that step torch tensors on any device. They are imported on demand, since torch loads slowly."""
