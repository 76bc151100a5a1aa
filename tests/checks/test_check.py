from pathlib import Path

import numpy as np
import pytest
from helpers import cli, config, config_file
from toys import Slider

from rlcore import InputError, load_config
from rlcore.config import presets
from rlcore.training.checks.check import check

UNBOUNDED = {"start": {"mean": 1, "std": 0.1}, "target": {"mean": 1, "std": 0.5}}


@pytest.mark.slow
@pytest.mark.parametrize("name", presets.names())
def test_presets_pass(name):
    assert {finding.result for finding in check(load_config(name)).findings} == {"works"}


@pytest.mark.parametrize(
    ("env", "name", "parameter", "message"),
    [
        ("toys:Slider", "paint", [1, 5], r"parameters\.paint: it has no effect.*check: false"),
        ("toys:Slider", "mas", [1, 2], r"no 'mas'\. Did you mean 'mass'"),
        ("toys:Slider", "mass", [0, 2], "mass: 0 is impossible"),
        ("toys:Slider", "mass", UNBOUNDED, "impossible.*Give it `bounds`"),
        ("toys:Slider", "half", {"range": [1, 2], "setter": "toys:set_half_mass"}, "Add `nominal:`"),
        ("toys:Slider", "action_delay", [-1, 2], "impossible"),
        ("toys:Slider", "observation_space", [1, 2], "not a number"),
        ("toys:Echo", "sensor_noise", [0, 1], "Set env.max_episode_steps"),
        ("toys:Slidr", "mass", [1, 2], "Did you mean 'Slider'"),
        ("Pendulm-v1", "m", [1, 2], "Pendulum"),
        ("Pendulum-v1", "m", [-1, 2], "m: -1 is impossible"),
        ("CartPole-v1", "length", [0, 2], "length: 0 is impossible"),
        ("CartPole-v1", "screen_width", [300, 900], "no effect"),
        ("CartPole-v1", "actuator_gain", [0.5, 2], "needs continuous actions"),
        ("MountainCarContinuous-v0", "gravity", [1, 2], "has no 'gravity'"),
        ("LunarLander-v3", "gravity", [-13, -5], "-13 is impossible"),
        ("LunarLander-v3", "wind_power", [5, 20], "enable_wind"),
        ("InvertedPendulum-v5", "friction", [0.2, 2], "no effect"),
        ("Hopper-v5", "body.torso.mass", [-1, 5], "impossible"),
        ("Hopper-v5", "body.troso.mass", [1, 5], "Did you mean 'body.torso.mass'"),
        ("Hopper-v5", "body.*.mass", [1, 5], "relative: true"),
        ("Hopper-v5", "model.body_mass[1]", [1, 5], "inertia"),
        ("Hopper-v5", "model.geom_size[1]", [1, 5], "masses"),
    ],
)
def test_refusals_name_the_parameter(env, name, parameter, message):
    parameter = parameter if isinstance(parameter, dict) else {"range": parameter}
    with pytest.raises(InputError, match=message):
        check(config(env={"id": env}, parameters={name: parameter}))


def test_both_sides_of_nominal_must_work():
    env = {"id": "toys:Echo", "max_episode_steps": 5, "wrappers": ["toys:Capped"]}
    with pytest.raises(InputError, match="Trajectories at 20 are the same as at 10"):
        check(config(env=env, parameters={"cap": {"range": [5, 20]}}))


def test_a_parameter_shown_to_the_policy_can_still_be_dead():
    with pytest.raises(InputError, match="no effect"):
        check(config(parameters={"paint": {"range": [1, 5]}}, observation={"parameters": "both", "history": 1}))


def test_the_check_can_be_waived():
    (finding,) = check(config(parameters={"paint": {"range": [1, 5], "check": False}})).findings
    assert (finding.nominal, finding.result) == (3, "waived")


def test_extremes_must_stay_finite():
    Path("trigger").touch()
    with pytest.raises(InputError, match=r"mass: its extreme 2 does not work.*non-finite reward"):
        check(config({"env.kwargs": {"fault": "reward", "above": 1.9}}))


