"""Whether a fit helps a faulty robot to walk: `python benchmarks/hidden_faults.py FOLDER [--set KEY=VALUE]`.

The example quadruped gets worn actuators in plain MuJoCo, and is logged hanging. One policy is trained on the fit to
that log, and one on the starter's ranges. Both then run the joystick course on the worn robot.
"""

import argparse
from pathlib import Path

import course
import mujoco
import numpy as np
from walking import rlcore

QUADRUPED = Path(__file__).resolve().parent.parent / "examples" / "quadruped" / "quadruped.xml"
LATENCY = 0.02


def worn_spec() -> mujoco.MjSpec:
    """Return the quadruped with weak motors and with stiff, heavy gearboxes."""
    spec, rng = mujoco.MjSpec.from_file(str(QUADRUPED)), np.random.default_rng(0)
    for servo in spec.actuators:
        joint, strength = spec.joint(servo.target), rng.uniform(0.55, 0.85)
        joint.armature, joint.frictionloss, joint.damping[0] = rng.uniform([0.02, 0.5, 0.4], [0.05, 1.5, 1.2])
        servo.gainprm, servo.biasprm, servo.forcerange = (
            strength * x for x in (servo.gainprm, servo.biasprm, servo.forcerange)
        )
    return spec


def write_hanging_log(path: Path, seconds: float = 12) -> None:
    spec, rng = worn_spec(), np.random.default_rng(0)
    home = np.array(spec.keys[0].qpos)[7:]
    spec.delete(spec.keys[0]), spec.delete(spec.joints[0])
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data = mujoco.MjData(model := spec.compile())
    time = np.arange(0, seconds, model.opt.timestep)[:, None]
    targets = home + sum(
        size * np.sin(2 * np.pi * rng.uniform(0.7, 1.3, 12) * hertz * time) for hertz, size in ((0.4, 0.2), (2.5, 0.1))
    )
    data.qpos[:], positions = home, []
    for step in range(len(time)):
        positions.append(rng.normal(data.qpos, 3e-4))
        data.ctrl[:] = targets[max(step - round(LATENCY / model.opt.timestep), 0)]
        mujoco.mj_step(model, data)
    titles = [f"{model.joint(joint).name}.{kind}" for kind in ("position", "target") for joint in range(12)]
    np.savetxt(
        path, np.hstack([time, positions, targets]), "%.5f", ",", header=",".join(["time", *titles]), comments=""
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path), parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    (out := given.folder).mkdir(parents=True)
    write_hanging_log(out / "log.csv")
    (worn := out / "worn.xml").write_text(worn_spec().to_xml())
    rlcore("init", QUADRUPED, "--logs", out / "log.csv", "--fixed-base", "--out", out / "hung.yaml")
    rlcore("fit", out / "hung.yaml", out / "log.csv", "--out", out / "fit")
    rlcore("init", QUADRUPED, "--out", out / "starter.yaml")
    for ranges in course.CONDITIONS.values():  # the actuators are those of this one robot
        ranges |= {"kp": (1, 1), "strength": (1, 1), "latency": (LATENCY, LATENCY)}
    for name, config in (("fitted", out / "fit" / "config.yaml"), ("starter", out / "starter.yaml")):
        rlcore("train", config, "--out", out / name, *(x for change in given.set for x in ("--set", change)))
        rlcore("export", out / name, "--format", "robot")
        controller = course.onnx_controller(str(out / name / "robot.onnx"), course.home_pose(worn))
        print(name, course.course(worn, controller), flush=True)


if __name__ == "__main__":
    main()
