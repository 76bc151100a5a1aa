"""The ways of stepping a batch: one by one, in workers, compiled, on MuJoCo's threads or as a vector."""
