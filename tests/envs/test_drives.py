"""Actuator models, against their laws and across the backends."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import config

from rlcore import InputError
from rlcore.envs.backends.choice import make_backend

WHEEL = """<mujoco><option timestep="0.001" gravity="0 0 {gravity}" integrator="implicitfast"/><worldbody><body>
<joint name="j" {joint} solreffriction="0.002 1" solimpfriction="0.999 0.9999 0.001"/>{twin}
<inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/></body></worldbody>
<actuator>{actuator}</actuator></mujoco>"""
MOTOR = '<motor name="m" joint="j" ctrlrange="-20 20"/>'


def played(env, values, actions, states=None):
    """The states after each of `actions`, with the parameters at `values`."""
    parameters = {name: {"range": sorted([0.9 * x, x])} for name, x in values.items()}
    settings = config(env=env, parameters=parameters, curriculum="auto")
    with closing(make_backend(settings.env, settings.parameters, 2)) as batch:
        for _ in range(2):  # the second episode must not inherit what the first wrote to the model
            batch.reset(np.ones(2, bool), np.tile([*values.values()], (2, 1)), np.zeros(2, np.int64))
            if states:
                batch.set_state(np.ones(2, bool), np.tile(states, (2, 1)))
            steps = [(batch.step(np.tile(x, (2, 1)))[0], batch.get_state()[0]) for x in np.array(actions, float)]
        return np.array([state for _, state in steps])


def wheel(values, actions, states=None, actuator=MOTOR, joint="", twin="", gravity=0):
    Path("wheel.xml").write_text(WHEEL.format(actuator=actuator, joint=joint, twin=twin, gravity=gravity))
    env = {
        "id": "rlcore.envs.robots.bare:BareModel",
        "kwargs": {"xml": str(Path("wheel.xml").resolve()), "substeps": 10},
    }
    return played(env, {f"actuator.m.{name}": x for name, x in values.items()}, np.c_[actions], states)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_motor_approaches_its_no_load_speed_exponentially_and_brakes_with_its_full_torque(sign):
    motor = '<motor name="m" joint="j" ctrlrange="-2 2"/>'
    speeds = sign * wheel({"torque_drop": 1 / 20}, [2 * sign] * 50 + [-2 * sign], actuator=motor)[:, 1]
    assert speeds[:50] == pytest.approx(20 * (1 - np.exp(-0.01 * np.arange(1, 51) / 0.1)), rel=0.01)
    assert speeds[50] - speeds[49] == pytest.approx(-2)


def test_friction_takes_its_shares_of_the_motors_force_and_of_the_load():
    def acceleration(force):
        values, slide = {"motor_friction": 0.1, "load_friction": 0.2}, 'type="slide" armature="3"'
        return np.diff(wheel(values, [force] * 5, joint=slide, gravity=-10)[-2:, 1])[0] / 0.01

    # 4 a = force - 10 ∓ (0.1 force + 0.2 load), where the load on the gears is 10 + a.
    assert acceleration(20) == pytest.approx((20 - 10 - 2 - 2) / 4.2, rel=0.01)
    assert acceleration(0) == pytest.approx((-10 + 2) / 3.8, rel=0.01)
    assert acceleration(12) == pytest.approx(0, abs=0.01)


def test_stribecks_friction_holds_at_rest_and_fades_with_speed():
    values = {"stribeck_friction": 0.1, "stribeck_speed": 2.0}
    assert wheel(values, [0.09] * 5)[-1, 1] == pytest.approx(0, abs=1e-3)
    assert 3 - wheel(values, [0], states=[0, 3])[0, 1] == pytest.approx(0.1 * np.exp(-3 / 2), rel=0.02)


@pytest.mark.parametrize("twin", ["", '<joint type="slide" range="-0.001 0.001" damping="30" solreflimit="0.003 1"/>'])
def test_a_loaded_servo_sags_by_half_its_backlash_more(twin):
    servo = '<position name="m" joint="j" kp="1000" kv="80"/>'
    last = wheel({"backlash": 0.04}, [0] * 100, None, servo, 'type="slide" armature="0.1"', twin, -10)[-1]
    assert last[: len(last) // 2].sum() == pytest.approx(-10 / 1000 - 0.02, rel=0.02)


def test_a_bias_adds_to_the_torque():
    assert wheel({"bias": 0.3}, [0.2])[0, 1] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "actuator", "cause"),
    [("backlash", MOTOR, "no position servo"), ("torque_drop", '<motor name="m" joint="j"/>', "with a force limit")],
)
def test_an_actuator_that_cannot_have_an_effect_says_why(name, actuator, cause):
    with pytest.raises(InputError, match=cause):
        wheel({name: 0.1}, [0], actuator=actuator)


GEARS = {f"actuator.*.{name}": x for name, x in {"motor_friction": 0.1, "load_friction": 0.2}.items()}
GEARS |= {"actuator.*.stribeck_friction": 0.3, "actuator.*.torque_drop": 0.1, "actuator.*.strength": 0.8}


@pytest.mark.parametrize("backend", ["gymnasium", pytest.param("warp", marks=pytest.mark.slow)])
def test_the_backends_agree_on_a_robot_in_contact(backend):
    def motion(backend, values):
        actions = np.tile([0, 0.8, -1.5], 4) + np.random.default_rng(0).normal(0, 0.15, (8, 12))
        return played({"id": "walkers:Walker", "backend": backend, "device": "cpu"}, values, actions)

    values = GEARS | {"actuator.*_knee.backlash": 0.03}
    ours, ideal = motion("mujoco", values), motion("mujoco", {"actuator.*.strength": 0.8})
    assert motion(backend, values) == pytest.approx(ours, abs=1e-9 if backend == "gymnasium" else 0.02)
    assert np.abs(ours - ideal).max() > 0.5


def test_gymnasiums_own_tasks_have_them_too():
    free, geared = (played("Hopper-v5", x, [[0.5, -0.5, 0.5]] * 3) for x in ({"actuator.*.strength": 0.8}, GEARS))
    assert geared[-1, -2:] == pytest.approx(0.9 * free[-1, -2:], rel=0.02)  # in the air, they bear hardly any load
