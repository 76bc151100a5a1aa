"""Measuring a policy in a simulator: its returns across the randomized parameters, its failure rate, and where it
fails.
"""
