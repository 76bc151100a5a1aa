"""Parameters are shown to work by comparing trajectories, never by reading values back."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import bits, collector_for, config, train

import rlcore
from rlcore import InputError, RunError
from rlcore.envs.build import make_batch
from rlcore.envs.compiled_batch import CompiledBatch
from rlcore.envs.gym_batch import GymBatch
from rlcore.envs.make import EnvConfig
from rlcore.envs.parameters import ParameterConfig
from rlcore.envs.randomized import RandomizedEnv
from rlcore.envs.spaces import ActionMap, space_from_json, space_to_json


def batch_of(env, ranges, size=1):
    parameters = {name: x if isinstance(x, dict) else {"range": x} for name, x in ranges.items()}
    settings = config(env=env, parameters=parameters)
    return make_batch(settings.env, settings.parameters, size)


def start(batch, values, seed=0):
    values = np.array(values, float).reshape(batch.size, -1)
    return batch.reset(np.ones(batch.size, bool), values, np.full(batch.size, seed)).observations


def play(batch, values, actions):
    """Observations (steps, rows, size) when every row takes the same actions."""
    start(batch, values)
    actions = np.array(actions, batch.action_space.dtype)
    return np.array([batch.step(np.stack([action] * batch.size)).seen.observations for action in actions])


def play_plain(env, actions):
    env.reset(seed=0)
    return np.array([env.step(action)[0] for action in np.array(actions, env.action_space.dtype)])


def reference_point_mass(state, action, gate, width, friction):
    position, velocity = state[[0, 2]], state[[1, 3]]
    for _ in range(10):
        moved = np.clip(position + 0.01 * velocity, -4, 4)
        if position[1] * moved[1] < 0:
            x = np.interp(0, *np.array(sorted([position[::-1].tolist(), moved[::-1].tolist()])).T)
            if abs(x - gate) > width / 2:
                return np.array([x, 0, 0, 0]), True
        position, velocity = moved, velocity + 0.01 * (1.5 * np.clip(action, -10, 10) - friction * velocity)
    return np.array([position[0], velocity[0], position[1], velocity[1]]), False


def test_point_mass_follows_its_rules():
    rng, endings = np.random.default_rng(0), set()
    for _ in range(20):
        context = rng.uniform([-4, 0.5, 0], [4, 8, 4])
        env = gymnasium.make("rlcore/PointMassGate-v0", noise=0.0)
        env.unwrapped.gate_position, env.unwrapped.gate_width, env.unwrapped.friction = context
        assert env.reset()[0] == pytest.approx([0, 0, 3, 0, *context])
        state, steps, over = np.array([0, 0, 3.0, 0]), 0, False
        while not over:
            action = rng.normal([0, -3], 6).astype(np.float32)
            observation, reward, terminated, truncated, _ = env.step(action)
            state, crashed = reference_point_mass(state, action.astype(float), *context)
            assert observation[:4] == pytest.approx(state, abs=1e-4)
            assert (reward, terminated) == (pytest.approx(np.exp(-0.6 * np.hypot(state[0], state[2] + 3))), crashed)
            steps, over = steps + 1, terminated or truncated
        endings.add("crash" if terminated else steps)
    assert endings == {"crash", 100}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_point_mass_noise_and_interface():
    check_env(gymnasium.make("rlcore/PointMassGate-v0").unwrapped)
    batch = batch_of({"id": "rlcore/PointMassGate-v0"}, {"friction": [0, 1]}, 4000)
    batch.reset(np.ones(4000, bool), np.zeros((4000, 1)), np.arange(4000))
    velocities = batch.step(np.zeros((4000, 2), np.float32)).seen.observations[:, [1, 3]]
    assert np.cov(velocities.T) / (10 * (0.01 * 0.05) ** 2) == pytest.approx(np.eye(2), abs=0.08)


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("CartPole-v1", {x: [0.3, 2] for x in ("masscart", "masspole", "length", "gravity", "force_mag")}),
        ("Pendulum-v1", {"m": [0.5, 2], "l": [0.5, 2], "g": [5, 15], "max_torque": [1, 4], "max_speed": [3, 9]}),
    ],
)
def test_compiled_twins_match_gymnasium_step_for_step(name, ranges):
    rng = np.random.default_rng(0)
    fast, slow = (batch_of({"id": name, "compiled": flag}, ranges, 8) for flag in (True, False))
    assert (type(fast), type(slow), fast.action_space) == (CompiledBatch, GymBatch, slow.action_space)
    values = rng.uniform(*np.array(list(ranges.values())).T, (8, len(ranges)))
    for batch in (fast, slow):
        start(batch, values)
    ended = np.zeros(8, int)
    for _ in range(520):
        fast.rows.states[:] = [member.env.unwrapped.state for member in slow.envs]
        actions = rng.integers(2, size=8) if "Cart" in name else rng.uniform(-4, 4, (8, 1)).astype(np.float32)
        ours, theirs = fast.step(actions), slow.step(actions)
        assert ours.seen.observations == pytest.approx(theirs.seen.observations, abs=1e-5)
        assert np.stack(ours[1:4]) == pytest.approx(np.stack(theirs[1:4]), abs=1e-6)
        ended += ours.terminated | ours.truncated
    assert ended.tolist() == [1] * 8


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_compiled_twins_start_as_gymnasium_does(name):
    batch, env = batch_of({"id": name}, {"g" if "Pend" in name else "length": [1, 2]}, 3000), gymnasium.make(name)
    ours = batch.reset(np.ones(3000, bool), np.ones((3000, 1)), np.arange(3000)).observations
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(3000)])
    quantiles = [np.quantile(x, [0, 0.25, 0.75, 1], axis=0) / theirs.std(0) for x in (ours, theirs)]
    assert quantiles[0] == pytest.approx(quantiles[1], abs=0.15)


def test_cartpole_derives_its_totals():
    batch = batch_of({"id": "CartPole-v1", "compiled": False}, {"masspole": [0.1, 2]})
    start(batch, [1.5])
    batch.envs[0].env.unwrapped.state = np.zeros(4)
    spin = batch.step(np.array([1])).seen.observations[0, 3]
    assert spin / 0.02 == pytest.approx(-(10 / 2.5) / (0.5 * (4 / 3 - 1.5 / 2.5)), rel=1e-5)


def test_a_stronger_motor_widens_the_actions():
    batch = batch_of({"id": "Pendulum-v1"}, {"max_torque": [1, 4]}, 2)
    weak, strong = play(batch, [2, 4], [batch.action_space.high])[0, :, 2]
    assert strong - weak == pytest.approx(2 * 3 * 0.05, abs=1e-6)
    assert batch_of({"id": "MountainCar-v0"}, {"max_speed": [0.05, 0.2]}).observation_space.high[1] == np.float32(0.2)


def test_acrobots_centres_and_inertia_follow_its_links():
    env, actions = gymnasium.make("Acrobot-v1"), [0, 2, 2] * 10
    vars(env.unwrapped).update(LINK_MASS_1=2.0, LINK_LENGTH_2=2.0, LINK_COM_POS_2=1.0, LINK_MOI=3.0)
    batch = batch_of({"id": "Acrobot-v1"}, {"LINK_MASS_1": [1, 3], "LINK_LENGTH_2": [1, 3]})
    assert np.array_equal(play(batch, [2, 2], actions)[:, 0], play_plain(env, actions))


def test_a_list_on_the_class_is_not_shared():
    traces = play(batch_of({"id": "Acrobot-v1"}, {"AVAIL_TORQUE[2]": [1, 3]}, 2), [1, 3], [2] * 5)
    assert np.array_equal(traces[:, 0], play_plain(gymnasium.make("Acrobot-v1"), [2] * 5))
    assert not np.allclose(traces[:, 0], traces[:, 1])


def test_lunar_landers_each_have_their_own_physics(monkeypatch):
    from gymnasium.envs.box2d import lunar_lander

    actions, ranges = [2] * 20, {"gravity": [-11, -3], "main_engine_power": [10, 30], "density": [2, 12]}
    values = [[-10, 13, 5], [-4, 13, 5], [-10, 26, 5], [-10, 13, 10]]
    plain, light, strong, dense = play(batch_of({"id": "LunarLander-v3"}, ranges, 4), values, actions).swapaxes(0, 1)
    assert np.array_equal(plain, play_plain(gymnasium.make("LunarLander-v3"), actions))
    assert np.array_equal(light, play_plain(gymnasium.make("LunarLander-v3", gravity=-4.0), actions))
    assert dense[-1, 3] < plain[-1, 3] - 0.1
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 26.0)
    assert np.array_equal(strong, play_plain(gymnasium.make("LunarLander-v3"), actions))


def recompiled(name, edit):
    """The environment on a model that MuJoCo's compiler has built with the change."""
    import mujoco

    env = gymnasium.make(name).unwrapped
    spec = mujoco.MjSpec.from_file(env.fullpath)
    edit(spec, env.model)
    env.model = spec.compile()
    env.data = mujoco.MjData(env.model)
    return env


