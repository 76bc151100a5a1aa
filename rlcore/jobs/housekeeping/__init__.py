"""Listing and removing runs, studies and fits."""
