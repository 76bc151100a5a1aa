"""Policies that act but do not learn: the `Actor` interface, its inputs, readers of foreign formats, and exporters."""
