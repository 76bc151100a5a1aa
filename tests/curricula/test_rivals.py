"""DORAEMON, ADR and the success-rate constraint."""

import numpy as np
import pytest
import torch
from helpers import bits, train
from scipy.optimize import approx_fprime
from scipy.stats import beta
from test_curricula import OUTLOOK, curriculum, update
from torch.distributions import Beta, kl_divergence

import rlcore
from rlcore.curricula import Particles
from rlcore.curricula.doraemon import BetaChart

RANGE = {"range": [1, 3], "nominal": 1.5}


def test_the_beta_chart_matches_other_libraries_and_finite_differences():
    rng, shapes = np.random.default_rng(0), np.array([[100.0, 80], [2, 5]])
    fractions, x, weights = rng.uniform(0.3, 0.7, (9, 2)), rng.normal(0, 0.3, 4), rng.normal(size=9)
    chart = BetaChart(shapes, fractions)
    p, q = (Beta(*torch.tensor(each.T)) for each in (shapes, chart.distribution(x)))
    assert chart.target_kl(x)[0] == pytest.approx(-q.entropy().sum().item())
    assert chart.step_kl(x)[0] == pytest.approx(kl_divergence(p, q).sum().item())
    densities = [beta(*each.T).logpdf(fractions).sum(1) for each in (chart.distribution(x), shapes)]
    assert chart.log_ratios(x) == pytest.approx(densities[0] - densities[1])
    for function in (
        chart.target_kl,
        chart.step_kl,
        lambda x: (weights @ chart.log_ratios(x), chart.score(x, weights)),
    ):
        assert function(x)[1] == pytest.approx(
            approx_fprime(x, lambda x, f=function: f(x)[0], 1e-7), rel=1e-3, abs=1e-4
        )


def test_doraemon_starts_narrow_and_ends_uniform():
    paced = curriculum(RANGE, kind="doraemon", performance_bound=0, kl_step=0.5, concentration=50)
    draws = paced.draw(20_000, np.random.default_rng(0))
    assert (draws.mean(), draws.var()) == pytest.approx((2, beta(50, 50).var() * 4), rel=0.03)
    assert paced.moments()[1][0, 0] == pytest.approx(beta(50, 50).var() * 4)
    assert update(paced, lambda _: 1).step_kl == pytest.approx(0.5, rel=0.02)
    for _ in range(8):
        update(paced, lambda _: 1)
    assert paced.distribution == pytest.approx(np.ones((1, 2)), abs=0.02)


@pytest.mark.parametrize("kind", ["doraemon", "spdr"])
def test_the_success_rate_is_what_holds_it_back(kind):
    paced = curriculum(RANGE | {"nominal": 2}, kind=kind, performance_bound=5, success_rate=0.8, kl_step=0.05)
    for _ in range(40):
        last = update(paced, lambda mass: np.where(abs(mass - 2) < 0.3, 5.0, -1e6), count=3000)
    assert last.bound == 0.8
    assert np.mean(abs(paced.draw(20_000, np.random.default_rng(1)) - 2) < 0.3) == pytest.approx(0.8, abs=0.03)


def test_doraemon_eases_toward_the_environments_own_successes():
    paced = curriculum(RANGE, kind="doraemon", success="flag")
    contexts = paced.draw(300, np.random.default_rng(0))
    assert paced.update(Particles(contexts, np.zeros(300), (contexts[:, 0] > 2.05) * 1.0), OUTLOOK).outcome == "eased"
    assert paced.moments()[0][0] > 2.02
    with pytest.raises(rlcore.InputError, match="is_success"):
        update(paced, lambda _: 1)


def test_adr_moves_each_end_by_its_own_buffer():
    paced = curriculum(RANGE, kind="adr", performance_bound=10, retreat_below=2, step=0.1, boundary_probability=0.3)
    assert update(paced, lambda _: 20, count=20).reason == "no buffer is full"
    assert update(paced, lambda _: 20).outcome == "moved"
    assert paced.ends[0] == pytest.approx([1.3, 1.7], abs=1e-4)
    draws = paced.draw(20_000, np.random.default_rng(0))
    assert [np.mean(draws == end) for end in paced.ends[0]] == pytest.approx([0.15, 0.15], abs=0.01)
    for score, ends in [
        (lambda m: np.where(m < 1.5, 5, 20), [1.3, 1.9]),
        (lambda m: np.where(m < 1.5, 20, 2), [1.1, 1.7]),
    ]:
        update(paced, score)
        assert paced.ends[0] == pytest.approx(ends, abs=1e-4)
    for score, ends in [(20, [1, 3]), (0, [1.5, 1.5])]:
        for _ in range(12):
            update(paced, lambda _, score=score: score)
        assert paced.ends[0] == pytest.approx(ends, abs=1e-4)
        assert paced.ends[0, 0] < paced.ends[0, 1]


@pytest.mark.parametrize("kind", ["doraemon", "adr"])
def test_they_resume_exactly(kind):
    settings = {"curriculum": {"kind": kind, "performance_bound": -15}, "max_steps": 9000}
    train(out="whole", **settings)
    train(iterations=1, **settings)
    rlcore.resume("run", ["iterations=3"], track=False)
    assert bits("run") == bits("whole")
    assert any(row["outcome"] == "moved" for row in bits("run")[2])
