"""The backends, which are the ways to step a batch: in turn, in workers, compiled, on MuJoCo or as a vector."""
