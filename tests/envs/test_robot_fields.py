"""Every backend is held to plain MuJoCo, in all of MjData's fields that a task can read or write."""

import copy
from contextlib import closing
from pathlib import Path

import mujoco
import mujoco.batch
import numpy as np
import pytest
from batches import batch_of, play, start

from rlcore import InputError, RunError
from rlcore.envs import Robot
from rlcore.envs.robots.fields import STATE

BACKENDS = ["gymnasium", "mujoco", pytest.param("warp", marks=pytest.mark.slow)]
FIELDS = sorted(mujoco.batch.DATA_FIELDS)
XML = """
<mujoco>
  <option timestep="0.005" integrator="INTEGRATOR" tolerance="1e-12"><flag energy="enable"/></option>
  <size nuserdata="2"/>
  <worldbody>
    <geom type="plane" size="0 0 1"/><light pos="0 0 2"/><site name="hook" pos="0 0 1"/>
    <body name="marker" mocap="true" pos="1 0 1"><geom size="0.02" contype="0" conaffinity="0"/></body>
    <body name="ball" pos="0 0 0.099"><freejoint/><geom size="0.1" mass="MASS"/><site name="imu"/><camera/>
      <body name="arm" pos="0 0 0.2" euler="10 20 30">
        <joint name="hinge" damping="0.1" stiffness="0.2" frictionloss="0.01"/><site name="tip" pos="0.2 0 0"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0" mass="0.3"/>
      </body>
    </body>
    <body pos="2 0 1"><joint name="slide" type="slide" axis="1 0 0"/><geom size="0.05" mass="1"/></body>
  </worldbody>
  <tendon><spatial stiffness="0.5"><site site="hook"/><site site="tip"/></spatial></tendon>
  <equality><joint joint1="slide" joint2="hinge" active="false"/></equality>
  <actuator>
    <motor joint="hinge" ctrlrange="-1 1" delay="0.0125" nsample="5"/>
    <general joint="slide" ctrlrange="-1 1" dyntype="filter" dynprm="0.05"/>
  </actuator>
  <sensor><gyro site="imu"/><jointpos joint="hinge" delay="0.0075" nsample="4"/>MORE</sensor>
</mujoco>"""
SUBSTEPS, MASSES = 3, (1.0, 2.0)
SEEN = {}


def model_text(mass=1.0, integrator="Euler", more=""):
    return XML.replace("MASS", str(mass)).replace("INTEGRATOR", integrator).replace("MORE", more)


def disturb(sim, step):
    """Write each part of the state that is an input, and some that are not. It takes an MjData or a batch."""
    sim.xfrc_applied[..., 3, 2], sim.qfrc_applied[..., 6] = 0.5 * step, 0.01 * step
    sim.mocap_pos[..., 0, 0], sim.userdata[..., 0] = step, 2 * step
    sim.mocap_quat[..., 0, :] = np.cos(step), np.sin(step), 0, 0
    sim.eq_active[..., 0] = step % 4 == 2
    if step == 1:
        sim.qpos[..., 8] += 0.01
        sim.qvel[..., 0] += 0.1
        sim.act[..., 0] += 0.1
        sim.time = sim.time + 1


class Reader(Robot):
    """Notes every field after a step, from the step `first_read` on."""

    substeps = SUBSTEPS

    def __init__(self, xml, first_read):
        self.xml, self.first_read = xml, first_read

    def prepare(self):
        self.steps = 0

    def control(self, actions):
        super().control(actions)
        disturb(self.sim, self.steps)

    def reward(self, actions):
        for name in FIELDS if self.steps >= self.first_read else ():
            try:
                value = np.array(getattr(self.sim, name), float)
            except InputError:
                continue
            SEEN.setdefault(name, []).append(value)
        self.steps = (self.steps + 1) % 4
        return np.zeros(self.size)

    def observe(self):
        return self.sim.qpos


