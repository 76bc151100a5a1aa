"""The compiled loop gives the bits of the Python one, also for users' own dynamics."""

from unittest import mock

import numpy as np
import pytest
from fast_carts import CompiledCart
from gymnasium.utils.env_checker import check_env
from helpers import bits, collector_for, config, train

import rlcore
from rlcore.learners.ppo import compiled_rollout
from rlcore.rollout.compiled_loop import CompiledLoop

CART = {"env": "fast_carts:CompiledCart", "parameters": {"mass": {"range": [0.5, 2], "relative": True}}}
CASES = {
    "carried, to a step limit": {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 2]}}, "max_steps": 1111},
    "discrete history": {
        "env": "CartPole-v1",
        "parameters": {"length": {"range": [0.3, 0.7]}},
        "observation": {"history": 2, "parameters": "both"},
    },
    "successes, finished": {
        "env": {"id": "rlcore/PointMassGate-v0", "success": "any"},
        "parameters": {"gate_width": {"range": [0.5, 8]}, "friction": {"range": [0, 1]}},
        "curriculum": {"kind": "spdr", "particles": "training", "discount": 0.9, "performance_bound": 0},
        "observation": {"history": 3, "parameters": "hidden"},
    },
    "a user's": CART,
}
PLAIN = {"curriculum": "auto", "evaluation": {"episodes": 4, "interim_episodes": 2, "maps": False, "keep": "last"}}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_python_loops_bits(case):
    with mock.patch.object(compiled_rollout, "play", wraps=compiled_rollout.play) as play:
        train(out="compiled", **PLAIN | CASES[case])
    assert play.call_count >= 5
    with mock.patch.object(CompiledLoop, "suits", return_value=False):
        train(out="python", **PLAIN | CASES[case])
    assert bits("compiled") == bits("python")


def test_it_goes_on_when_its_queue_of_episodes_runs_out():
    settings = CASES["discrete history"] | {"learner": {"envs": 8, "rollout_steps": 9000}, "iterations": 1}
    train({"steps_per_iteration": 9000}, out="compiled", **PLAIN | settings)
    with mock.patch.object(CompiledLoop, "suits", return_value=False):
        train({"steps_per_iteration": 9000}, out="python", **PLAIN | settings)
    assert bits("compiled") == bits("python")


def test_a_compiled_task_follows_its_equations_alone_and_in_a_batch():
    from fast_carts import CompiledCart

    env = CompiledCart.as_env(mass=2.0)
    check_env(env.unwrapped, skip_render_check=True)
    (place, _), _ = env.reset(seed=3)
    assert env.step([1.0])[0] == pytest.approx([place + 0.005, 0.05])
    rlcore.check_backend(config(**CART))
    traces = []
    for compiled in (True, False):
        with collector_for(config({"env.compiled": compiled}, **CART), 3) as collector:
            collector.start()
            traces.append([collector.step(np.ones((3, 1), np.float32)).rewards for _ in range(60)])
    assert np.array_equal(*traces)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("drag", [0.1, 0])  # the first gives NaN, and the second raises
def test_a_fault_in_the_compiled_loop_names_its_context(drag):
    from rlcore.learners import Budget
    from rlcore.learners.ppo.learner import Ppo

    settings = config(env={"id": "fast_toys:FragileCart", "kwargs": {"drag": drag}})
    with collector_for(settings, 2, [[1.0], [1.95]]) as collector:
        learner = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        with pytest.raises(rlcore.RunError, match=r"non-finite reward appeared, in the context mass=1\.95"):
            learner.train(collector, Budget(400), np.random.default_rng(0))


def test_what_numba_cannot_compile_is_named():
    with pytest.raises(rlcore.InputError, match=r"(?s)Numba cannot compile UncompilableCart.*weight"):
        train(env="fast_toys:UncompilableCart")


COST = 1.0


def test_a_changed_global_is_compiled_in_and_a_reset_that_returns_is_refused(monkeypatch):
    class Costly(CompiledCart):
        @staticmethod
        def step(state, action, p, random):
            return -COST, False

    class Returning(CompiledCart):
        @staticmethod
        def reset(state, p, random):
            return np.ones(2)

    for cost in (1.0, 100.0):
        monkeypatch.setitem(globals(), "COST", cost)
        (env := Costly.as_env()).reset()
        assert env.step([0])[1] == -cost
    with pytest.raises(rlcore.InputError, match="return nothing"):
        Returning.as_env()
