"""Nothing vouches for a parameter that the simulator ignores, and nothing refuses one that it obeys."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import SLIDER, config, train
from playing import evaluate
from toys import Gauge, Sharing, Slider

import rlcore
from rlcore import InputError
from rlcore.training.checks.check import check, resolve
from rlcore.training.checks.evidence import require_obeyed
from rlcore.training.checks.permutation import differ_significantly

MASS, PAINT = {"mass": {"range": [0.8, 1.25]}}, {"paint": {"range": [1, 5]}}
CHANCE = np.random.default_rng()
"""Stands for randomness that no episode's seed governs. Each test seeds it once."""


@pytest.fixture(autouse=True)
def seeded_chance():
    CHANCE.bit_generator.state = np.random.default_rng(0).bit_generator.state


def task(env, parameters, **kwargs):
    return {"env": {"id": env if ":" in env else f"{__name__}:{env}", "kwargs": kwargs}, "parameters": parameters}


def obeyed(*arguments, **kwargs):
    require_obeyed(resolve(rlcore.load_config(task(*arguments, **kwargs)))[0])


def brake(seen):
    return -seen[:, :1]


@pytest.mark.parametrize("options", [{}, {"require_success": 0.5}, {"search": True, "episodes": 200}])
def test_no_evaluation_is_written_for_an_inert_parameter(options):
    with pytest.raises(InputError, match=r"^parameters\.paint: it has no effect"):
        evaluate(task("toys:Slider", MASS | PAINT), brake, **options)
    assert not Path("out/evaluation.json").exists()


def test_a_policy_that_sees_an_inert_parameter_does_not_make_it_act():
    train(parameters={"paint": {"range": [1, 5], "check": False}}, observation={"parameters": "both"}, iterations=1)
    with pytest.raises(InputError, match="paint: it has no effect"):
        evaluate(task("toys:Slider", PAINT), "run")


def test_a_run_whose_code_has_stopped_obeying_is_neither_evaluated_nor_trained_on():
    source = (
        "import toys\nclass Cart(toys.Slider):\n    def step(self, a):\n        {}\n        return super().step(a)\n"
    )
    Path("edited_cart.py").write_text(source.format("pass"))
    train(env="edited_cart:Cart", iterations=1)
    Path("edited_cart.py").write_text(source.format("self.mass = 1.0"))
    with pytest.raises(InputError, match="mass: it has no effect"):
        rlcore.evaluate("run", points=0, track=False)
    with pytest.raises(InputError, match="mass: it has no effect"):
        rlcore.resume("run", iterations=2, track=False)
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace("check: true", "check: false"))
    assert rlcore.resume("run", iterations=2, track=False)["iterations"] == 2


class Docking(Slider):
    """`paint` is paid only for holding a precise action three times running, which random play never does."""

    held = 0

    def reset(self, **options):
        self.held = 0
        return super().reset(**options)

    def step(self, action):
        self.held = self.held + 1 if action[0] == 0.5 else 0
        observation, reward, *rest = super().step(action)
        return observation, reward + self.paint * (self.held > 2), *rest


def test_a_parameter_that_only_the_policy_reaches_is_accepted():
    assert evaluate(task("Docking", PAINT), lambda seen: np.full((len(seen), 1), 0.5))["rows"][0]["mean"] > 0
    with pytest.raises(InputError, match="neither random play nor the policy"):
        evaluate(task("Docking", PAINT), brake, "other")


class Windy(Slider):
    wind, heading = 0.0, 1.0

    def step(self, action):
        return super().step(action + max(self.wind - 0.9, 0) * np.cos(self.heading))


def test_a_parameter_that_needs_another_near_its_extreme_is_accepted():
    parameters = {"wind": {"range": [0, 1]}, "heading": {"range": [0, 3]}}
    assert [x.result for x in check(config(**task("Windy", parameters))).findings] == ["works"] * 2


def test_a_simulator_that_breaks_at_an_extreme_is_left_for_the_evaluation_to_report():
    Path("trigger").touch()
    broken = task("toys:Slider", MASS, fault="reward", above=1.2)
    assert evaluate(broken, brake, at={"mass": 1})["rows"][0]["episodes"] == 20


