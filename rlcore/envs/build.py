"""From the `env:` and `parameters:` sections to a batch."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from rlcore.envs import point_mass
from rlcore.envs.batch import Batch
from rlcore.envs.compiled_batch import CompiledBatch
from rlcore.envs.parameters import ParameterConfig
from rlcore.settings import Settings


class EnvConfig(Settings):
    id: str
    kwargs: dict[str, Any] = {}  # noqa: RUF012


def make_batch(config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int, folder: str) -> Batch:
    return CompiledBatch(point_mass.DYNAMICS, gymnasium.make(config.id, **config.kwargs), parameters, size)
