"""Simulators that step torch tensors, on any device. Only what needs them imports this, and so torch."""