def double_mass(body):
    def edit(spec, model):
        spec.compiler.settotalmass = -1
        spec.compiler.inertiafromgeom = 0
        for part in spec.bodies[1:]:
            own, factor = model.body(part.name), 1 + (part.name == body)
            part.explicitinertial, part.ipos, part.iquat = True, own.ipos, own.iquat
            part.mass, part.inertia = own.mass[0] * factor, own.inertia * factor

    return edit


def set_joint(what, value):
    def edit(spec, _):
        joint = spec.joint("leg_joint")
        old = getattr(joint, what)
        setattr(joint, what, value if np.ndim(old) == 0 else [value, *old[1:]])

    return edit


@pytest.mark.parametrize(
    ("name", "path", "value", "edit"),
    [
        ("Hopper-v5", "body.thigh.mass", 2, double_mass("thigh")),
        ("HalfCheetah-v5", "body.torso.mass", 2, double_mass("torso")),
        ("InvertedPendulum-v5", "body.pole.mass", 2, double_mass("pole")),
        ("Hopper-v5", "joint.leg_joint.armature", 2, set_joint("armature", 2.0)),
        ("Hopper-v5", "joint.leg_joint.damping", 2, set_joint("damping", 2.0)),
        ("Hopper-v5", "joint.leg_joint.stiffness", 9, set_joint("stiffness", 9.0)),
        ("Hopper-v5", "actuator.leg_joint.gear", 2, lambda spec, _: spec.actuators[1].gear.put(0, 400)),
        ("Hopper-v5", "gravity", 2, lambda spec, _: spec.option.gravity.put(2, -19.62)),
    ],
)
def test_mujoco_edits_match_a_recompiled_model_and_do_not_drift(name, path, value, edit):
    batch = batch_of({"id": name}, {path: {"range": [0.5, 10], "relative": value == 2}})
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (50, *batch.action_space.shape))
    member, expected = batch.envs[0], play_plain(recompiled(name, edit), actions)
    for earlier in (3.0, 0.7, value):
        member.reset([earlier], 0)
    ours = [member.env.unwrapped.step(action)[0] for action in actions.astype(np.float32)]
    assert np.abs(ours - expected).max() < 1e-9
    assert np.abs(expected - play_plain(gymnasium.make(name).unwrapped, actions)).max() > 1e-3