def plain_fields(mass, integrator, actions):
    """After each step, with the sensors that make MuJoCo compute forces and the subtrees' velocities."""
    more = '<accelerometer site="imu"/><subtreelinvel body="ball"/>'
    model = mujoco.MjModel.from_xml_string(model_text(mass, integrator, more))
    data, trace = mujoco.MjData(model), []
    for step, action in enumerate(actions):
        data.ctrl = action
        disturb(data, step)
        mujoco.mj_step(model, data, SUBSTEPS)
        mujoco.mj_step1(model, data)
        trace.append({name: np.array(getattr(data, name), float) for name in FIELDS})
        trace[-1]["sensordata"] = data.sensordata[:4].copy()
    return trace


def test_the_state_is_all_of_mujocos():
    model = mujoco.MjModel.from_xml_string(model_text())
    batch = mujoco.batch.Batch(model, 1)
    assert {name for name in FIELDS if batch.bind(name).flags.writeable} == set(STATE)
    assert sum(batch.bind(name).size for name in STATE) == batch.nstate


@pytest.mark.parametrize(("integrator", "first_read"), [("Euler", 0), ("RK4", 2)])
@pytest.mark.parametrize("backend", BACKENDS)
def test_every_field_is_plain_mujocos_or_refused(backend, integrator, first_read):
    Path("model.xml").write_text(model_text(integrator=integrator))
    kwargs = {"xml": str(Path("model.xml").resolve()), "first_read": first_read}
    env = {"id": f"{__name__}:Reader", "backend": backend, "kwargs": kwargs}
    actions = np.random.default_rng(0).uniform(-1, 1, (4, 2)).astype(np.float32)
    tolerance, wrong = 2e-3 if backend == "warp" else 1e-7, set()
    with closing(batch_of(env, {"body.ball.mass": MASSES}, 2)) as batch:
        for masses in (MASSES, MASSES[::-1]):  # the second episodes must keep nothing of the first
            SEEN.clear()
            play(batch, masses, actions)
            expected = [plain_fields(mass, integrator, actions)[first_read:] for mass in masses]
            for name, reads in SEEN.items():
                theirs = np.array([[fields[name] for fields in trace] for trace in expected]).swapaxes(0, 1)
                ours = np.reshape(reads, theirs.shape)
                if np.abs(ours - theirs).max(initial=0) > tolerance * (1 + np.abs(theirs).max(initial=0)):
                    wrong.add(name)
    assert not wrong, sorted(wrong)
    refused = set(FIELDS) - SEEN.keys()
    if backend == "warp":
        assert not refused & {*STATE, "xmat", "geom_xmat", "site_xmat", "cfrc_ext", "sensordata", "subtree_linvel"}
    else:
        assert refused == {"qfrc_inverse", "solver_fwdinv"}


class Scripted(Robot):
    """Its methods are the functions in `SCRIPT`, each given the task."""

    substeps = SUBSTEPS

    def __init__(self, xml):
        self.xml = xml

    def run(self, method, *arguments, default=None):
        return SCRIPT[method](self, *arguments) if method in SCRIPT else default

    def prepare(self):
        self.run("prepare")

    def reset(self, row, rng):
        self.run("reset", row)

    def control(self, actions):
        super().control(actions)
        self.run("control", actions)

    def reward(self, actions):
        return self.run("reward", actions, default=np.zeros(self.size))

    def observe(self):
        return self.run("observe", default=self.sim.qpos)


SCRIPT = {}


