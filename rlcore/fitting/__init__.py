"""System identification: estimating the simulator's parameters by replaying a real machine's logs in it.

`fit.fit_logs` runs the whole method, which docs/logs.md describes. These terms recur in the package:

- A *segment* is a short stretch of a log, one horizon long, that is replayed from its own start state.
- A *point* holds the parameters to fit, each rescaled so that its search range is [0, 1].
- A *smooth* parameter is continuous. The others take a few discrete values, which are tried one by one.
- A *valley* is a set of points that fit the logs about equally well.
"""
