"""Policies that only act: the actor interface, what they observe, others' formats, and exporters."""