def scripted(backend, parameters=(), env=(), text=None, **methods):
    SCRIPT.clear()
    SCRIPT.update(methods)
    Path("model.xml").write_text(text or model_text())
    kwargs = {"xml": str(Path("model.xml").resolve())}
    return batch_of(
        {"id": f"{__name__}:Scripted", "backend": backend, "kwargs": kwargs, **dict(env)}, dict(parameters), 2
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_fields_are_current_during_a_reset(backend):
    def prepare(task):
        task.held, task.noted = task.sim.xpos, np.zeros((task.size, 3))

    def reset(task, row):
        task.noted[row, 0] = task.held[row, 4, 0]
        task.sim.qpos[row, 8] = 0.5
        task.noted[row, 1:] = task.sim.xpos[row, 4, 0], task.sim.body(4).xipos[row, 0]

    batch = scripted(backend, prepare=prepare, reset=reset, observe=lambda task: task.noted)
    play(batch, [], np.ones((3, 2)))
    assert start(batch, []).tolist() == [[2, 2.5, 2.5]] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_view_of_the_time_follows_it_and_sets_it(backend):
    def reset(task, row):
        task.sim.time[row] = 5

    batch = scripted(
        backend,
        prepare=lambda task: vars(task).update(clock=task.sim.time),
        reset=reset,
        observe=lambda task: task.clock[:, None],
    )
    assert play(batch, [], np.zeros((2, 2)))[:, 0, 0] == pytest.approx([5.015, 5.03])


WRITES = {
    "array": lambda task, *_: task.model.body_pos.__setitem__((4, 2), 0.3),
    "named view": lambda task, *_: task.model.body("ball").mass.__setitem__(0, 3),
    "assignment": lambda task, *_: setattr(task.model.joint("hinge"), "damping", 3),
    "gravity": lambda task, *_: task.model.opt.gravity.__setitem__(2, -1),
    "time step": lambda task, *_: setattr(task.model.opt, "timestep", 0.1),
    "computed field": lambda task, *_: task.sim.xpos.__setitem__(0, 1),
    "computed view": lambda task, *_: task.sim.body("ball").xpos.__setitem__(0, 1),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("backend", "method"), [("mujoco", "prepare"), ("mujoco", "reset"), ("mujoco", "control"), ("gymnasium", "control")]
)
def test_a_write_that_cannot_take_effect_is_refused(backend, method, write):
    with pytest.raises(
        (InputError, RunError), match=r"`self\.model` and the fields that MuJoCo computes are read-only"
    ):
        play(scripted(backend, **{method: WRITES[write]}), [], np.zeros((1, 2)))


@pytest.mark.parametrize("backend", ["gymnasium", "mujoco"])
@pytest.mark.parametrize(("field", "flag"), [("energy", ""), ("cfrc_ext", 'sensor="disable"')])
def test_a_field_that_the_model_switches_off_is_refused(backend, field, flag):
    text = model_text().replace('energy="enable"', flag)
    with pytest.raises((InputError, RunError), match=f"reads `sim.{field}`, but the model"):
        play(scripted(backend, text=text, control=lambda task, _: getattr(task.sim, field)), [], np.zeros((1, 2)))


def noting_actions(backend, env=()):
    """The observation holds the first action as `control`, `reward` and `policy_actions` had it."""

    def reward(task, actions):
        task.rewarded = actions[:, :1]
        return np.zeros(task.size)

    return scripted(
        backend,
        {"action_delay": {"value": 2}, "actuator_gain": {"value": 0.5}},
        env,
        prepare=lambda task: vars(task).update(rewarded=np.zeros((task.size, 1))),
        reward=reward,
        observe=lambda task: np.hstack([task.sim.ctrl[:, :1], task.rewarded, task.policy_actions[:, :1]]),
    )


RAMP = np.repeat([[0.1], [0.2], [0.3], [0.4]], 2, axis=1)
HALVED = {"id": "gymnasium.wrappers:RescaleAction", "kwargs": {"min_action": -2.0, "max_action": 2.0}}


@pytest.mark.parametrize(
    ("backend", "env", "scale"), [("mujoco", {}, 1), ("gymnasium", {}, 1), ("auto", {"wrappers": [HALVED]}, 0.5)]
)
def test_a_task_is_told_what_the_policy_chose_and_the_actuators_get_it_late(backend, env, scale):
    batch = noting_actions(backend, env)
    applied, rewarded, offered = play(batch, [], RAMP)[:, 0].T / scale
    assert applied == pytest.approx([0.05, 0.05, 0.05, 0.1])
    assert rewarded == pytest.approx(RAMP[:, 0]) == offered
    assert not start(batch, [])[:, 2].any()


def test_a_wrapper_that_hides_what_the_policy_chose_is_refused():
    sticky = {"id": "gymnasium.wrappers:StickyAction", "kwargs": {"repeat_action_probability": 0.99}}
    with pytest.raises(RunError, match="one of them changes the actions"):
        play(noting_actions("auto", {"wrappers": [sticky]}), [], RAMP)


@pytest.mark.parametrize("backend", ["gymnasium", "mujoco"])
def test_a_stored_runs_task_keeps_its_meaning(backend):
    applied, rewarded, _ = play(noting_actions(backend, {"legacy_mujoco": True}), [], RAMP)[:, 0].T
    assert rewarded == pytest.approx(applied)
    forces = {"reset": WRITES["array"], "observe": lambda task: task.sim.cfrc_ext[:, 2]}
    assert not play(scripted(backend, env={"legacy_mujoco": True}, **forces), [], RAMP).any()


@pytest.mark.parametrize("what", ["damping", "armature", "stiffness", "frictionloss"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_wildcard_reaches_the_motors_joints_and_leaves_free_fall_alone(backend, what):
    text = """<mujoco><worldbody><body pos="0 0 9"><freejoint/><geom size="0.1"/>
      <body><joint name="hip" SETTING/><geom size="0.1"/></body></body></worldbody>
      <actuator><motor joint="hip"/></actuator></mujoco>"""
    speeds, actions = {"observe": lambda task: task.sim.qvel}, np.ones((10, 1))
    ours = play(
        scripted(backend, {f"joint.*.{what}": {"value": 0.5}}, text=text.replace("SETTING", ""), **speeds), [], actions
    )
    compiled = play(scripted("gymnasium", text=text.replace("SETTING", f'{what}="0.5"'), **speeds), [], actions)
    assert ours == pytest.approx(compiled, abs=1e-3 if backend == "warp" else 1e-9)
    assert ours[-1, 0, 2] == pytest.approx(-9.81 * 30 * 0.002, rel=1e-5)


def test_a_stored_runs_wildcard_still_reaches_the_root():
    env, parameters = {"id": "HalfCheetah-v5", "backend": "gymnasium"}, {"joint.root*.damping": [0, 2]}
    with pytest.raises(InputError, match=r"only matches root joints.*joint\.rootx\.damping"):
        batch_of(env, parameters)
    start(batch := batch_of(env | {"legacy_mujoco": True}, parameters), [2])
    assert batch.envs[0].env.unwrapped.model.dof_damping[:3].tolist() == [2, 2, 2]


@pytest.mark.parametrize("backend", ["gymnasium", "mujoco"])
def test_a_force_that_the_reward_writes_outlasts_a_push(backend):
    def reward(task, actions):
        task.sim.xfrc_applied[:, 2, 2] = 7
        return np.zeros(task.size)

    noted = []
    batch = scripted(
        backend,
        {"body.ball.push": [0, 5]},
        reward=reward,
        control=lambda task, _: noted.append(task.sim.xfrc_applied[0, 2, :3].tolist()),
    )
    play(batch, [5, 5], np.zeros((2, 2)))
    assert noted[-1] == [0, 0, 7]


def test_a_copy_of_one_simulation_steps_by_its_own_model():
    SCRIPT.clear()
    Path("model.xml").write_text(model_text())
    env = Scripted.as_env(xml=str(Path("model.xml").resolve()))
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    twin.unwrapped.model.opt.gravity[2] = 50
    assert twin.step(np.zeros(2))[0][2] > 0.1 > env.step(np.zeros(2))[0][2]


PATHS = {
    "gravity": -3,
    "friction": 0.05,
    "body.arm.mass": 1,
    "body.arm.added_mass": 1,
    "body.arm.com_shift.y": 0.1,
    "body.ball.push": 40,
    "joint.hinge.offset": 0.3,
    "actuator.hinge.strength": 3,
    "actuator.hinge.gear": 3,
    "actuator.hinge.forcerange": 0.1,
}


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_each_path_acts_on_warp_as_on_mujoco(path):
    more = {"period": 0.05, "duration": 0.05} if path.endswith("push") else {}
    state, actions = {"observe": lambda task: np.hstack([task.sim.qpos, task.sim.qvel])}, np.ones((5, 2))
    on_warp, expected, nominal = (
        play(scripted(backend, parameters, **state), [], actions)
        for backend, parameters in (
            ("warp", {path: {"value": PATHS[path]} | more}),
            ("mujoco", {path: {"value": PATHS[path]} | more}),
            ("mujoco", {}),
        )
    )
    assert np.abs(on_warp - expected).max() < 0.02 * np.abs(nominal - expected).max()
