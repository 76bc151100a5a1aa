"""Install a wheel and a git URL into clean environments, and do the main job there: `make test-install`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, code=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def try_out(python, scratch, sources):
    run(python, "-m", "venv", scratch / "venv")
    pip, rlcore = scratch / "venv/bin/pip", scratch / "venv/bin/rlcore"
    torch = next(line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("torch=="))
    for number, source in enumerate(sources):
        run(pip, "uninstall", "--yes", "rlcore")
        run(pip, "install", source, torch)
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        for index, interpreter in enumerate(sys.argv[1:]):
            try_out(interpreter, Path(folder, str(index)), [*Path(folder).glob("*.whl"), f"git+{ROOT.as_uri()}"])
