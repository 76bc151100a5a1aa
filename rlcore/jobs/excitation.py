"""What `rlcore excite` does: design a motion for a config or a fit, and write it as a CSV file."""

from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.log_units import unit_in_title
from rlcore.config.run_config import Overrides, load_config
from rlcore.errors import InputError
from rlcore.fitting.excitation import CANDIDATES, Designer
from rlcore.fitting.fit import require_logs_section
from rlcore.fitting.mjcf import replayable
from rlcore.fitting.model_names import model_order
from rlcore.fitting.replay import Replayer
from rlcore.jobs.fit_folder import RIG
from rlcore.runs.manifests import read_manifest
from rlcore.support.files import csv_text, require_new, write_new
from rlcore.support.own_modules import make_importable
from rlcore.support.seeds import stage_rng
from rlcore.support.threads import limited_threads

LONGEST_SECONDS, DRAWS = 300, 500


def excite(
    source: str | Path, out: Path, seconds: float, size: float, overrides: Overrides = (), candidates: int = CANDIDATES
) -> dict[str, Any]:
    """Write a motion of `seconds` to `out`, and return its `rate` in Hz and the `ranges` of its columns.

    `source` is a config with a `logs` section, or a fit's folder or config.yaml. `size` is the largest amplitude, as a
    share of half of each action's range.
    """
    if not (1 <= seconds <= LONGEST_SECONDS and 0 < size <= 1):
        raise InputError(f"--seconds must be from 1 to {LONGEST_SECONDS}, and --size above 0 and at most 1.")
    require_new(out)
    config = load_config(_as_logged(Path(source).expanduser()) or source, overrides)
    require_logs_section(config)
    assert config.logs
    make_importable(config.folder)
    replayed, rng = replayable(config).with_each_expanded(), stage_rng(config.seed, "fit samples")
    with limited_threads(config.threads), Replayer(replayed.env, replayed.parameters, config.logs) as replayer:
        space = replayed.context_space()
        columns = [space.names.index(name) for name in replayer.free_parameters.names]
        samples = space.values(space.draw_target(DRAWS, rng))[:, columns]
        state, measured = config.logs.state, np.ones(len(replayer.home), bool)
        if len(state) == len(measured) or 2 * len(state) == len(measured):  # otherwise a column holds several entries
            measured = np.array([*map(bool, state), *[False] * (len(measured) - len(state))])
        actions = Designer(replayer, samples, size, rng).motion(seconds, measured, candidates)
    titles = list(config.logs.actions)
    if len(titles) == actions.shape[1]:
        titles = [titles[x] for x in model_order(titles, replayer.names.actions, "logs.actions")]
        actions = actions / [config.logs.factor(title) or _factor_in(title) for title in titles]
    else:
        titles = [f"action[{entry}]" for entry in range(actions.shape[1])]
    rows = np.column_stack([np.arange(len(actions)) * replayer.dt, actions]).round(6).tolist()
    write_new(out, csv_text([["time", *titles], *rows]))
    return {
        "rate": 1 / replayer.dt,
        "ranges": {x: (y[0], y.min(), y.max()) for x, y in zip(titles, actions.T, strict=True)},
    }


def _factor_in(title: str) -> float:
    unit = unit_in_title(title, title, False)
    return (unit.factor if unit else None) or 1.0


def _as_logged(path: Path) -> Path | None:
    """Return the config that replays a fit's logs, if `path` is a fit's folder or its config.yaml."""
    folder = path.parent if path.name == "config.yaml" else path
    if not (folder.is_dir() and read_manifest(folder, "fit")):
        return None
    if not (folder / RIG).exists():
        raise InputError(f"The fit in {folder} has no {RIG}. Fit again, or give the config that was fitted.")
    return folder / RIG
