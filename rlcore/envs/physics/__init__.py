"""Applies randomized parameter values to a single environment, including the quantities that derive from them."""
