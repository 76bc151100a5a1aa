import gymnasium
import numpy as np
import pytest
from batches import batch_of, play, start
from helpers import ROOT, bits, collector_for, config, evaluate, train, train_until
from vectors import DriftBatch

import rlcore
from rlcore import InputError
from rlcore.envs.robots.reimplementations import REIMPLEMENTATIONS
from rlcore.training.checks.check import check

SPEED = {"speed": {"range": [1, 5]}}
MASSES = {"body.*.mass": {"range": [0.5, 1.5], "relative": True}}
ARM = {"id": "robots:Any", "kwargs": {"xml": str(ROOT / "examples" / "quadruped" / "quadruped.xml")}}


def episodes(env, parameters, values, rows=3):
    """Every step of episodes under fixed actions, with rows resetting at different times."""
    with collector_for(config(env=env, parameters=parameters), rows, values) as collector:
        space, rng, trace = collector.spaces.action, np.random.default_rng(0), []
        collector.start()
        for _ in range(70):
            step = collector.step(rng.uniform(space.low, space.high, (rows, *space.shape)).astype(space.dtype))
            trace.append(np.column_stack([*step[:3], collector.reached.observations, collector.seen.observations]))
        return np.array(trace), type(getattr(collector.batch, "inner", collector.batch)).__name__


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        *((name, {}) for name in REIMPLEMENTATIONS),
        ("Hopper-v5", {"exclude_current_positions_from_observation": False, "healthy_state_range": [-3, 3]}),
        ("Walker2d-v5", {"terminate_when_unhealthy": False, "frame_skip": 6, "ctrl_cost_weight": 0.3}),
        ("Ant-v5", {"include_cfrc_ext_in_observation": False, "healthy_z_range": [0.4, 0.8], "main_body": "aux_1"}),
    ],
)
def test_the_batched_tasks_give_gymnasiums_observations_and_rewards(name, kwargs):
    env = {"id": name, "kwargs": kwargs, "max_episode_steps": 30}
    parameters = MASSES | {"push": {"range": [0, 5], "period": 0.2}, "joint.*.offset": {"range": [-0.1, 0.1]}}
    values = [[0.6, 5, 0.02], [1.4, 0, 0], [1, 2, -0.01], [0.9, 1, 0]]
    (ours, chosen), (theirs, _) = (episodes(env | {"backend": x}, parameters, values) for x in ("auto", "gymnasium"))
    assert chosen == "MujocoBatch"
    assert np.abs(ours - theirs).max() < 1e-12


def test_a_robot_is_the_same_in_a_batch_at_any_thread_count_and_on_its_own():
    parameters = MASSES | {"push": {"range": [0, 50], "period": 0.3}, "action_delay": {"range": [0, 2]}}
    values = [[0.6, 50, 1], [1.4, 0, 0], [1, 20, 2]]
    one, three, alone = (
        episodes(ARM | change, parameters, values)[0]
        for change in ({"threads": 1}, {"threads": 3}, {"compiled": False})
    )
    assert np.array_equal(one, three) and np.array_equal(one, alone)


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ({"id": "Humanoid-v5"}, MASSES, "needs a Robot"),
        ({"id": "Hopper-v5", "wrappers": ["gymnasium.wrappers:ClipAction"]}, MASSES, "takes no wrappers"),
        ({"id": "Hopper-v5"}, {"_healthy_reward": [1, 2]}, "'_healthy_reward' is none"),
    ],
)
def test_what_the_mujoco_backend_cannot_serve_is_left_to_gymnasium(env, parameters, message):
    assert type(batch_of(env, parameters)).__name__ == "GymBatch"
    with pytest.raises(InputError, match=message):
        batch_of(env | {"backend": "mujoco"}, parameters)


def test_a_run_on_the_mujoco_backend_resumes_exactly_at_another_thread_count():
    sections = {"env": {"id": "Hopper-v5", "threads": 2}, "parameters": MASSES, "curriculum": "auto"}
    train(out="whole", **sections)
    train_until(1, **sections)
    rlcore.resume("run", ["env.threads=1"], track=False)
    assert bits("run") == bits("whole")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("options", "copies"), [({}, 1), ({"masks": False}, 1), ({"masks": False, "hidden": True}, 3)])
