"""Actors for policies that were trained elsewhere: ONNX graphs, Stable-Baselines3 zips and plain functions."""
