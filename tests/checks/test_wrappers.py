import gymnasium
import numpy as np
import pytest
from helpers import collector_for, config, train

from rlcore import InputError
from rlcore.training.checks.check import check

NORMALISE, SCALE = "gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"
RESCALE = {
    "id": "gymnasium.wrappers:RescaleAction",
    "kwargs": {"min_action": np.float32([-1]), "max_action": np.float32([1])},
}
TORQUE = {"max_torque": {"range": [1, 4]}}


class Centred(gymnasium.ObservationWrapper):
    """A running mean of the user's own."""

    mean = 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


def normalised_slider():
    import toys

    return gymnasium.wrappers.NormalizeObservation(toys.Slider())


def rescaled_pendulum():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), **RESCALE["kwargs"])


@pytest.mark.parametrize(
    "env", [{"id": "toys:Slider", "wrappers": [NORMALISE, SCALE]}, f"{__name__}:normalised_slider"]
)
def test_the_learner_stands_in_for_gymnasiums_normalisers(env, caplog):
    wrapped, plain = train(env=env, iterations=1), train(out="plain", iterations=1)
    assert wrapped["target_return"] == pytest.approx(plain["target_return"], rel=1e-4)
    assert "NormalizeObservation, so it is switched off" in caplog.text


@pytest.mark.parametrize(
    ("wrappers", "learner", "message"),
    [
        ([NORMALISE], "reinforce", "NormalizeObservation. Remove it, or use the ppo learner"),
        ([SCALE], {"normalise_rewards": False}, "NormalizeReward. Remove it"),
        ([NORMALISE, "gymnasium.wrappers:FlattenObservation"], "ppo", "on which FlattenObservation relies"),
        (["gymnasium.wrappers:ClipAction", f"{__name__}:Centred", "toys:Capped"], "ppo", "wrapper Centred carries"),
    ],
)
def test_statistics_that_nothing_would_save_are_refused(wrappers, learner, message):
    with pytest.raises(InputError, match=message):
        check(config({"env.wrappers": wrappers}, learner=learner))


@pytest.mark.parametrize(("unchecked", "torque"), [(False, 4), (True, 2)])
def test_a_rescaled_action_reaches_a_stronger_motors_limit(unchecked, torque):
    env = {"id": "Pendulum-v1", "wrappers": [RESCALE], "unchecked_wrappers": unchecked}
    with collector_for(config(env=env, parameters=TORQUE), 1, [4]) as collector:
        collector.start()
        collector.step(np.ones((1, 1), np.float32))
        assert collector.batch.envs[0].env.unwrapped.last_u == torque


def test_a_rescaling_that_came_with_the_environment_is_refused():
    with pytest.raises(InputError, match="RescaleAction has kept the old bounds"):
        check(config(env=f"{__name__}:rescaled_pendulum", parameters=TORQUE))


def test_a_new_run_cannot_hide_running_statistics_behind_the_setting_of_format_1():
    unchecked = config({"env.wrappers": [NORMALISE], "env.unchecked_wrappers": True})
    with pytest.raises(InputError, match=r"NormalizeObservation\. Remove env\.unchecked_wrappers"):
        check(unchecked)
    assert check(unchecked, continues_a_study=True).findings[0].result == "works"
