import warnings

import numpy as np
import pytest
from helpers import config, evaluate, train
from scipy.stats import beta

from rlcore.support.canvas import drawable


@pytest.mark.parametrize(
    ("kind", "state", "ends"),
    [
        ("adr", {"ends": [[0.8, 1.6]], "buffers": [[[], []]]}, [0.8, 1.6]),
        ("uniform", None, [0.5, 2]),
        ("doraemon", {"shapes": [[2, 7]]}, 0.5 + 1.5 * beta(2, 7).ppf([0.025, 0.975])),
        ("spdr", {"mean": [1], "chol": [[0.1]]}, [0.8, 1.2]),
    ],
)
def test_the_shaded_band_is_where_training_was(kind, state, ends):
    curriculum = config(curriculum=kind, parameters={"mass": {"range": [0.5, 2], "nominal": 1}}).new_curriculum()
    curriculum.load(curriculum.save() | (state or {}))
    mean, cov = curriculum.moments()
    assert np.ravel(curriculum.band(mean, np.sqrt(cov.diagonal()))) == pytest.approx(ends)


def test_names_in_any_script_are_drawn_without_warnings():
    train(parameters={"质量": {"range": [0.5, 2], "path": "mass"}, "🤖": {"range": [0.1, 1], "path": "drag"}})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        evaluate("--points", 3, "--point-episodes", 4)
    assert (drawable("μ é"), drawable("\U000f0000")) == ("μ é", "\\U000f0000")
