"""The randomized parameters and distributions over them, with no simulator."""
