"""Lists and removes the output folders of runs, studies, fits and evaluations, for `rlcore runs`."""
