"""What `rlcore evaluate` does: test a policy, and write evaluation.json and evaluation.csv."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.failing import failure_rate, search_failures
from rlcore.evaluation.robustness import SCREENING_EPISODES, Evaluator, Row, held_range
from rlcore.evaluation.video import film_worst, prepare_rendering
from rlcore.rollout.collector import Episodes
from rlcore.runs.folder import RunFolder
from rlcore.support.files import make_folder, write_csv, write_json

if TYPE_CHECKING:
    from rlcore.failures.ledger import Ledger

MAX_EPISODES = 2_000_000
MAX_PAIRS = 6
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

    def require_possible(self, parameters: int) -> None:
        if self.grid_episodes(parameters) + (self.episodes or 0) * max(len(self.at), 1) > MAX_EPISODES:
            raise InputError(f"That takes more than the limit of {MAX_EPISODES:,} episodes. Lower --points.")
        if not math.isfinite(self.bound or 0):
            raise InputError(f"--bound: {self.bound} is not a finite number.")
        if self.at and (self.search or self.require_success is not None):
            raise InputError("--at tests exact values, so it takes neither --search nor --require-success.")
        if self.search and not LEAST_SEARCH <= (self.episodes or LEAST_SEARCH) <= MOST_SEARCH:
            raise InputError(f"--episodes: a search takes from {LEAST_SEARCH} to {MOST_SEARCH:,}.")
        if (rate := self.require_success) is not None:
            if not 0 < rate <= 0.9999:
                raise InputError(f"--require-success: give a share above 0 and up to 0.9999, not {rate:g}.")
            if (draws := self.target_episodes(1)) < (least := math.ceil(math.log(0.05) / math.log(rate))):
                raise InputError(
                    f"--require-success {rate:g} needs at least {least:,} episodes on the target, even if none fails, "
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
    try:
        return {name.strip(): value.strip() for name, value in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise InputError(f"--at {text}: expected name=number, or several with commas, as in m=1.3,l=0.9.") from None


class Assessment(NamedTuple):
    results: dict[str, Any]
    """The content of evaluation.json."""
    played: list[Episodes]
    """On the target, or at each of the exact values."""
    failed: list[np.ndarray | None]
    searched: "Ledger | None"


def assess(folder: RunFolder, request: Request, out: Path) -> Assessment:
    request.require_possible(len(folder.manifest["config"]["parameters"]))
    subject = _subject(folder, folder.journal.latest()[1].iterations)  # read first: training may be going on
    evaluator = Evaluator.of_run(folder, prepare_rendering() if request.videos else {}, request.bound)
    return assess_policy(evaluator, request, out, subject, [str(folder.path)])


def assess_policy(
    evaluator: Evaluator, request: Request, out: Path, subject: Mapping[str, Any], arguments: Sequence[str]
) -> Assessment:
    """`subject` heads evaluation.json, and `arguments` are those with which `rlcore evaluate` finds the policy."""
    evaluator.seed, evaluator.first_episode_seed = request.seed, request.episode_seed
    with evaluator:
        count, names = request.target_episodes(evaluator.config.evaluation.episodes), evaluator.context_space.names
        exact = [evaluator.exact_values(chosen) for chosen in request.at]
        sets = [np.tile(values, (count, 1)) for values in exact] or [evaluator.target_values(count)]
        played = [evaluator.play(values, evaluator.seeds(count)) for values in sets]
        failed = list(map(evaluator.failed, played))
        if failed[0] is None and (request.search or request.require_success):
            raise InputError("Nothing says what a failure is: the environment has no info['is_success']. Give --bound.")
        make_folder(out)
        videos = film_worst(evaluator, sets, request.videos, out) if request.videos else []
        labels: list[Row] = [{"kind": "at", "at": dict(zip(names, x.tolist(), strict=True))} for x in exact]
        rows = [
            label | evaluator.summarise(episodes)
            for label, episodes in zip(labels or [{"kind": "target", "at": {}}], played, strict=True)
        ]
        curves = _curves(evaluator, request) if request.points and not exact else {}
        rows += itertools.chain(*curves.values())
        for pair in _telling_pairs(curves):
            rows += evaluator.grid(pair, request.points, request.pair_episodes, request.beyond)
        failures, searched = failure_rate(None if exact else failed[0], request.require_success), None
        if request.search:
            found, searched = search_failures(evaluator, played[0], request.budget(0), out, arguments, request.videos)
            failures |= found
    bound = evaluator.bound
    holds = {} if bound is None else {name: held_range(curve, bound) for name, curve in curves.items()}
    named = {name: list(map(str, p.labels)) for name, p in evaluator.config.parameters.items() if p.labels}
    results = {**subject, "labels": named, "bound": bound, **failures, "holds": holds, "videos": videos, "rows": rows}
    write_json(out / "evaluation.json", results)
    flat = [
        {f"value/{name}": x for name, x in row["at"].items()} | {k: x for k, x in row.items() if k != "at"}
        for row in rows
    ]
    write_csv(out / "evaluation.csv", flat, ["kind", *(f"value/{name}" for name in curves or names)])
    return Assessment(results, played, failed, searched)


def _curves(evaluator: Evaluator, request: Request) -> dict[str, list[Row]]:
    names = evaluator.context_space.names
    return {
        name: list(evaluator.grid([name], request.points, request.point_episodes, request.beyond))
        for name in (evaluator.telling(SHOWN) if len(names) > MANY else names)
    }


def _subject(folder: RunFolder, iterations: int) -> dict[str, Any]:
    """What an evaluation is about: how far the run had come, the policy it chose, and the settings changed since."""
    earlier = folder.journal.chosen_iteration()
    return {
        "iterations": iterations,
        "policy_iteration": earlier,
        "changed_settings": folder.differences(folder.read_config()),
    }


def _telling_pairs(curves: Mapping[str, Sequence[Row]]) -> list[tuple[str, str]]:
    """All pairs or, beyond four parameters, those of the four whose curves vary most."""
    swing = {name: np.ptp([row["mean"] for row in curve if "mean" in row] or [0]) for name, curve in curves.items()}
    telling = sorted(curves, key=lambda name: -swing[name])[:4]
    return list(itertools.combinations([name for name in curves if name in telling], 2))


def tested_range(assessment: Mapping[str, Any], name: str) -> list[float]:
    """The ends of a parameter's curve; empty without one."""
    values = [row["at"][name] for row in assessment["rows"] if row["kind"] == "curve" and name in row["at"]]
    return values[:1] + values[-1:]


def affordable_request(parameters: int, episode_length: float, train_steps: int) -> Request | None:
    """The finest maps that cost at most half of what training did."""
    requests = Request(), Request(points=9, point_episodes=12), Request(points=7, point_episodes=8)
    return next((x for x in requests if x.grid_episodes(parameters) * episode_length <= train_steps / 2), None)


def read_assessment(folder: RunFolder, iterations: int) -> dict[str, Any] | None:
    """The one in the run's own folder, unless training has gone on or a setting has changed since."""
    with suppress(OSError, ValueError, KeyError):
        results = json.loads((folder.path / "evaluation" / "evaluation.json").read_bytes())
        if all(results.get(key) == value for key, value in _subject(folder, iterations).items()):
            return results
    return None
