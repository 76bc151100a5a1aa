"""The plot that compares a learned reward with the true one."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from rlcore.support.canvas import BLUE, ORANGE, as_png, drawable, panels


@as_png
def reward_agreement(returns: Mapping[str, Sequence[float]], regions: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot each episode's learned return against its true return, and each region's rank correlation and distance.

    The arguments are the fields of the same names of a `Validation`.
    """
    figure, (episodes, ranks, distances) = panels(3, height=max(2.9, 0.22 * len(regions)))
    episodes.plot(returns["true"], returns["learned"], ".", color=BLUE, alpha=0.6)
    episodes.set(xlabel="true return", ylabel="learned return", title="episodes")
    for axes, measure, lowest in ((ranks, "rank_correlation", -1), (distances, "distance", 0)):
        axes.barh(range(len(regions)), [row[measure] for row in regions], color=[ORANGE] + [BLUE] * len(regions))
        axes.set_yticks(range(len(regions)), [drawable(row["region"]) for row in regions])
        axes.set(title=measure.replace("_", " "), xlim=(lowest, 1), ylim=(len(regions) - 0.5, -0.5))
    return figure
