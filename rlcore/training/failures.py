"""Training on the contexts in which an earlier failure search made a policy fail."""

from pathlib import Path

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.samples_file import read_samples
from rlcore.errors import InputError
from rlcore.rollout.episodes import DrawContexts


def with_failures(draw: DrawContexts, config: RunConfig, file: str | Path) -> DrawContexts:
    """Return a version of `draw` that replaces the share `config.failures.share` of its contexts with failures.

    The failures are random rows of the CSV `file`. A parameter that the file lacks keeps the value from `draw`.
    """
    assert config.failures
    if getattr(config.curriculum, "particles", "fresh") != "fresh":
        raise InputError(
            "failures: this curriculum would take them for its own draws. Use `auto`, or curriculum.particles: fresh."
        )
    names, share = list(config.parameters), config.failures.share
    columns = read_samples(file, config.parameters, "failures")
    failures = np.column_stack([config.parameters[name].to_coordinate(values) for name, values in columns.items()])

    def mixed(count: int, rng: np.random.Generator) -> np.ndarray:
        contexts, chosen = np.array(draw(count, rng)), np.flatnonzero(rng.random(count) < share)
        contexts[chosen[:, None], [names.index(name) for name in columns]] = rng.choice(failures, len(chosen))
        return contexts

    return mixed
