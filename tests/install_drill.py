"""Install rlcore into clean environments, and do the main job there: `make test-install`.

It is installed from a wheel, from a git URL, and with the lowest version of each dependency that pyproject.toml allows.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, code=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def pinned(name):
    return next(line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith(f"{name}=="))


def try_out(python, scratch, sources):
    run(python, "-m", "venv", scratch / "venv")
    pip, rlcore = scratch / "venv/bin/pip", scratch / "venv/bin/rlcore"
    for number, source in enumerate(sources):
        run(pip, "uninstall", "--yes", "rlcore")
        run(pip, "install", source, pinned("torch"))
        work = scratch / f"work{number}"
        work.mkdir()
        for name in ("flows.py", "tasks.py"):
            (work / name).write_text("raise SystemExit('rlcore imported a file of the user')")
        here = {"cwd": work, "env": os.environ | {"RLCORE_HOME": str(work / "home")}}
        run(rlcore, "train", "point-mass", "--out", "run", **here)
        achieved = json.loads((work / "run/summary.json").read_text())["target_return"]
        assert achieved >= 9
        assert 'pip install ".[onnx]"' in run(rlcore, "export", "run", code=2, **here)
        assert 'pip install ".[mujoco]"' in run(rlcore, "check", "hopper", code=2, **here)
        assert 'pip install ".[textworld]"' in run(rlcore, "check", "textworld", code=2, **here)
        assert 'pip install ".[sb3]"' in run(rlcore, "check", "pendulum", "--set", "learner=sb3", code=2, **here)
        assert 'pip install ".[box2d]"' in run(rlcore, "check", "lunar-lander", code=2, **here)
        short = "pendulum", "--set", "max_steps=8000", "--trials", 2, "--seeds", 1
        assert 'pip install ".[dask]"' in run(rlcore, "tune", *short, "--dask", "tcp://127.0.0.1:1", code=2, **here)
        assert "best.yaml" in run(rlcore, "tune", *short, **here)
        print(f"{python}, {source}: {achieved:.2f} on the target", flush=True)


def try_lowest_versions(python, scratch):
    """Torch keeps its pinned version, since every other one brings gigabytes of CUDA libraries."""
    run(python, "-m", "venv", scratch / "venv")
    programs, work = scratch / "venv/bin", scratch / "work"
    (scratch / "left-out.txt").write_text("torch")
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", programs / "python"]
    install += ["--default-index", index] if (index := os.environ.get("PIP_INDEX_URL")) else []
    install += ["--resolution", "lowest-direct", "--excludes", scratch / "left-out.txt"]
    run(*install, "--editable", f"{ROOT}[mujoco,box2d,sb3,dask,onnx,video]")
    run(programs / "pip", "install", pinned("torch"))
    shutil.copytree(ROOT / "examples/rig", work)
    here = {"cwd": work, "env": os.environ | {"RLCORE_HOME": str(work / "home")}}
    rlcore, brief = programs / "rlcore", ("--set", "max_steps=4000", "--set", "evaluation.episodes=4")

    run(rlcore, "train", "point-mass", "--out", "run", **here)
    assert json.loads((work / "run/summary.json").read_text())["target_return"] >= 9
    run(rlcore, "evaluate", "run", "--points", 3, **here)
    run(rlcore, "export", "run", **here)
    run(rlcore, "init", ROOT / "examples/quadruped/quadruped.xml", "--out", "robot.yaml", **here)
    for config, *more in (["robot.yaml"], ["hopper"], ["lunar-lander"], ["pendulum", "--set", "learner=sb3"]):
        run(rlcore, "train", config, "--out", Path(config).stem, "--no-prefect", *brief, *more, **here)
    run(rlcore, "evaluate", "lunar-lander", "--no-prefect", "--points", 0, "--video", 1, **here)
    run(programs / "python", "make_logs.py", **here)
    run(rlcore, "fit", "rig.yaml", *sorted(work.glob("logs/*.csv")), "--out", "fit", "--no-prefect", **here)
    assert "best.yaml" in run(rlcore, "tune", "pendulum", *brief, "--trials", 2, "--seeds", 1, **here)
    print(f"{python}: the lowest declared versions work", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        for number, interpreter in enumerate(sys.argv[1:]):
            try_out(interpreter, Path(folder, str(number)), [*Path(folder).glob("*.whl"), f"git+{ROOT.as_uri()}"])
        try_lowest_versions(sys.argv[1], Path(folder, "lowest"))  # old releases have no wheels for newer Pythons