def test_an_absolute_mujoco_mass_scales_the_inertia_too():
    absolute = batch_of({"id": "Hopper-v5"}, {"body.thigh.mass": [1, 10]})
    relative = batch_of({"id": "Hopper-v5"}, {"body.thigh.mass": {"range": [1, 3], "relative": True}})
    actions = np.full((10, 3), 0.2)
    assert np.array_equal(
        play(absolute, [2 * absolute.nominal["body.thigh.mass"]], actions), play(relative, [2], actions)
    )


@pytest.mark.parametrize("path", ["friction", "geom.floor.friction", "geom.foot_geom.friction"])
@pytest.mark.parametrize("friction", [0.3, 2.5])
def test_hoppers_contacts_have_the_friction_asked_for(path, friction):
    batch, seen = batch_of({"id": "Hopper-v5"}, {path: [0.1, 3]}), set()
    start(batch, [friction])
    for _ in range(60):
        batch.step(np.zeros((1, 3), np.float32))
        contacts = batch.envs[0].env.unwrapped.data.contact
        seen |= set(contacts.friction[(contacts.geom == 4).any(1), 0])  # those of the foot
    assert seen == {friction}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("multiples", "expected"),
    [
        ({"geom.bfoot.friction": 2}, (0.8, 0.4)),
        ({"geom.bfoot.friction": 0.5, "geom.ffoot.friction": 2}, (0.2, 0.8)),
        ({"geom.bfoot.friction": 0.5, "friction": 3}, (0.6, 1.2)),
    ],
)
def test_each_foot_gets_its_own_multiple_of_friction(multiples, expected, order):
    paths = list(multiples)[::order]
    parameters = {path: ParameterConfig(range=(0.1, 3), relative=True) for path in paths}
    cheetah = RandomizedEnv(EnvConfig(id="HalfCheetah-v5"), parameters)
    for _ in range(2):
        cheetah.reset([multiples[path] for path in paths], 0)
    back, front, floor = (cheetah.env.unwrapped.model.geom(name).friction[0] for name in ("bfoot", "ffoot", "floor"))
    assert (max(back, floor), max(front, floor)) == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_absolute_values_apply_before_multiples(order):
    pairs = [("body.torso.mass", False, 3), ("body.*.mass", True, 2)][::order]
    parameters = {path: ParameterConfig(range=(1, 5), relative=relative) for path, relative, _ in pairs}
    hopper = RandomizedEnv(EnvConfig(id="Hopper-v5"), parameters)
    hopper.reset([value for *_, value in pairs], 0)
    assert hopper.env.unwrapped.model.body("torso").mass[0] == 6


