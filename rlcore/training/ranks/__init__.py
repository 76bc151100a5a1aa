"""One run over several processes, on torch.distributed. docs/clusters.md describes it.

Rank 0 runs the ordinary training loop, and alone writes the run folder. The other ranks wait for it to name a function,
call that beside it, and send back the result. They keep nothing that a checkpoint lacks.
"""
