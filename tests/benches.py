"""Two servos on a bench, each with a weighted arm, and their logs from plain MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np

NAMES = ["left", "right"]
ARM = """<body pos="0 {y} 1"><joint name="{name}" axis="0 1 0" range="-2 2" armature="0.01" damping="0.1"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02" mass="0.5"/></body>"""
XML = f"""<mujoco><compiler angle="radian"/><option timestep="0.005" integrator="implicitfast"/><worldbody>
{ARM.format(name="left", y=0.2)}{ARM.format(name="right", y=-0.2)}</worldbody><actuator>
{"".join(f'<position name="{x}" joint="{x}" kp="8" kv="0.2" forcerange="-6 6"/>' for x in NAMES)}</actuator></mujoco>"""
TRUTH = {"armature": [0.02, 0.03], "damping": [0.2, 0.05], "frictionloss": [0.1, 0.2]}


def waves(seconds=5.0, seed=0):
    time, rng = 0.005 * np.arange(round(200 * seconds))[:, None], np.random.default_rng(seed)
    return sum(0.4 / k * np.sin(2 * np.pi * k * rng.uniform(0.3, 0.5, 2) * time) for k in (1, 2, 5))


def played(targets, *, late=2, bias=0.0, kp=8, powered=None, noise=1e-4, seed=0):
    """The time and the positions. This also writes bench.xml, which has the nominal values."""
    Path("bench.xml").write_text(XML)
    data, positions = mujoco.MjData(model := mujoco.MjModel.from_xml_string(XML)), []
    model.dof_armature[:], model.dof_damping[:], model.dof_frictionloss[:] = TRUTH.values()
    mujoco.mj_setConst(model, data)
    for step in range(len(targets)):
        positions.append(data.qpos.copy())
        on = powered is None or powered[step]
        model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :3] = on * kp, on * np.array([bias, -kp, -0.2])
        data.ctrl[:] = targets[max(step - late, 0)]
        mujoco.mj_step(model, data)
    return 0.005 * np.arange(len(targets)), np.random.default_rng(seed).normal(positions, noise)


def columns(targets, **truth):
    time, positions = played(targets, **truth)
    tables = {"position": positions, "target": targets}
    return {"time": time} | {f"{name}.{kind}": x[:, i] for kind, x in tables.items() for i, name in enumerate(NAMES)}


def config(parameters=None, **logs):
    ranges = {"armature": 0.1, "damping": 0.5, "frictionloss": 0.5}
    usual = {f"joint.*.{name}": {"range": [0, high], "each": True} for name, high in ranges.items()}
    usual["action_delay"] = {"range": [0, 0.03], "unit": "seconds"}
    named = {"state": [f"{x}.position" for x in NAMES], "actions": [f"{x}.target" for x in NAMES]}
    return {"env": "bench.xml", "parameters": usual | (parameters or {}), "logs": named | logs}


def true_values():
    return {f"joint.{name}.{what}": x[i] for what, x in TRUTH.items() for i, name in enumerate(NAMES)} | {
        "action_delay": 0.01
    }
