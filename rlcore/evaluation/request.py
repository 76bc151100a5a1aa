"""What an evaluation is to test, and how many episodes that takes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.conditions import Condition

MAX_EPISODES = 2_000_000
MAX_PAIRS = 6
SCREENING_EPISODES = 512
LEAST_SEARCH, SEARCH_EPISODES, MOST_SEARCH = 200, 2000, 300_000
TARGET_SHARE = 0.35  # of a search's episodes


@dataclass(frozen=True)
class Request:
    at: Sequence[Mapping[str, float | str]] = ()
    """Exact values to test. Without any, the target is tested, and then the curves and pairs."""
    episodes: int | None = None
    """On the target or at each exact value; by default the config's."""
    points: int = 11
    """Along each curve, and each side of a pair's grid; 0 leaves both out."""
    point_episodes: int = 24
    """At each point of a curve. Pairs have more points, and a quarter of the episodes."""
    beyond: float = 0.25
    bound: float | None = None
    videos: int = 0
    search: bool = False
    """Look for failures over all parameters together. `episodes` is then the budget of that and of the target."""
    require_success: float | None = None
    """The rate of success on the target that the 95% bound must show."""
    seed: int = 0
    """Of the values and episodes that are drawn."""
    episode_seed: int | None = None
    """The first episode's own seed, to replay one."""
    fail_if: Sequence[str] = ()
    """Conditions such as `torque/max > 5`. An episode that meets one fails."""
    trajectories: bool = True
    """Record each step of the best, the median and the worst episode."""

    def require_possible(self, parameters: int) -> None:
        for text in self.fail_if:
            Condition.parse(text)
        least = {
            "episodes": 1,
            "points": 0,
            "point_episodes": 1,
            "beyond": 0,
            "videos": 0,
            "seed": 0,
            "episode_seed": 0,
        }
        for name, lowest in least.items():
            if (value := getattr(self, name)) is not None and not value >= lowest:
                raise InputError(f"{name}: it must be at least {lowest}, not {value}.")
        if self.grid_episodes(parameters) + (self.episodes or 0) * max(len(self.at), 1) > MAX_EPISODES:
            raise InputError(f"That takes more than the limit of {MAX_EPISODES:,} episodes. Lower --points.")
        if not math.isfinite(self.bound or 0):
            raise InputError(f"--bound: {self.bound} is not a finite number.")
        if self.at and (self.search or self.require_success is not None):
            raise InputError("--at tests exact values, so it takes neither --search nor --require-success.")
        if self.search and not parameters:
            raise InputError("--search looks for failures over the parameters, but none varies. Give one a `range`.")
        if self.search and not LEAST_SEARCH <= (self.episodes or LEAST_SEARCH) <= MOST_SEARCH:
            raise InputError(f"--episodes: a search takes from {LEAST_SEARCH} to {MOST_SEARCH:,}.")
        if (rate := self.require_success) is not None:
            if not 0 < rate <= 0.9999:
                raise InputError(f"--require-success: give a share above 0 and up to 0.9999, not {rate:g}.")
            if (draws := self.target_episodes(1)) < (needed := math.ceil(math.log(0.05) / math.log(rate))):
                raise InputError(
                    f"--require-success {rate:g} needs at least {needed:,} episodes on the target, even if none fails, "
                    f"but gets {draws:,}. Raise --episodes."
                )

    def budget(self, default: int) -> int:
        """To show a rate of success, the default is so many episodes that four may fail."""
        enough = round(10 / (1 - self.require_success)) if self.require_success else 0
        return self.episodes or (
            max(SEARCH_EPISODES, round(enough / TARGET_SHARE)) if self.search else max(default, enough)
        )

    def target_episodes(self, default: int) -> int:
        return round(self.budget(default) * TARGET_SHARE) if self.search else self.budget(default)

    def grid_episodes(self, parameters: int) -> int:
        curves, screening = (SHOWN, SCREENING_EPISODES) if parameters > MANY else (parameters, 0)
        pairs = min(math.comb(parameters, 2), MAX_PAIRS)
        return screening + self.points * (curves * self.point_episodes + pairs * self.points * self.pair_episodes)

    @property
    def pair_episodes(self) -> int:
        return max(self.point_episodes // 4, 1)


def parse_values(text: str) -> dict[str, float | str]:
    """`m=1.3,l=0.9`."""
    values: dict[str, float | str] = {}
    name = ""
    for part in re.split(r",(?![^\[\]{}()]*[\]})])", text):  # a label may be a list
        if "=" in part:
            name, value = map(str.strip, part.split("=", 1))
            if name in values:
                raise InputError(f"--at {text}: {name} is given twice. To test both values, repeat --at.")
            values[name] = value
        elif name:  # or text with a comma
            values[name] = f"{values[name]},{part.rstrip()}"
        else:
            raise InputError(f"--at {text}: expected name=number, or several with commas, as in m=1.3,l=0.9.")
    return values