def test_a_diverged_mujoco_simulation_is_reported_and_leaves_no_log():
    settings = config(
        env={"id": "HalfCheetah-v5"}, parameters={"actuator.*.gear": {"range": [1, 1e12], "relative": True}}
    )
    with pytest.raises(RunError, match=r"diverged, in the context actuator"), collector_for(settings, 1, [1e12]) as c:
        c.start(1)
        c.finish(lambda *_: np.ones((1, 6), np.float32), None)
    assert not list(Path().iterdir())


def test_attributes_setters_multiples_and_wrappers_agree():
    actions, wrappers = [[1.0]] * 5, ["gymnasium.wrappers:ClipAction", "gymnasium.wrappers:RecordEpisodeStatistics"]
    env = {"id": "toys:Slider", "wrappers": wrappers}
    forms = [
        ({"mass": [1, 3]}, 2),
        ({"weight": {"range": [1, 3], "path": "mass", "relative": True}}, 2),
        ({"half": {"range": [0.5, 2], "setter": "toys:set_half_mass"}}, 1),
    ]
    for ranges, value in forms:
        assert play(batch_of(env, ranges), [value], actions)[0, 0, 1] == pytest.approx(0.1)


def test_a_wrappers_own_attribute_can_be_a_parameter():
    env = {"id": "toys:Echo", "wrappers": [{"id": "gymnasium.wrappers:DelayObservation", "kwargs": {"delay": 1}}]}
    assert play(batch_of(env, {"delay": [0, 3]}), [2], [[1], [2], [3]]).ravel().tolist() == [0, 0, 1]


def test_a_registering_module_and_a_time_limit():
    batch = batch_of({"id": "rlcore.envs:rlcore/PointMassGate-v0", "max_episode_steps": 2}, {"friction": [0, 1]})
    start(batch, [1])
    assert [batch.step(np.zeros((1, 2), np.float32)).truncated[0] for _ in range(3)] == [False, True, False]


def test_delay_and_gain():
    batch = batch_of({"id": "toys:Echo"}, {"action_delay": [0, 3], "actuator_gain": [0.5, 3]}, 2)
    for _ in range(2):  # the second episode must not see the first one's commands
        traces = play(batch, [[0, 3], [1.8, 0.5]], [[1], [2], [3], [4]])[:, :, 0].T
        assert traces.tolist() == [[3, 6, 9, 10], [0, 0, 0.5, 1]]
    discrete = batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_delay": [0, 3]})
    assert play(discrete, [1], [3, 1, 2]).ravel().tolist() == [3, 3, 1]


@pytest.mark.parametrize(("effect", "std"), [("action_noise", 1.0), ("sensor_noise", 0.1)])
def test_noise_has_its_size_and_follows_the_seed(effect, std):
    traces = play(batch_of({"id": "toys:Echo"}, {effect: [0, 1]}, 3), [0.1, 0.1, 0], [[2]] * 3000)[:, :, 0].T
    assert (traces[0].mean(), traces[0].std()) == pytest.approx((2, std), rel=0.05)
    assert np.array_equal(traces[0], traces[1])
    assert (traces[2] == 2).all()


