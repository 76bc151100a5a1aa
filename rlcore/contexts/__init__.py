"""The randomized simulator parameters, and probability distributions over them.

A *context* is a vector with one entry for each parameter. Nothing in this package touches a simulator.
"""