class Unseeded(Slider):
    """Its first state, its sensor's noise and its rare knocks all ignore the seed."""

    noise = 0.01

    def __init__(self, only_knocks=False):
        super().__init__()
        self._only_knocks, self._steps_taken = only_knocks, itertools.count()

    def reset(self, **options):
        super().reset(**options)
        self.state[0] = self.state[0] if self._only_knocks else CHANCE.uniform(-1, 1)
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.state[1] += next(self._steps_taken) > 250 and CHANCE.random() < 0.01
        observation, *rest = super().step(action)
        return observation + np.float32(CHANCE.normal(0, self.noise * (not self._only_knocks), 2)), *rest


@pytest.mark.parametrize("only_knocks", [False, True])
@pytest.mark.slow
def test_chance_does_not_pass_for_an_effect(only_knocks):
    with pytest.raises(InputError, match=r"^parameters\.paint: it has no effect that can be measured[^\n]*$"):
        check(config(**task("Unseeded", PAINT | MASS, only_knocks=only_knocks)))


def test_an_effect_is_found_without_repeatable_episodes():
    parameters = MASS | {"noise": {"range": [0, 0.1]}}
    assert [x.result for x in check(config(**task("Unseeded", parameters))).findings] == ["works"] * 2


class NoisySharing(Sharing):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + CHANCE.normal(0, 0.1), *rest


@pytest.mark.parametrize("env", ["toys:Sharing", "NoisySharing"])
def test_an_evaluation_refuses_a_parameter_that_its_environments_share(env):
    with pytest.raises(InputError, match="changes the others"):
        obeyed(env, {"wages.pay": {"range": [0.5, 2], "nominal": 1}})


def test_the_permutation_test_keeps_its_level_under_drift_and_has_power():
    def rejections(shift, tests):
        def play(changed, number):
            return CHANCE.normal(size=(5, 1, 3)) + number + shift * changed * np.arange(5)[:, None, None]

        return sum(differ_significantly(play, 12) for _ in range(tests))

    assert (rejections(0, 100), rejections(3, 10)) == (0, 10)


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        (Slider, PAINT, "paint: it has no effect"),
        (Unseeded, PAINT, "no effect that can be measured"),
        (Gauge, {"gain": {"range": [0.5, 2]}}, "check: sensor"),
    ],
)
def test_the_wrapper_refuses_what_the_check_does_and_leaves_the_environment_as_it_was(env, parameters, message):
    with pytest.raises(InputError, match=message):
        rlcore.Randomized(env := env(), parameters)
    rlcore.Randomized(env, SLIDER["parameters"])
    assert (env.mass, env.paint, getattr(env, "gain", 1)) == (1, 3, 1)


@pytest.mark.parametrize("others", [{}, {"drag": {"range": [0.1, 1]}}])
def test_a_constant_needs_the_same_evidence(others):
    inert, acting = others | {"paint": {"value": 5}}, others | {"mass": {"value": 2, "relative": True}}
    with pytest.raises(InputError, match="paint: it has no effect"):
        evaluate(task("toys:Slider", inert), brake)
    with pytest.raises(InputError, match="paint: it has no effect"):
        rlcore.Randomized(Slider(), inert)
    obeyed("toys:Slider", acting)
    (env := rlcore.Randomized(Slider(), acting)).reset()
    assert env.unwrapped.mass == 2


def set_nothing(env, value):
    pass


def test_a_constant_whose_own_value_is_unknown_is_tried_against_another():
    obeyed("toys:Slider", {"half": {"value": 0.7, "setter": "toys:set_half_mass"}})
    with pytest.raises(InputError, match="half: it has no effect"):
        obeyed("toys:Slider", {"half": {"value": 0.7, "setter": f"{__name__}:set_nothing"}})


def test_a_models_path_is_obeyed_if_it_moves_a_joint_that_the_task_ignores():
    Path("model.xml").write_text(
        '<mujoco><worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody>'
        '<actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>'
    )
    kwargs = {"xml": str(Path("model.xml").resolve()), "substeps": 1}
    env = {"id": "rlcore.envs.robots.bare:BareModel", "kwargs": kwargs, "max_episode_steps": 50}
    moving, inert = (
        resolve(rlcore.load_config({"env": env, "parameters": {path: {"range": ends}}}))[0]
        for path, ends in (("joint.j.damping", [1, 2]), ("gravity", [-12, -8]))
    )
    require_obeyed(moving)
    with pytest.raises(InputError, match="gravity: it has no effect"):
        require_obeyed(inert)
