"""Whether `rlcore excite` beats a random motion: `python benchmarks/excitation.py`.

Two servos are fitted to a slow first log. They are then fitted again, once with a designed motion added, and once with
a random one from the same family of waves, which is scaled to the same root mean square.
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import rlcore
from rlcore.jobs.excitation import excite

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import benches
import rigs

SECONDS, SIZE, NOISE = 5, 0.3, 2e-3


def width_ratio(seed: int) -> float:
    """Return the geometric mean, over the parameters, of the designed motion's interval over the random one's."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        slow = 0.5 * np.sin(0.005 * np.arange(1000)[:, None] * [1.5, 2.0])
        rigs.save("first.csv", benches.columns(slow, noise=NOISE, seed=[seed, 0]))
        Path("bench.yaml").write_text(json.dumps(benches.config() | {"seed": seed}))
        rlcore.fit("bench.yaml", "first.csv", "fit", track=False)
        excite("fit", Path("designed.csv"), SECONDS, SIZE)
        excite("fit", Path("random.csv"), SECONDS, SIZE, [f"seed={seed + 1000}"], candidates=1)
        designed, random = (np.loadtxt(x, delimiter=",", skiprows=1)[:, 1:] for x in ("designed.csv", "random.csv"))
        widths = []
        for targets in (designed, random * np.sqrt(np.square(designed).mean(0) / np.square(random).mean(0))):
            fit = rigs.fitted(benches.config(), "first.csv", benches.columns(targets, noise=NOISE, seed=[seed, 1]))
            widths.append([np.ptp(x["interval"]) for x in fit.result["parameters"].values()])
    return float(np.exp(np.log(np.divide(*widths)).mean()))


if __name__ == "__main__":
    ratios = np.array([width_ratio(seed) for seed in range(10)])
    print(f"The designed motion's intervals are {np.exp(np.log(ratios).mean()):.2f} times as wide: {ratios.round(2)}")
