"""How often `rlcore diagnose` names a planted fault: `python benchmarks/miswiring.py MODEL.xml ROBOT.onnx`.

Each log is six seconds of a quadruped in plain MuJoCo, under the course's noise and its wide physics without kicks.
It goes on after a fall. Half of the logs are written on the robot's side of the fault, and half on the policy's.
"""

import argparse
import copy
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import course
import mujoco
import numpy as np
import onnxruntime
from common import markdown

from rlcore.diagnosis.findings import diagnose
from rlcore.diagnosis.trace import read_trace
from rlcore.jobs.diagnosis import replayer_of

KINDS = ("swapped joints", "mirrored joints", "flipped sign", "degrees", "quaternion order", "scale", "rate", "history")
STEPS, JOINTS = 300, ("joint_position", "joint_velocity")
Change = Callable[[np.ndarray], np.ndarray]


class Controller:
    """A controller with one fault of `kind`, or with none."""

    def __init__(self, path: Path, home: np.ndarray, kind: str | None, rng: np.random.Generator) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.states = [np.zeros((1, self.session.get_inputs()[-1].shape[1]), np.float32)] * 2
        self.changes: dict[str, Change] = {}
        self.period, self.roll, self.state_in = course.PERIOD, 0, lambda states: states[-1]
        if kind:
            getattr(self, kind.split()[0])(rng, home)

    def _reorder(self, order: np.ndarray, rng: np.random.Generator) -> None:
        for name in [JOINTS, ("joint_target",), (*JOINTS, "joint_target")][rng.integers(3)]:
            self.changes[name] = partial(np.take, indices=np.argsort(order) if name == "joint_target" else order)

    def swapped(self, rng: np.random.Generator, home: np.ndarray) -> None:
        order, pair = np.arange(12), rng.choice(12, 2, replace=False)
        order[pair] = pair[::-1]
        legs, isaac = np.r_[6:12, 0:6], np.array([3, 0, 9, 6, 4, 1, 10, 7, 5, 2, 11, 8])
        self._reorder([order, order, legs, isaac][rng.integers(4)], rng)

    def mirrored(self, rng: np.random.Generator, home: np.ndarray) -> None:
        self._reorder(np.r_[3:6, 0:3, 9:12, 6:9], rng)

    def flipped(self, rng: np.random.Generator, home: np.ndarray) -> None:
        names = [("gyro",), ("gravity",), ("joint_velocity",), ("joint_target",), (*JOINTS, "joint_target")]
        chosen = names[rng.integers(len(names))]
        signs = np.ones(3 if chosen[0] in ("gyro", "gravity") else 12)
        signs[rng.integers(len(signs))] = -1
        self.changes = dict.fromkeys(chosen, lambda x: x * signs)

    def degrees(self, rng: np.random.Generator, home: np.ndarray) -> None:
        self.changes = dict.fromkeys([("gyro",), JOINTS, JOINTS[:1], JOINTS[1:]][rng.integers(4)], np.degrees)

    def quaternion(self, rng: np.random.Generator, home: np.ndarray) -> None:
        self.roll = rng.choice([-1, 1])

    def scale(self, rng: np.random.Generator, home: np.ndarray) -> None:
        name, factor = rng.choice(["gyro", "joint_velocity", "joint_target"]), rng.choice([0.05, 0.25, 0.5, 2, 4])
        centre = home if name == "joint_target" else 0
        self.changes = {name: lambda x: centre + factor * (x - centre)}

    def rate(self, rng: np.random.Generator, home: np.ndarray) -> None:
        self.period = rng.choice([0.008, 0.012, 0.024, 0.04])

    def history(self, rng: np.random.Generator, home: np.ndarray) -> None:
        def reversed_frames(states: list[np.ndarray]) -> np.ndarray:
            return np.hstack([states[-1][:, :1], *np.hsplit(states[-1][:, 1:], 2)[::-1]])

        self.state_in = [lambda states: 0 * states[-1], lambda states: states[-2], reversed_frames][rng.integers(3)]

    def __call__(self, readings: dict[str, np.ndarray], quaternion: np.ndarray) -> tuple[dict, dict]:
        """Return the signals on the robot's side and on the policy's."""
        given = {name: self.changes.get(name, np.copy)(x) for name, x in readings.items()}
        given["gravity"] += down(np.roll(quaternion, self.roll)) - down(quaternion)
        feed = {name: np.float32([x]) for name, x in given.items()} | {"state": self.state_in(self.states)}
        (output,), state = self.session.run(["joint_target", "next_state"], feed)
        self.states = [self.states[-1], state]
        sent = self.changes.get("joint_target", np.copy)(output)
        return readings | {"joint_target": sent}, given | {"joint_target": output}


