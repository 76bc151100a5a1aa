"""The ways of stepping a batch: in this process, in worker processes, or compiled."""
