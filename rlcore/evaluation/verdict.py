"""What a finished run reached, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcore.config import RunConfig
from rlcore.curricula import Curriculum
from rlcore.state import Record


def judge(
    config: RunConfig, curriculum: Curriculum, history: Sequence[Record], final: Mapping[str, float]
) -> dict[str, Any]:
    """The summary's `performance_bound`, `bound_reached` and `verdict`."""
    bound, achieved = curriculum.return_bound(), final["target/return"]
    reached = None if bound is None else achieved >= bound
    verdict = f"The policy returns {achieved:.4g} on the target"
    if bound is not None:
        verdict += f", which {'meets' if reached else 'does not reach'} the bound of {bound:.4g}"
    return {"performance_bound": bound, "bound_reached": reached, "verdict": f"{verdict}."}