def test_a_vector_environment_gives_true_episodes_in_any_autoreset_mode(mode, options, copies):
    env, values = {"id": "vectors:Drift", "kwargs": {"mode": mode} | options}, [[1], [4], [2.5], [5]]
    expected, _ = episodes({"id": "drift", "backend": "vectors:DriftBatch"}, SPEED, values)
    assert np.array_equal(episodes(env, SPEED, values)[0], expected)
    assert len(batch_of(env, SPEED, 3).parts) == copies
    rlcore.check_backend({"env": env, "parameters": SPEED})
    with collector_for(config(env=env, parameters=SPEED), 2, values) as collector:
        collector.start(3)
        collector.finish(lambda *_: np.zeros((2, 1), np.float32), None)
        assert (collector.episodes().lengths.tolist(), collector.episodes().successes.tolist()) == ([10, 3, 4], [1] * 3)


def test_gymnasiums_vector_cartpole_has_a_mass_for_each_row():
    batch, masses = batch_of({"id": "CartPole-v1", "backend": "vector"}, {"masspole": [0.1, 2]}, 4), [0.1, 0.5, 1, 2]
    first, trace = start(batch, masses), play(batch, masses, [1, 0, 1])
    assert len(batch.parts) == 1
    for row, mass in enumerate(masses):
        plain = gymnasium.make("CartPole-v1").unwrapped
        plain.masspole, plain.total_mass, plain.polemass_length, plain.state = mass, 1 + mass, mass / 2, first[row]
        assert trace[:, row] == pytest.approx(np.array([plain.step(action)[0] for action in (1, 0, 1)]), abs=1e-6)


@pytest.mark.parametrize(
    ("env", "parameters"),
    [
        ({"id": "CartPole-v1"}, {"length": {"range": [0.3, 1]}}),
        ({"id": "CartPole-v1", "backend": "vector"}, {"length": {"range": [0.3, 1]}}),
        ({"id": "CartPole-v1", "backend": "gymnasium"}, {"length": {"range": [0.3, 1]}}),
        ({"id": "Hopper-v5"}, MASSES),
        (ARM, MASSES),
    ],
)
def test_rlcores_own_backends_keep_the_contract(env, parameters):
    assert rlcore.check_backend({"env": env, "parameters": parameters}) is None


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("views", "changed arrays that it had given earlier"),
        ("shape", "`rewards` must be an array"),
        ("resets all", "leave the envs outside its mask"),
        ("unseeded", "the same seeds"),
        ("never idles", "(?s)after `halt`.*whose episode has ended"),
    ],
)
def test_the_contract_names_what_a_backend_breaks(flaw, message):
    with pytest.raises(InputError, match=message):
        check(config(env={"id": "drift", "backend": "vectors:DriftBatch", "kwargs": {"flaw": flaw}}, parameters=SPEED))


@pytest.mark.parametrize("env", [{"id": "drift", "backend": "vectors:DriftBatch"}, {"id": "vectors:Drift"}])
def test_a_backend_of_ones_own_trains_resumes_and_is_mapped(env):
    sections = {"env": env, "parameters": SPEED | {"action_delay": {"range": [0, 2]}}, "curriculum": "auto"}
    train(out="whole", **sections)
    train_until(1, **sections)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    lowest = min(row["at"]["speed"] for row in evaluate("--points", 3)["rows"] if "speed" in row["at"])
    assert lowest == (1 if "backend" in env else 0)


def test_a_backend_says_which_parameters_it_has():
    with pytest.raises(InputError, match=r"(?s)sped: .*Did you mean 'speed'.*speed: 0 is impossible"):
        batch_of({"id": "drift", "backend": "vectors:DriftBatch"}, {"sped": [1, 2], "speed": [0, 2]})


class FastDrift(DriftBatch):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.nominal = {"speed": 2.0}


@pytest.mark.parametrize(
    ("env", "speed", "message"),
    [
        ({}, {"relative": True}, "Remove `relative`"),
        ({"max_episode_steps": 5}, {}, "must read it from its config"),
        ({"wrappers": ["gymnasium.wrappers:ClipAction"]}, {}, "takes no wrappers"),
    ],
)
def test_what_a_backend_of_ones_own_would_ignore_is_refused(env, speed, message):
    with pytest.raises(InputError, match=message):
        batch_of({"id": "drift", "backend": f"{__name__}:FastDrift"} | env, {"speed": {"range": [1, 5]} | speed})
