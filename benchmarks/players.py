"""One run on the joystick course, through each of its exports: `python benchmarks/players.py MODEL.xml RUN`.

The players import nothing from rlcore. Each knows only its format's documentation, and the files that it is given.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

import course
import mujoco
import numpy as np
import onnxruntime
import yaml

SENSORS = ("gyro", "gravity", "joint_position", "joint_velocity", "command")
FIRMWARE = """
#include <string.h>
#include "policy.h"
#define READ(name) memcpy(sensors.name, name, sizeof sensors.name)
static policy_state state;
void begin(void) { policy_reset(&state); }
void step(float *gyro, float *gravity, float *joint_position, float *joint_velocity, float *command, float *target)
{
    policy_sensors sensors;
    READ(gyro); READ(gravity); READ(joint_position); READ(joint_velocity); READ(command);
    policy_step(&state, &sensors, target);
}
"""


def c_player(folder: Path) -> Callable[[], course.Controller]:
    """Compile the C export in `folder` together with a few lines of firmware."""
    (folder / "firmware.c").write_text(FIRMWARE)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "firmware.c", "policy.c", "-o", "firmware.so", "-lm"], cwd=folder, check=True)
    library = ctypes.CDLL(str((folder / "firmware.so").resolve()))

    def control(readings: dict[str, np.ndarray]) -> np.ndarray:
        arrays = [np.array(readings[name], np.float32) for name in (*SENSORS, "joint_position")]
        library.step(*(array.ctypes for array in arrays))
        return arrays[-1]

    def start() -> course.Controller:
        library.begin()
        return control

    return start


def sdk_motors(model: mujoco.MjModel) -> np.ndarray:
    """Return a quadruped's actuator for each of the SDK's motors: front right, front left, rear right, rear left."""
    hips = model.body_pos[model.jnt_bodyid[model.actuator_trnid[::3, 0]]]
    legs = np.lexsort([hips[:, 1] > 0, hips[:, 0] < 0])
    return (3 * legs[:, None] + np.arange(3)).ravel()


def unitree_player(folder: Path, motors: np.ndarray) -> Callable[[], course.Controller]:
    """Play params/deploy.yaml and exported/policy.onnx as Unitree's runner does."""
    deploy = yaml.safe_load((folder / "params" / "deploy.yaml").read_text())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "exported" / "policy.onnx", options)
    actuators, action = motors[deploy["joint_ids_map"]], deploy["actions"]["JointPositionAction"]

    def start() -> course.Controller:
        histories = {name: deque(maxlen=term["history_length"]) for name, term in deploy["observations"].items()}
        last, seconds = np.zeros(len(actuators)), 0.0

        def control(readings: dict[str, np.ndarray]) -> np.ndarray:
            nonlocal seconds
            seconds += deploy["step_dt"]
            values = {
                "base_ang_vel": readings["gyro"],
                "projected_gravity": readings["gravity"],
                "velocity_commands": readings["command"],
                "joint_pos_rel": readings["joint_position"][actuators] - deploy["default_joint_pos"],
                "joint_vel_rel": readings["joint_velocity"][actuators],
                "last_action": last,
            }
            for name, term in deploy["observations"].items():
                if name == "gait_phase":
                    angle = 2 * np.pi * seconds / term["params"]["period"]
                    is_moving = np.linalg.norm(readings["command"]) >= 0.1
                    values[name] = np.array([np.sin(angle), np.cos(angle)]) * is_moving
                value = np.clip(values[name], *(term["clip"] or (-np.inf, np.inf))) * term["scale"]
                histories[name].extend([value] * (1 if histories[name] else term["history_length"]))
            seen = np.hstack([frame for history in histories.values() for frame in history], dtype=np.float32)
            last[:] = session.run(["actions"], {"obs": seen[None]})[0][0]
            targets = np.zeros(len(actuators))
            targets[actuators] = last * action["scale"] + action["offset"]
            return targets

        return control

    return start


def players(xml: Path, robot: Path, c: Path, unitree: Path) -> dict[str, Callable[[], course.Controller]]:
    return {
        "robot": course.onnx_controller(str(robot), course.home_pose(xml)),
        "c": c_player(c),
        "unitree": unitree_player(unitree, sdk_motors(mujoco.MjModel.from_xml_path(str(xml)))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xml", type=Path), parser.add_argument("run", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = {kind: Path(folder, kind) for kind in ("robot", "c", "unitree")}
        for kind, out in files.items():
            export = ["export", str(given.run), "--format", kind, "--out", str(out)]
            subprocess.run([sys.executable, "-m", "rlcore_flows", *export], check=True, stdout=sys.stderr)
        for kind, start in players(given.xml, **files).items():
            print(kind, course.course(given.xml, start))


if __name__ == "__main__":
    main()
