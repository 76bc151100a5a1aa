"""Fits to logs of real pendulums by the DFKI Underactuated Robotics Lab, beside `mujoco.sysid`.

`folder` has simple_pendulum/ and double_pendulum/; docs/benchmarks.md says where their files come from.
"""

import math
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from common import markdown
from gymnasium.spaces import Box

import rlcore
from rlcore.fitting.fit import fit_logs

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
import rigs  # noqa: E402

PYTHON_RANGES = rigs.RANGES | {"friction": [0, 0.3], "offset": [-0.3, 0.3]}
XML = (
    rigs.XML.replace('integrator="RK4"', "")
    .replace('damping="0.1"', 'damping="0.05" frictionloss="0.05"')
    .replace(
        "</mujoco>", '<sensor><jointpos joint="hinge" name="q"/><jointvel joint="hinge" name="v"/></sensor></mujoco>'
    )
)
XML_RANGES = rigs.XML_RANGES | {"joint.hinge.frictionloss": [0, 0.5]}
HORIZON = 0.25


class DoublePendulum(gymnasium.Env):
    """In the nine combinations that logs can tell apart. The nominal values are the rig's published model 2.0."""

    dt, action_space, observation_space = 0.005, Box(-10, 10, (2,)), Box(-np.inf, np.inf, (4,))
    a, d, h, g1, g2, b1, b2, cf1, cf2 = 0.1346, 0.0239, 0.0333, 0.3491, 0.1111, 0.001, 0.001, 0.093, 0.078
    ROTOR, GEAR = 7.6593e-5, 6

    def reset(self, *, seed=None, options=None):
        self.state = (0.0,) * 4
        return np.zeros(4), {}

    def step(self, action):
        (q1, q2, v1, v2), (u1, u2), dt = self.state, action.tolist(), self.dt / 3
        for _ in range(3):
            cos, sin, tip = self.h * math.cos(q2), self.h * math.sin(q2), 9.81 * self.g2 * math.sin(q1 + q2)
            m11, m12, m22 = self.a + 2 * cos, self.d + cos - self.GEAR * self.ROTOR, self.d + self.GEAR**2 * self.ROTOR
            f1 = u1 + sin * (2 * v1 + v2) * v2 - 9.81 * self.g1 * math.sin(q1) - tip
            f1 -= self.b1 * v1 + self.cf1 * math.atan(100 * v1)
            f2 = u2 - sin * v1**2 - tip - self.b2 * v2 - self.cf2 * math.atan(100 * v2)
            scale = dt / (m11 * m22 - m12**2)
            v1, v2 = v1 + scale * (m22 * f1 - m12 * f2), v2 + scale * (m11 * f2 - m12 * f1)
            q1, q2 = q1 + dt * v1, q2 + dt * v2
        self.state = q1, q2, v1, v2
        return np.array(self.state), 0.0, False, False, {}


def set_in(spec: mujoco.MjSpec, name: str, value: float) -> None:
    kind, element, field = name.split(".")
    holder = getattr(spec, kind)(element)
    own = getattr(holder, field)
    setattr(holder, field, [value, *own[1:]] if np.ndim(own) else value)


def held_out_error(values: dict[str, float], path: Path) -> float:
    """From every row, by plain MuJoCo, so that neither tool judges itself."""
    spec = mujoco.MjSpec.from_string(XML)
    for name, value in values.items():
        set_in(spec, name, value)
    model, (times, angles, speeds, torques) = spec.compile(), np.loadtxt(path, delimiter=",", skiprows=1).T
    data, errors = mujoco.MjData(model), []
    moments = np.arange(model.opt.timestep / 2, HORIZON, model.opt.timestep)
    for row in np.flatnonzero(times + HORIZON <= times[-1]):
        data.qpos, data.qvel = angles[row], speeds[row]
        for torque in torques[times.searchsorted(times[row] + moments) - 1]:
            data.ctrl = torque
            mujoco.mj_step(model, data)
        errors.append(data.qpos[0] - np.interp(times[row] + HORIZON, times, angles))
    return float(np.sqrt(np.mean(np.square(errors))))


