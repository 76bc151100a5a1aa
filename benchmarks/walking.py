"""A robot from `rlcore init`, with nothing edited, on the joystick course: `python benchmarks/walking.py MODEL`.

This runs the commands that a user would, and prints a row for each seed.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import course
from common import markdown

from rlcore.envs.robots.robot import edited_spec
from rlcore.jobs.starter.stance import stance_of

COLUMNS = {
    "Speed error, m/s": ("error_m_s", "{:.3f}"),
    "Turning error, rad/s": ("error_rad_s", "{:.3f}"),
    "Falls": ("falls", "{:.0%}"),
    "Jitter, rad": ("jitter_rad", "{:.3f}"),
    "Power, W": ("watts", "{:.0f}"),
}


def rlcore(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "rlcore_flows", *map(str, arguments)], check=True, stdout=sys.stderr)


def model_for_course(model: Path, gains: tuple[float, float] | None, out: Path) -> Path:
    """The course needs servos and a floor. It keeps the model's own timestep."""
    if gains is None:
        return model
    stance_of(spec := edited_spec(model, None, gains))
    (path := out / "course.xml").write_text(spec.to_xml())
    return path


def measure(config: Path, xml: Path, seed: int, changes: list[str]) -> dict:
    run, started, before = config.with_name(f"seed-{seed}"), time.perf_counter(), cpu_seconds()
    rlcore("train", config, "--out", run, *(x for change in (f"seed={seed}", *changes) for x in ("--set", change)))
    minutes = f"{(time.perf_counter() - started) / 60:.1f} ({(cpu_seconds() - before) / 60:.1f})"
    rlcore("export", run, "--format", "robot")
    results = course.course(xml, course.onnx_controller(str(run / "robot.onnx"), course.home_pose(xml))).values()
    cells = {title: " / ".join(text.format(x[key]) for x in results) for title, (key, text) in COLUMNS.items()}
    return {"Seed": seed, "Minutes (CPU)": minutes} | cells


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gains", type=float, nargs=2, metavar=("KP", "KV"), help="for a model with torque motors")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs", time.strftime("walking-%Y%m%d-%H%M%S")))
    given = parser.parse_args()
    given.out.mkdir(parents=True)
    config, options = given.out / "walker.yaml", given.gains and ("--kp", given.gains[0], "--kv", given.gains[1])
    rlcore("init", given.model, "--out", config, *(options or ()))
    xml = model_for_course(given.model, given.gains, given.out)
    print(markdown([measure(config, xml, seed, given.set) for seed in given.seeds]))


if __name__ == "__main__":
    main()