def test_discrete_action_noise_is_a_probability():
    trace = play(
        batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_noise": [0, 1]}), [0.4], [3] * 4000
    )
    assert np.bincount(trace.ravel().astype(int)) / 4000 == pytest.approx([0.1, 0.1, 0.1, 0.7], abs=0.025)


@pytest.mark.parametrize(("visible", "widths"), [("hidden", (5, 5)), ("critic", (5, 6)), ("both", (6, 6))])
def test_what_policy_and_critic_see(visible, widths):
    settings = config(
        env={"id": "toys:Echo", "max_episode_steps": 3},
        parameters={"actuator_gain": {"range": [1, 3]}},
        observation={"history": 2, "parameters": visible},
    )
    with collector_for(settings, 1, [2.5]) as collector:
        collector.start()
        for action in (1, 2, 3):
            reached = collector.step(np.float32([[action]])).reached
        for view, expected in [(reached, [7.5, 5, 3, 2.5, 2, 0.5]), (collector.view, [0, 0, 0, 0, 0, 0.5])]:
            assert (view.inputs[0].tolist(), view.critic_inputs[0].tolist()) == tuple(expected[:n] for n in widths)


def test_a_loaded_policy_remembers_and_forgets_by_row():
    train(observation={"history": 2, "parameters": "both"})
    policy, batch, known = rlcore.load_policy("run"), np.ones((2, 2)), {"parameters": {"mass": 1.2}}
    first = policy.act(batch, **known)
    policy.reset([True, False])
    assert (policy.act(batch, **known) == first).ravel().tolist() == [True, False]
    policy.reset()
    assert (policy.act(batch, parameters={"mass": [1.2, 2]}) == first).ravel().tolist() == [True, False]
    with pytest.raises(InputError, match="parameters="):
        policy.act(batch)


def test_workers_give_the_same_bits():
    settings = {"parameters": {"mass": {"range": [0.5, 2]}, "sensor_noise": {"range": [0, 0.1]}}, "iterations": 2}
    train({"observation.parameters": "critic"}, **settings)
    train({"observation.parameters": "critic", "env.workers": 2}, "shared", **settings)
    assert bits("run") == bits("shared")


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, "licence server"),
        ("hang", 0, "hung"),
        ("raise", 2, "licence server"),
        ("hang", 2, "hung"),
        ("die", 2, r"died \(exit code 7\)"),
    ],
)
def test_a_fault_names_the_context_that_did_it(fault, workers, message):
    from rlcore.evaluation.rollouts import collecting

    settings = config({"env.kwargs": {"fault": fault, "above": 1.5}, "env.workers": workers, "env.timeout": 2})
    Path("trigger").touch()
    draw = lambda *_: np.array([[1.0], [1.1], [1.2], [1.75]])  # noqa: E731
    with (
        pytest.raises(RunError, match=f"{message}.*context mass=1.75"),
        collecting(settings, 4, draw, np.random.default_rng(0)) as collector,
    ):
        collector.start()
        collector.step(np.zeros((4, 1), np.float32))


@pytest.mark.parametrize("observations", ["box", "discrete", "multi", "dict"])
def test_spaces_survive_json(observations):
    with closing(batch_of({"id": "toys:Match", "kwargs": {"observations": observations}}, {"pay": [1, 2]})) as batch:
        assert space_from_json(space_to_json(batch.observation_space)) == batch.observation_space


def test_integer_actions_are_rounded():
    layout = ActionMap(gymnasium.spaces.Box(-1, 1, (1,), np.int32))
    assert layout(np.array([[-0.6], [-0.4], [0.4], [0.6], [9]])).tolist() == [[-1], [0], [0], [1], [1]]


@pytest.mark.parametrize(("low", "high", "dtype"), [(-np.inf, np.inf, np.int64), (0, 2**64 - 1, np.uint64)])
def test_the_widest_integer_bounds_survive_json(low, high, dtype):
    space = gymnasium.spaces.Box(low, high, (2,), dtype)
    restored = space_from_json(space_to_json(space))
    assert restored.contains(np.array([0, 10**18], dtype))
    assert restored.contains(restored.sample())
