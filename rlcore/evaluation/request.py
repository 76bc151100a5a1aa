"""`Request`: what an evaluation is to test, and how many episodes that takes."""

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
    """The options of one evaluation, as `rlcore evaluate` and `rlcore.evaluate` take them.

    By default, an evaluation plays episodes on the target distribution of the parameters. It then measures a curve of
    returns along each parameter, and a map over pairs of parameters.
    """

    at: Sequence[Mapping[str, float | str]] = ()
    """Exact physical values to test, each a mapping by parameter name. They replace the target distribution and the
    curves.
    """
    episodes: int | None = None
    """The number of episodes on the target distribution, or at each entry of `at`. By default, the config's."""
    points: int = 11
    """The number of values along each curve. A map's side has three fifths as many. With 0, both are left out."""
    point_episodes: int = 24
    """The number of episodes at each point of a curve, and in each cell of a map."""
    beyond: float = 0.25
    """How far curves and maps reach past each end of a parameter's range, as a share of that range."""
    bound: float | None = None
    """An episode fails if its return is below this."""
    videos: int = 0
    """The number of worst episodes to film."""
    search: bool = False
    """Whether to search all parameters together for failures. `episodes` is then the total, target distribution
    included.
    """
    require_success: float | None = None
    """The success rate on the target distribution that must be shown with 95% confidence for the policy to pass."""
    seed: int | None = None
    """The seed from which the parameter values and the episodes' seeds are drawn. By default, the config's."""
    episode_seed: int | None = None
    """The first episode's own seed, from which later ones count up. It serves to replay one episode."""
    fail_if: Sequence[str] = ()
    """Conditions such as `torque/max > 5`. An episode that meets any of them fails."""
    trajectories: bool = True
    """Whether to record each step of the best, the median and the worst episode."""
    pairs: bool = True
    """Whether the curves are followed by maps over pairs of parameters."""
    dask: str | None = None
    """The address of a Dask scheduler, whose workers play the episodes."""

    def require_possible(self, parameters: int) -> None:
        """Raise InputError if the options are invalid, or take too many episodes for this many `parameters`."""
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
        """Return the number of episodes for the target distribution and any search together.

        If `episodes` is not given, this is `default`, or `SEARCH_EPISODES` for a search. With `require_success`, it is
        raised until about four episodes may fail and the policy still pass.
        """
        enough = round(10 / (1 - self.require_success)) if self.require_success else 0
        return self.episodes or (
            max(SEARCH_EPISODES, round(enough / TARGET_SHARE)) if self.search else max(default, enough)
        )

    def target_episodes(self, default: int) -> int:
        """Return how many episodes of the `budget` are drawn from the target distribution."""
        return round(self.budget(default) * TARGET_SHARE) if self.search else self.budget(default)

    def grid_episodes(self, parameters: int) -> int:
        """Return the most episodes that the curves and the maps take, for this many `parameters`."""
        curves, screening = (SHOWN, SCREENING_EPISODES) if parameters > MANY else (parameters, 0)
        pairs = min(math.comb(parameters, 2), MAX_PAIRS) * self.pairs
        return screening + self.point_episodes * (curves * self.points + pairs * self.map_points**2)

    @property
    def map_points(self) -> int:
        """The number of values along each side of a map. They are few, so that each cell can have enough episodes."""
        return max(math.ceil(self.points * 3 / 5), min(self.points, 3))


def parse_values(text: str) -> dict[str, float | str]:
    """Parse the text of `--at`, such as `m=1.3,l=0.9`, into a dict by name. The values stay text, as they may be
    labels.
    """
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
