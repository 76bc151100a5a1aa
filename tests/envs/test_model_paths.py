"""Every path into a MuJoCo model, against the model that the compiler builds from XML with that value."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from batches import batch_of, play, play_plain, start
from robots import Plain

from rlcore import InputError

ARM = """
<mujoco>
  <compiler angle="radian"/>
  <option gravity="0 0 {gravity}" integrator="implicitfast" timestep="0.004"/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 .1"/>
    <site name="anchor" pos="0 0 1"/>
    <body name="upper" pos="0 0 .2">
      <inertial pos="{x} {y} 0" mass="{mass}" diaginertia="{i} {i} {i}"/>
      <joint name="shoulder" axis="0 1 0" damping="{damping}" armature="{armature}" stiffness="{stiffness}"
        frictionloss="{loss}" ref="{ref}" actuatorfrcrange="-{joint_limit} {joint_limit}"/>
      <geom size=".05" pos=".3 0 0"/><geom size=".04" pos=".1 0 0"/>
      <body name="fore" pos=".3 0 0">
        <joint name="elbow" axis="0 1 1" damping=".1" armature=".01"/>
        <geom name="fore" size=".05" pos=".2 0 0" mass=".3"/>
        <site name="tip" pos=".2 0 0"/>
        <body name="payload" pos=".2 0 .1"><inertial pos="0 0 0" mass="{payload}" diaginertia="{j} {j} {j}"/></body>
        <body name="hand" pos="0 0 .2"><joint name="wrist" type="ball" damping="{wrist}"/>
          <geom size=".05" pos=".05 0 0"/></body>
      </body>
    </body>
  </worldbody>
  <tendon><spatial name="rope"><site site="anchor"/><site site="tip"/></spatial></tendon>
  <actuator>
    <pid name="pid" joint="elbow" kp="{pid_kp}" kv="{pid_kv}" ki="1" gear="{pid_gear}"/>
    <orientation name="turn" joint="wrist" kp="{turn_kp}" kv="{turn_kv}"/>
    <position name="servo" joint="shoulder" kp="{kp}" kv="{kv}"/>
    <velocity name="wheel" joint="elbow" kv="{wheel}" forcerange="{low} {high}"/>
    <intvelocity name="integral" joint="elbow" kp="{integral}" actrange="-1 1"/>
    <damper name="brake" joint="elbow" kv="{brake}" ctrlrange="0 1"/>
    <motor name="thruster" site="tip" gear="0 0 {thrust} 0 {twist} 0" {limit}/>
    <motor name="winch" tendon="rope" gear="{winch}"/>
    <dcmotor name="dc" joint="elbow" resistance="2" motorconst=".5" input="pos vel" controller="{dc_kp} 0 {dc_kv}"/>
  </actuator>
