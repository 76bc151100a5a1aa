import numpy as np
import pytest
from helpers import config

from rlcore import InputError

NARROWING = {"start": {"mean": 1, "std": 0.5}, "target": {"mean": 2, "std": 0.01}, "bounds": [0.5, 3], "nominal": 1}


def test_the_short_form_means_what_the_docs_say():
    space = config(parameters={"mass": {"range": [2, 5], "nominal": 1}}).context_space()
    assert np.hstack([x.ravel() for x in space.gaussian("start")]) == pytest.approx([2, 0.03])
    assert np.hstack([x.ravel() for x in space.gaussian("target")]) == pytest.approx([3.5, 3 / np.sqrt(12)])


@pytest.mark.parametrize(
    ("name", "middle", "values"), [("linear", 8.5, [1, 2, 5]), ("log", 4, [1, np.e**2, 16]), ("sqrt", 6.25, [4, 4, 16])]
)
def test_simulators_get_clipped_physical_values(name, middle, values):
    space = config(parameters={"mass": {"range": [1, 16], "nominal": 1, "space": name}}).context_space()
    assert space.values(np.array([[-2.0], [2.0], [5.0]]))[:, 0] == pytest.approx(values)
    assert space.values(space.gaussian("target")[0]) == pytest.approx([middle])


def test_draws_are_unclipped_unless_redrawn():
    rng, wide = np.random.default_rng(0), {"mass": NARROWING}
    assert config(parameters=wide).new_curriculum().draw(1000, rng).min() < 0.5
    assert config(parameters=wide, out_of_bounds="redraw").new_curriculum().draw(1000, rng).min() >= 0.5
    hopeless = config(parameters=wide, out_of_bounds="redraw").context_space().draw(np.array([99.0]), np.eye(1), 5, rng)
    assert hopeless.min() > 90


def test_correlations_shape_the_gaussians():
    both = {"mass": NARROWING, "drag": NARROWING}
    draws = config(parameters=both, correlations={"start": [["mass", "drag", -0.7]]}).new_curriculum()
    assert np.cov(draws.draw(50_000, np.random.default_rng(0)).T) == pytest.approx(
        0.25 * np.array([[1, -0.7], [-0.7, 1]]), abs=0.01
    )
    for entry, message in [(["mass", "drag", 1.0], "no Gaussian"), (["mass", "darg", 0.1], "'drag'")]:
        with pytest.raises(InputError, match=message):
            config(parameters=both, correlations={"target": [entry]}).new_curriculum()


def test_a_band_in_square_root_space_can_reach_zero():
    normal = {"mean": 0.1, "std": 0.2}
    space = config(parameters={"drag": {"start": normal, "target": normal, "space": "sqrt"}}).context_space()
    low, high = space.band(np.array([[0.1], [1], [-1]]), np.array([0.2]))
    assert (*low[:, 0], *high[:, 0]) == pytest.approx((0, 0.36, 0.36, 0.25, 1.96, 1.96))