def test_the_command_prints_a_random_policys_return():
    result = cli("check", config_file(env={"id": "toys:Steady"}, parameters={"pay": {"range": [0.999, 1.001]}}))
    assert result.exit_code == 0
    assert "A random policy returns 5 " in result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "active", "absent"),
    [
        ("toys:Slider", ["mass", "drag"], "paint"),
        ("Acrobot-v1", ["LINK_MASS_1", "LINK_MASS_2", "LINK_LENGTH_1"], "actuator_gain"),
        ("LunarLander-v3", ["gravity", "main_engine_power", "density"], "wind_power"),
        ("InvertedPendulum-v5", ["body.*.mass", "actuator.*.strength", "joint.*.damping"], "friction"),
        ("FrozenLake-v1", ["action_delay"], "sensor_noise"),
    ],
)
def test_init_writes_a_config_that_passes(env, active, absent):
    assert cli("init", env, "--out", "mine.yaml").exit_code == 0
    text = Path("mine.yaml").read_text()
    assert list(load_config("mine.yaml").parameters) == active
    assert absent not in text
    assert cli("check", "mine.yaml").exit_code == 0
    assert cli("init", env, "--out", "mine.yaml").exit_code == 2
    assert Path("mine.yaml").read_text() == text


def test_init_keeps_the_environments_arguments():
    assert cli("init", "Pendulum-v1", "--kwarg", "g=1.62", "--out", "moon.yaml").exit_code == 0
    written = load_config("moon.yaml")
    assert (written.env.kwargs, written.parameters["g"].range) == ({"g": 1.62}, (1.13, 2.11))


def test_init_into_another_folder_still_finds_the_module():
    Path("beside_me.py").write_text("from toys import Slider")
    assert cli("init", "beside_me:Slider", "--out", "configs/a.yaml").exit_code == 0
    written = load_config("configs/a.yaml")
    assert (written.folder, written.env.max_episode_steps) == (str(Path.cwd()), 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "workers"), [({"path": "wages.pay"}, 0), ({"setter": "toys:set_wages"}, 0), ({"path": "wages.pay"}, 4)]
)
def test_a_value_that_environments_share_is_refused(how, workers):
    parameters = {"length": {"range": [3, 7]}, "wage": {"range": [0.5, 2], "nominal": 1} | how}
    with pytest.raises(InputError, match="wage: setting it in one environment changes the others"):
        check(config(env={"id": "toys:Sharing", "workers": workers}, parameters=parameters))


def test_the_check_for_shared_values_can_be_waived():
    parameters = {"wages.pay": {"range": [0.5, 2], "nominal": 1, "check": False}}
    assert check(config(env="toys:Sharing", parameters=parameters)).findings[0].result == "waived"


def test_a_global_that_is_only_read_at_the_reset_is_fine():
    parameters = {"wages.pay": {"range": [0.5, 2], "nominal": 1}}
    (finding,) = check(config(env={"id": "toys:Sharing", "kwargs": {"copies": True}}, parameters=parameters)).findings
    assert finding.result == "works"


@pytest.mark.parametrize("kind", ["reinforce", "zero-order", "dqn", {"kind": "sb3", "algorithm": "ppo"}])
def test_parameters_for_a_critic_that_would_not_see_them_are_refused(kind):
    task = {"env": "toys:Match", "parameters": {"pay": {"range": [1, 2]}}, "observation": {"parameters": "critic"}}
    with pytest.raises(InputError, match="cannot show them to a critic alone"):
        check(config(learner=kind, **task))


def test_shared_randomness_is_not_blamed_on_a_parameter(caplog):
    check(config(env="toys:Legacy", parameters={"length": {"range": [1, 6]}}))
    assert "share their randomness" in caplog.text


def test_init_says_when_it_cannot_tell_what_works():
    assert cli("init", "toys:Legacy", "--kwarg", "seeds=false", "--out", "mine.yaml").exit_code == 0
    assert "some of these may do nothing" in Path("mine.yaml").read_text()