def with_sysid(path: Path, seconds: float) -> dict[str, float]:
    """At its defaults, from the nominal values, on pieces of so many seconds that begin at the logged state."""
    from mujoco import sysid

    spec, table = mujoco.MjSpec.from_string(XML), np.loadtxt(path, delimiter=",", skiprows=1)
    model, parameters = spec.compile(), sysid.ParameterDict()
    for (name, ends), nominal in zip(XML_RANGES.items(), (0.6, 0.05, 0.05, 0.05), strict=True):
        parameters.add(sysid.Parameter(name, nominal, *ends, modifier=lambda spec, x: set_in(spec, x.name, x.value[0])))
    pieces = np.array_split(table, max(round(table[-1, 0] / seconds), 1))
    starts = [sysid.create_initial_state(model, x[0, 1:2], x[0, 2:3], np.zeros(0)) for x in pieces]
    controls = [sysid.TimeSeries(x[:, 0] - x[0, 0], x[:, 3:]) for x in pieces]
    sensed = [sysid.TimeSeries.from_names(x[:, 0] - x[0, 0], x[:, 1:3], model) for x in pieces]
    sequences = sysid.ModelSequences("rig", spec, list(map(str, range(len(pieces)))), starts, controls, sensed)
    found, _ = sysid.optimize(parameters, sysid.build_residual_fn(models_sequences=[sequences]), verbose=False)
    return {name: float(found[name].value[0]) for name in XML_RANGES}


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def ratio_of(values: dict[str, float]) -> str:
    if "moment" in values:
        return f"{values['moment'] / values['inertia']:.2f}"
    mass, armature = values["body.rod.mass"], values["joint.hinge.armature"]
    return f"{mass / 2 / (mass / 4 + armature):.2f}"


def whole_fits(xml: Path, fitted: Path, held_out: Path) -> list[dict]:
    as_python = rigs.config({"id": "rigs:Pendulum", "kwargs": {"dt": 0.002}}, PYTHON_RANGES)
    rows = []
    for title, config in (("Python, 2 ms steps", as_python), ("MJCF, 2 ms steps", rigs.config(str(xml), XML_RANGES))):
        result, seconds = timed(rlcore.fit, config, fitted, xml.parent / "fitted", holdout=held_out, track=False)
        values = {name: entry["value"] for name, entry in result["parameters"].items()}
        error = f"{result['holdout']['rmse']['position']:.3f}"
        rows.append(
            {
                "Model": title,
                "Held-out RMSE, rad": error,
                "Moment / inertia": ratio_of(values),
                "Seconds": f"{seconds:.1f}",
            }
        )
    return rows


def with_rlcore(xml: Path, path: Path, seconds: float) -> dict[str, float]:
    return rigs.values(fit_logs(rlcore.load_config(rigs.config(str(xml), XML_RANGES, horizon=seconds)), [path]))


def beside_sysid(xml: Path, first: Path, second: Path) -> list[dict]:
    ours, rows = ("rlcore", partial(with_rlcore, xml)), []
    theirs = "`mujoco.sysid`", with_sysid
    for (title, tool), seconds in ((ours, 0.25), (theirs, 0.25), (ours, 0.75), (theirs, 0.75), (theirs, math.inf)):
        with redirect_stdout(None):
            (values, there), (reverse, back) = (timed(tool, path, seconds) for path in (first, second))
        rows.append(
            {
                "Tool": title,
                "Segments": f"{seconds} s" if seconds < math.inf else "The whole log",
                "Held-out RMSE, rad": f"{held_out_error(values, second):.3f}",
                "With the logs swapped": f"{held_out_error(reverse, first):.3f}",
                "Seconds for both": f"{there + back:.1f}",
            }
        )
    return rows


def measure(folder: str) -> str:
    logs = [Path(folder, "simple_pendulum", f"{name}.csv") for name in ("ddp", "direct_collocation")]
    with tempfile.TemporaryDirectory() as scratch:
        (xml := Path(scratch, "rig.xml")).write_text(XML)
        tables = whole_fits(xml, *logs), beside_sysid(xml, *logs), double_pendulum(Path(folder, "double_pendulum"))
    return "\n\n".join(map(markdown, tables))


def double_pendulum(folder: Path) -> list[dict]:
    ranges = {name: [getattr(DoublePendulum, name) * x for x in (0.5, 2)] for name in ("a", "d", "h", "g1", "g2")}
    ranges |= {name: [0, 0.3] for name in ("b1", "b2", "cf1", "cf2")}
    config = rigs.config(
        "fit_real:DoublePendulum", ranges, state=["pos1", "pos2", "vel1", "vel2"], actions=["tau1", "tau2"]
    )
    first, *others = sorted(folder.glob("*.csv"))
    result = rlcore.fit(config, first, ROOT / "runs" / "double-pendulum-fit", holdout=others, track=False)
    return [
        {
            "Double pendulum's log": log["name"].split("-")[1] + ", held out" * log["held_out"],
            "RMSE of the fit, rad": "{pos1:.3f}, {pos2:.3f}".format(**log["rmse"]),
            "Of the published model": "{pos1:.3f}, {pos2:.3f}".format(**log["nominal_rmse"]),
            "The report warns": "yes" if any(log["name"] in x for x in result["warnings"]) else "no",
        }
        for log in result["logs"]
    ]