def down(quaternion: np.ndarray) -> np.ndarray:
    mujoco.mju_quat2Mat(axes := np.zeros(9), quaternion)
    return -axes[6:]


def write_log(
    path: Path, nominal: mujoco.MjModel, controller: Controller, side: int, rng: np.random.Generator
) -> float:
    """Play and log one episode, and return its latency in s."""
    model, drawn = copy.copy(nominal), {name: rng.uniform(*x) for name, x in course.CONDITIONS["wide"].items()}
    model.body_mass[model.jnt_bodyid[0]] += drawn["payload"]
    model.geom_friction[:, 0] = drawn["friction"]
    model.actuator_gainprm[:, 0] *= drawn["kp"]
    model.actuator_biasprm[:, 1] *= drawn["kp"]
    model.opt.timestep, data, joints = 0.004, mujoco.MjData(model), model.actuator_trnid[:, 0]
    mujoco.mj_resetDataKeyframe(model, data, 0)
    heading, noisiness = rng.uniform(-np.pi, np.pi) * (rng.random() < 0.7), rng.choice([0, 0.3, 1])
    data.qpos[3:7] = np.cos(heading / 2), 0, 0, np.sin(heading / 2)
    places, speeds, rows = model.jnt_qposadr[joints], model.jnt_dofadr[joints], []
    queue = [data.qpos[places].copy()] * (late := round(drawn["latency"] / model.opt.timestep))
    for step in range(STEPS):
        if step % 100 == 0:
            command = rng.uniform(-course.COMMAND, course.COMMAND)
        true = {"gyro": data.qvel[3:6], "gravity": down(data.qpos[3:7])}
        true |= {"joint_position": data.qpos[places], "joint_velocity": data.qvel[speeds]}
        readings = {name: x + noisiness * course.NOISE[name] * rng.uniform(-1, 1, len(x)) for name, x in true.items()}
        sides = controller(readings | {"command": command}, data.qpos[3:7])
        rows.append(np.hstack([data.time + rng.normal(0, 3e-4), *sides[side].values()]))
        queue += [sides[0]["joint_target"]] * (substeps := round(controller.period / model.opt.timestep))
        for _ in range(substeps):
            data.ctrl[:] = queue.pop(0)
            mujoco.mj_step(model, data)
    titles = ["time", *(f"{name}_{entry}" for name, x in sides[0].items() for entry in range(len(x)))]
    np.savetxt(path, rows, "%.5f", ",", header=",".join(titles), comments="")
    return late * model.opt.timestep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xml", type=Path), parser.add_argument("policy", type=Path)
    parser.add_argument("--logs", type=int, default=200), parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    model, replayer = mujoco.MjModel.from_xml_path(str(given.xml)), replayer_of(given.policy)
    tried, right, misses = Counter(), Counter(), []
    for number in range(given.logs):
        rng, kind = np.random.default_rng([given.seed, number]), [*KINDS, None, None][number % 10]
        side, controller = number // 10 % 2, Controller(given.policy, course.home_pose(given.xml), kind, rng)
        with tempfile.TemporaryDirectory() as folder:
            latency = write_log(log := Path(folder, "log.csv"), model, controller, side, rng)
            found = diagnose(replayer, read_trace(log, replayer.wiring))
        tried[kind, side] += 1
        right[kind, side] += (is_right := [x.kind for x in found.faults[:1]] == [kind] * bool(kind))
        misses += [found.latency.seconds - latency] if found.latency and not kind else []
        if not is_right:
            print(f"Log {number} has {kind} in {list(controller.changes)}, side {side}, but got {found.faults}")
    sides = {"Logged on the robot's side": 0, "Logged on the policy's side": 1}
    rows = [
        {"Fault": kind or "none"} | {title: f"{right[kind, x]} of {tried[kind, x]}" for title, x in sides.items()}
        for kind in (*KINDS, None)
    ]
    print(markdown(rows), f"\nRight in {right.total()} of {tried.total()}.")
    print(f"The latency's error is {1000 * np.mean(misses):.1f} ± {1000 * np.std(misses):.1f} ms.")


if __name__ == "__main__":
    main()