class Cached(Slider):
    """Its motion uses the mass that it was built with, and only the momentum that it shows uses the current one."""

    def step(self, action):
        shown, self.mass = self.mass, 1.0
        observation, *rest = super().step(action)
        self.mass = shown
        return observation * np.float32([1, shown]), *rest


class Worn(Slider):
    """Every episode leaves it with a little more drag."""

    def reset(self, **options):
        self.drag += 0.01
        return super().reset(**options)


@pytest.mark.parametrize(("env", "name"), [(f"{__name__}:Cached", "mass"), ("toys:Gauge", "gain")])
def test_a_value_that_is_only_shown_must_be_declared_a_sensors(env, name):
    with pytest.raises(InputError, match=rf"{name}: it changes what is observed, but no motion.*check: sensor"):
        check(config(env=env, parameters={name: {"range": [0.5, 2]}}))
    (finding,) = check(config(env=env, parameters={name: {"range": [0.5, 2], "check": "sensor"}})).findings
    assert finding.result == "works"
    with pytest.raises(InputError, match="paint: it has no effect"):
        check(config(env=env, parameters={"paint": {"range": [1, 5], "check": "sensor"}}))


@pytest.mark.parametrize(
    ("env", "name"), [({"id": "toys:Gauge", "kwargs": {"pay": 0}}, "mass"), ("toys:Steady", "pay")]
)
def test_motion_alone_or_a_reward_alone_is_an_effect(env, name):
    assert check(config(env=env, parameters={name: {"range": [0.5, 2]}})).findings[0].result == "works"


def test_state_that_outlasts_a_reset_does_not_hide_a_dead_parameter(caplog):
    assert check(config(env=f"{__name__}:Worn")).findings[0].result == "works"
    assert "keeps state past a reset" in caplog.text
    with pytest.raises(InputError, match="paint: it has no effect"):
        check(config(env=f"{__name__}:Worn", parameters={"paint": {"range": [1, 5]}}))
    assert cli("init", f"{__name__}:Worn", "--out", "mine.yaml").exit_code == 0
    assert "paint" not in Path("mine.yaml").read_text()


class Sprung(Slider):
    def __init__(self):
        super().__init__()
        self.whole, self.springs = np.array([1, 2]), [1.0, 0.0, 2.0]

    def step(self, action):
        self.drag = (self.whole.sum() + sum(self.springs)) / 10
        return super().step(action)


def test_an_array_of_integers_takes_only_whole_numbers():
    with pytest.raises(InputError, match="would cut off fractions"):
        check(config(env=f"{__name__}:Sprung", parameters={"whole[0]": {"range": [0.2, 2.9]}}, curriculum="target"))
    whole = {"whole[0]": {"range": [0, 3], "integer": True}}
    assert check(config(env=f"{__name__}:Sprung", parameters=whole, curriculum="target")).findings[0].result == "works"


def test_multiples_of_each_item_pass_over_zeros():
    each = {"springs": {"range": [0.5, 2], "relative": True, "each": True}}
    checked = check(config(env=f"{__name__}:Sprung", parameters=each))
    assert list(checked.config.parameters) == ["springs[0]", "springs[2]"]


def test_a_delay_in_seconds_needs_steps_of_one_length():
    parameters = {"dt": {"range": [0.03, 0.1]}, "action_delay": {"range": [0, 0.1], "unit": "seconds"}}
    with pytest.raises(InputError, match="changes how long a step takes"):
        check(config(env="Pendulum-v1", parameters=parameters))


class Priced(Slider):
    def __init__(self):
        self.fee, self.toll, self.tax = 1.0, 2.0, 3.0
        super().__init__()

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward - self.fee - self.toll - self.tax, *rest


def test_init_puts_the_physics_before_the_rewards_weights():
    assert cli("init", f"{__name__}:Priced", "--out", "a.yaml").exit_code == 0
    assert list(load_config("a.yaml").parameters)[:2] == ["mass", "drag"]
