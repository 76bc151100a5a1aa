"""Proximal policy optimisation (Schulman et al., 2017), on a compiled path or on torch."""