</mujoco>"""
OWN = {"gravity": -9.81, "x": 0.1, "y": 0, "mass": 1, "i": 0.01, "payload": 0.2, "j": 0.001}
OWN |= {"damping": 0.1, "armature": 0.01, "stiffness": 0.5, "loss": 0.05, "ref": 0, "joint_limit": 4, "wrist": 0.05}
OWN |= {"pid_kp": 2, "pid_kv": 0.1, "pid_gear": 1, "turn_kp": 1, "turn_kv": 0.05, "kp": 8, "kv": 0.4, "wheel": 0.5}
OWN |= {"low": -0.2, "high": 0.1, "integral": 1, "brake": 0.2, "thrust": 2, "twist": 0.5, "limit": "", "winch": 1}
OWN |= {"dc_kp": 1, "dc_kv": 0.1}
BACKENDS = {"batch": {"id": "robots:Any"}, "one by one": {"id": "robots:Plain"}}


def saved(xml, name="model.xml"):
    Path(name).write_text(xml)
    return str(Path(name).resolve())


def random_actions(batch):
    return np.random.default_rng(0).uniform(0.1, 0.9, (40, *batch.action_space.shape))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("path", "value", "changes"),
    [
        ("gravity", -5, {"gravity": -5}),
        ("body.upper.mass", 2, {"mass": 2, "i": 0.02}),
        ("body.payload.mass", 0, {"payload": 0, "j": 0}),
        ("body.upper.added_mass", 0.5, {"mass": 1.5}),
        ("body.upper.inertia", 0.03, {"i": 0.03}),
        ("body.upper.com.x", 0.25, {"x": 0.25}),
        ("body.upper.com_shift.x", -0.3, {"x": -0.2}),
        ("joint.shoulder.damping", 0.3, {"damping": 0.3}),
        ("joint.wrist.damping", 0.2, {"wrist": 0.2}),
        ("joint.shoulder.armature", 0.1, {"armature": 0.1}),
        ("joint.shoulder.stiffness", 2, {"stiffness": 2}),
        ("joint.shoulder.frictionloss", 0.4, {"loss": 0.4}),
        ("joint.shoulder.offset", 0.2, {"ref": 0.2}),
        ("actuator.servo.kp", 3, {"kp": 3}),
        ("actuator.servo.kv", 1, {"kv": 1}),
        ("actuator.servo.forcerange", 1, {"joint_limit": 1}),
        ("actuator.servo.strength", 0.5, {"kp": 4, "kv": 0.2, "joint_limit": 2}),
        ("actuator.pid.kp", 5, {"pid_kp": 5}),
        ("actuator.pid.kv", 0.5, {"pid_kv": 0.5}),
        ("actuator.pid.gear", 2, {"pid_gear": 2}),
        ("actuator.turn.kp", 3, {"turn_kp": 3}),
        ("actuator.turn.kv", 0.2, {"turn_kv": 0.2}),
        ("actuator.wheel.kv", 0.05, {"wheel": 0.05}),
        ("actuator.wheel.forcerange", 0.6, {"low": -0.6, "high": 0.3}),
        ("actuator.integral.kp", 4, {"integral": 4}),
        ("actuator.brake.kv", 1, {"brake": 1}),
        ("actuator.thruster.gear", 4, {"thrust": 4, "twist": 1}),
        ("actuator.thruster.forcerange", 0.3, {"limit": 'forcerange="-.3 .3"'}),
        ("actuator.winch.gear", 3, {"winch": 3}),
        ("actuator.dc.kp", 3, {"dc_kp": 3}),
        ("actuator.dc.kv", 0.4, {"dc_kv": 0.4}),
    ],
)
def test_a_path_gives_the_compiled_model_and_at_its_nominal_the_untouched_one(backend, path, value, changes):
    own = saved(ARM.format(**OWN))
    batch = batch_of(BACKENDS[backend] | {"kwargs": {"xml": own}}, {path: [value, value + 1]})
    actions = random_actions(batch)
    untouched, compiled = (
        play_plain(Plain(xml), actions) for xml in (own, saved(ARM.format(**OWN | changes), "b.xml"))
    )
    play(batch, [value + 1], actions[:2])
    assert (
        np.abs(play(batch, [value], actions)[:, 0] - compiled).max() < 1e-8 < 1e-3 < np.abs(compiled - untouched).max()
    )
    nominal = 1e9 if batch.nominal[path] is None else batch.nominal[path]
    assert np.abs(play(batch, [nominal], actions)[:, 0] - untouched).max() < 1e-10


JOINT = """<mujoco><worldbody><site name="a" pos="0 0 1"/><body><joint name="j" range="-90 90"/>
<geom size=".1" pos=".2 0 0"/><site name="b" pos=".2 0 0"/>
<body name="pad"><joint name="ball" type="ball"/><geom size=".05"/></body></body></worldbody>
<tendon><fixed name="t"><joint joint="j" coef="2"/></fixed></tendon><actuator>{}</actuator></mujoco>"""


@pytest.mark.parametrize(
    "actuator",
    [
        '<motor joint="j" forcerange="-.2 .2"/>',
        '<position tendon="t" kp="3" kv="1" timeconst=".1"/>',
        '<velocity jointinparent="j" kv="2"/>',
        '<intvelocity joint="j" kp="3" actrange="-1 1"/>',
        '<damper joint="j" kv="2" ctrlrange="0 1"/>',
        '<cylinder cranksite="b" slidersite="a" cranklength="2" bias="1 2 3"/>',
        '<muscle joint="j" force="5" lengthrange="-2 2"/>',
        '<muscle joint="j" lengthrange="-2 2"/>',
        '<adhesion body="pad" ctrlrange="0 1" gain="3"/>',
        '<pid joint="j" kp="3" kv="1" ki="2"/>',
        '<orientation joint="ball" kp="3" kv="1"/>',
        '<dcmotor joint="j" resistance="2" motorconst=".5"/>',
        '<dcmotor joint="j" resistance="2" motorconst=".5" input="pos vel" controller="3 1 .2"/>',
    ],
)
def test_strength_multiplies_the_force_of_every_type_of_actuator(actuator):
    batch = batch_of(
        {"id": "robots:Plain", "kwargs": {"xml": saved(JOINT.format(actuator))}}, {"actuator.*.strength": [1, 2]}
    )
    forces = []
    for strength in (1, 1.7):
        start(batch, [strength])
        model, data = batch.envs[0].env.simulation()
        data.ctrl[:], data.act[:], data.qpos[0] = 0.6, 0.4, 0.3
        mujoco.mj_forward(model, data)
        forces.append(data.actuator_force.copy())
    assert forces[0].all() and forces[1] == pytest.approx(1.7 * forces[0])


FEET = """<mujoco><option fricmix="{mix}"/><worldbody><geom name="floor" type="plane" size="9 9 .1" {floor}/>
<body pos="0 0 .09"><freejoint/><geom name="left" size=".1" friction=".4" {left}/>
<geom name="right" pos=".5 0 0" size=".1" friction=".6"/>
<geom name="paint" size=".01" friction="5" contype="0" conaffinity="0"/></body></worldbody>
<contact>{pair}</contact></mujoco>"""
PLAIN_FEET = {"mix": "max", "floor": "", "left": "", "pair": ""}


def contact_frictions(changes, path, value, relative):
    xml = saved(FEET.format(**PLAIN_FEET | changes))
    batch = batch_of({"id": "robots:Plain", "kwargs": {"xml": xml}}, {path: {"range": [0.1, 3], "relative": relative}})
    start(batch, [value])
    model, data = batch.envs[0].env.simulation()
    mujoco.mj_forward(model, data)
    return data.contact.friction[data.contact.geom.max(1).argsort(), 0], batch.nominal[path]


@pytest.mark.parametrize("value", [0.25, 1, 2.5])
@pytest.mark.parametrize(
    ("changes", "own"),
    [
        ({}, (1, 1)),
        ({"floor": 'friction=".1"'}, (0.4, 0.6)),
        ({"left": 'priority="1"'}, (0.4, 1)),
        ({"mix": "min"}, (0.4, 0.6)),
        ({"mix": "geometric"}, (0.4**0.5, 0.6**0.5)),
        ({"pair": '<pair geom1="floor" geom2="left" friction=".7 .7"/>'}, (0.7, 1)),
    ],
)
def test_friction_is_that_of_the_contacts_however_mujoco_mixes_it(changes, own, value):
    left, right = own
    for path, relative, expected, nominal in [
        ("geom.left.friction", True, (value * left, right), 1),
        ("geom.left.friction", False, (value, right), left),
        ("geom.floor.friction", True, (value * left, value * right), 1),
        ("friction", True, (value * left, value * right), 1),
        ("friction", False, own if value == max(own) else (value, value), max(own)),
    ]:
        assert contact_frictions(changes, path, value, relative) == (pytest.approx(expected), pytest.approx(nominal))


@pytest.mark.parametrize(
    ("changes", "path", "message"),
    [
        ({}, "geom.paint.friction", "'paint' can touch nothing"),
        ({"floor": 'priority="1"'}, "geom.left.friction", "'floor' has a higher priority"),
    ],
)
def test_friction_that_could_not_act_is_refused(changes, path, message):
    with pytest.raises(InputError, match=message):
        contact_frictions(changes, path, 1, False)


WELD = """<mujoco><option gravity="0 0 0"/><worldbody><body name="target" mocap="true"/>
<body name="hand" pos="1 0 0"><freejoint/><geom size=".1"/></body></worldbody>
<equality><weld body1="target" body2="hand"/></equality></mujoco>"""


def test_a_weld_that_the_environment_has_set_stays():
    batch = batch_of({"id": "robots:Plain", "kwargs": {"xml": saved(WELD), "weld": True}}, {"body.hand.mass": [1, 9]})
    for mass in (2, 8):
        assert abs(play(batch, [mass], [[0]] * 60)[-1, 0, 0]) < 0.01


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_centre_of_a_simple_body_moves_or_is_refused(backend):
    ball = '<mujoco><worldbody><body name="b"><joint axis="0 1 0"/><geom size=".1"/>{}</body></worldbody></mujoco>'
    inertial = '<inertial pos="{} 0 0" mass="1" diaginertia=".1 .1 .1"/>'
    xml = ball.replace("</mujoco>", '<actuator><motor joint="j"/></actuator></mujoco>').replace(
        "<joint", '<joint name="j"'
    )
    env = BACKENDS[backend] | {"kwargs": {"xml": saved(xml.format(inertial.format(0)))}}
    if backend == "batch":
        expected = play_plain(Plain(saved(xml.format(inertial.format(0.2)), "b.xml")), [[0.1]] * 9)
        assert play(batch_of(env, {"body.b.com.x": [0, 1]}), [0.2], [[0.1]] * 9)[:, 0] == pytest.approx(expected)
    else:
        with pytest.raises(InputError, match='simple="false"'):
            batch_of(env, {"body.b.com.x": [0, 1]})


@pytest.mark.parametrize("options", [{"place": "short"}, {"place": "deep"}, {"rebuilds": True}])
def test_the_model_is_found_wherever_it_is_kept(options):
    batch = batch_of(
        {"id": "robots:Plain", "kwargs": {"xml": saved(ARM.format(**OWN))} | options}, {"body.upper.mass": [1, 3]}
    )
    actions = random_actions(batch)
    compiled = play_plain(Plain(saved(ARM.format(**OWN | {"mass": 2, "i": 0.02}), "b.xml")), actions)
    for _ in range(2):
        assert np.abs(play(batch, [2], actions)[:, 0] - compiled).max() < 1e-8


def test_dm_controls_model_is_found(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    pytest.importorskip("dm_control", reason="it has no build for Python 3.13")
    batch = batch_of({"id": "shimmy:dm_control/cartpole-swingup-v0"}, {"body.pole_1.mass": [0.05, 1], "push": [0, 5]})
    start(batch, [0.3, 0])
    model = batch.envs[0].env.unwrapped.physics.model
    assert (batch.nominal["body.pole_1.mass"], batch.step_seconds()) == pytest.approx((0.1, 0.01))
    assert (model.body_mass[2], model.body_inertia[2, 0]) == pytest.approx((0.3, 3 * 0.00942459), rel=1e-4)


PUCK = """<mujoco><option gravity="0 0 0" timestep=".01"/><worldbody><site name="s"/><body name="puck">{}
<geom size=".1" mass="2"/></body></worldbody><actuator><motor site="s"/></actuator></mujoco>"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("duration", [0.02, 0.3])
@pytest.mark.parametrize("joints", ["<freejoint/>", '<joint type="slide" axis="0 1 0"/>'])
def test_a_push_gives_its_impulse_once_in_each_period(backend, duration, joints):
    env = BACKENDS[backend] | {"kwargs": {"xml": saved(PUCK.format(joints))}}
    batch = batch_of(env, {"body.puck.push": {"range": [0, 10], "period": 0.5, "duration": duration}})
    first = start(batch, [10])
    trace = np.vstack([first, play(batch, [10], [[0]] * 50)[:, 0]])
    velocity = trace[::10, 7:10] if "free" in joints else trace[::10, 1:]
    kicks = np.diff(velocity, axis=0)
    assert np.linalg.norm(kicks, axis=1) == pytest.approx([10 * duration / 2] * 5)
    assert not kicks[:, 2:].any() and len(np.unique(kicks.round(9), axis=0)) > 1


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("actuator.winch.kp", {}, "'winch' is no position servo"),
        ("actuator.*.kp", {}, "several different numbers"),
        ("actuator.winch.forcerange", {"relative": True}, "sets no limit"),
        ("joint.wrist.offset", {}, "neither a hinge nor a slide"),
        ("body.upper.mass", {"range": [0, 1]}, "0 is impossible"),
        ("body.upper.added_mass", {"range": [-1, 1]}, "above -1"),
        ("body.uper.com.x", {}, "Did you mean 'body.upper.com.x'"),
    ],
)
def test_what_a_model_lacks_is_named(path, settings, message):
    with pytest.raises(InputError, match=message):
        batch_of(
            {"id": "robots:Plain", "kwargs": {"xml": saved(ARM.format(**OWN))}}, {path: {"range": [1, 2]} | settings}
        )


@pytest.mark.parametrize("backend", ["mujoco", "gymnasium"])
def test_a_push_adds_to_the_forces_that_a_robot_assigns(backend):
    traces, xml = [], saved(PUCK.format("<freejoint/>"))
    for robot, newtons in (("Any", 0), ("Any", 10), ("Thrusting", 10)):
        env = {"id": f"robots:{robot}", "backend": backend, "kwargs": {"xml": xml}}
        batch = batch_of(env, {"body.puck.push": {"range": [0, 10], "period": 0.5}})
        start(batch, [newtons])
        traces.append(play(batch, [newtons], [[0]] * 30))
    assert np.array_equal(traces[2], traces[1]) and not np.allclose(traces[1], traces[0])
