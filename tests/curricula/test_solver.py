import json

import numpy as np
import pytest
import torch
from helpers import TESTS
from scipy.optimize import approx_fprime
from scipy.special import softmax
from scipy.stats import multivariate_normal
from torch.distributions import MultivariateNormal, kl_divergence

from rlcore import InputError
from rlcore.curricula import Gaussian, spdr
from rlcore.curricula.gaussian import DiagonalChart, GaussianChart

PROBLEMS = json.loads((TESTS / "data" / "spdr_problems.json").read_text())
UNIT, FAR = Gaussian(np.zeros(2), np.eye(2)), Gaussian([4.0, 1.0], 0.1 * np.eye(2))
CONTEXTS = np.random.default_rng(0).standard_normal((200, 2))


def kl(p, q):
    first, second = (MultivariateNormal(torch.tensor(g.mean), scale_tril=torch.tensor(g.chol)) for g in (p, q))
    return kl_divergence(first, second).item()


def log_ratios(p, q, contexts):
    first, second = (MultivariateNormal(torch.tensor(g.mean), scale_tril=torch.tensor(g.chol)) for g in (p, q))
    return (second.log_prob(torch.tensor(contexts)) - first.log_prob(torch.tensor(contexts))).numpy()


def estimate(p, q, contexts, returns):
    return softmax(log_ratios(p, q, np.array(contexts))) @ returns


def random_gaussian(rng, dims, scales=1.0):
    chol = np.tril(rng.normal(0, 0.4, (dims, dims)), -1) + np.diag(rng.uniform(0.3, 2, dims))
    return Gaussian(rng.normal(size=dims) * scales, chol * np.reshape(scales, (-1, 1)))


@pytest.mark.parametrize("solver", ["trust-constr", "slsqp"])
@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem["name"])
def test_known_optima_are_reached_feasibly(problem, solver):
    p, target = Gaussian(problem["mean"], problem["chol"]), Gaussian(problem["target_mean"], problem["target_chol"])
    limits = {key: problem[key] for key in ("kl_step", "performance_bound")}
    step = spdr.solve(p, target, problem["contexts"], problem["returns"], solver=solver, **limits)
    q, before = step.distribution, problem["target_kl_before"]
    assert kl(p, q) <= problem["kl_step"]
    assert estimate(p, q, problem["contexts"], problem["returns"]) >= problem["performance_bound"]
    assert before - kl(q, target) >= 0.98 * (before - problem["target_kl_best"])
    assert (step.update.cg_stop_cond is None) == (solver == "slsqp")


@pytest.mark.parametrize("seed", range(25))
def test_any_problem_gives_a_feasible_improvement_close_to_slsqp(seed):
    rng = np.random.default_rng(seed)
    dims = int(rng.integers(1, 7))
    scales = 10.0 ** rng.integers(-3, 4, dims)
    p, target = random_gaussian(rng, dims, scales), random_gaussian(rng, dims, scales * 10 ** rng.uniform(-3, 1))
    noise = rng.standard_normal((int(rng.integers(30, 200)), dims))
    contexts = p.mean + noise @ p.chol.T
    returns = (np.tanh(noise @ rng.normal(size=dims)) + rng.normal(0, 0.3, len(noise))) * 10 ** rng.uniform(-2, 4)
    limits = {"kl_step": 10 ** rng.uniform(-3, 0), "performance_bound": returns.mean() - rng.random() * returns.std()}
    q, rival = (spdr.solve(p, target, contexts, returns, solver=name, **limits) for name in ("trust-constr", "slsqp"))
    assert kl(p, q.distribution) <= limits["kl_step"]
    assert estimate(p, q.distribution, contexts, returns) >= limits["performance_bound"]
    assert kl(p, target) - kl(q.distribution, target) >= 0.98 * (kl(p, target) - kl(rival.distribution, target)) > 0


@pytest.mark.parametrize("frozen", [{}, {"free_mean": False}, {"free_cov": False}])
def test_chart_matches_other_libraries_and_finite_differences(frozen):
    rng = np.random.default_rng(1)
    p, target, contexts = random_gaussian(rng, 3), random_gaussian(rng, 3), rng.normal(size=(9, 3))
    chart = GaussianChart(p, target, contexts, std_floor=np.array([0.1, 0, 0.2]), **frozen)
    x, weights = rng.normal(0, 0.3, chart.size), rng.normal(size=9)
    q = chart.distribution(x)
    assert chart.target_kl(x)[0] == pytest.approx(kl(q, target))
    assert chart.step_kl(x)[0] == pytest.approx(kl(p, q))
    densities = [multivariate_normal(g.mean, g.cov).logpdf(contexts) for g in (q, p)]
    assert chart.log_ratios(x) == pytest.approx(densities[0] - densities[1])
    weighted = lambda x: (weights @ chart.log_ratios(x), chart.score(x, weights))  # noqa: E731
    for function in (chart.target_kl, chart.step_kl, weighted, *[chart.margins] * ("free_cov" not in frozen)):
        numeric = approx_fprime(x, lambda x, function=function: function(x)[0], 1e-7)
        assert function(x)[1] == pytest.approx(numeric, rel=1e-3, abs=1e-4)


def test_equal_returns_below_a_negative_bound_stay_put():
    step = spdr.solve(UNIT, FAR, CONTEXTS, np.full(200, -800.0), kl_step=50, performance_bound=-300, ease=True)
    assert step.update.outcome == "held"
    assert np.array_equal(step.distribution.mean, UNIT.mean)
    assert step.update.estimated_performance == -800


def test_the_plain_estimate_reproduces_the_published_jump():
    options = {"kl_step": 50, "performance_bound": -300, "ease": True, "estimator": "plain"}
    step = spdr.solve(UNIT, FAR, CONTEXTS, np.full(200, -800.0), **options)
    claimed = np.mean(np.exp(log_ratios(UNIT, step.distribution, CONTEXTS)) * -800)
    assert step.update.estimated_performance == pytest.approx(claimed)
    assert claimed > -300


@pytest.mark.parametrize("value", [0.1, 500.0])
def test_equal_returns_at_the_bound_take_the_full_step(value):
    step = spdr.solve(UNIT, FAR, CONTEXTS, np.full(200, value), kl_step=0.1, performance_bound=value)
    assert kl(UNIT, step.distribution) == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize("kl_step", [0.1, 0.5, 1, 2])
@pytest.mark.parametrize("dims", [1, 2, 3, 5])
def test_a_narrow_start_widens_by_the_whole_step(dims, kl_step):
    p = Gaussian(np.linspace(0.2, 0.5, dims), np.eye(dims) / 100)
    target = Gaussian(np.full(dims, 0.5), np.eye(dims) / np.sqrt(12))
    step = spdr.solve(p, target, np.tile(p.mean, (50, 1)), np.full(50, 500.0), kl_step=kl_step, performance_bound=400)
    assert kl(p, step.distribution) == pytest.approx(kl_step, rel=0.02)


def test_at_the_target_nothing_moves():
    step = spdr.solve(UNIT, UNIT, CONTEXTS, CONTEXTS[:, 0], kl_step=0.1, performance_bound=-5)
    assert (step.update.outcome, step.update.reason) == ("held", "at the target")


def test_easing_climbs_the_returns():
    options = {"kl_step": 0.08, "performance_bound": 5, "optimize_cov": False}
    assert spdr.solve(UNIT, FAR, CONTEXTS, -CONTEXTS[:, 0], **options).update.outcome == "held"
    step = spdr.solve(UNIT, FAR, CONTEXTS, -CONTEXTS[:, 0], ease=True, **options)
    assert step.update.outcome == "eased"
    assert step.distribution.mean[0] == pytest.approx(-np.sqrt(2 * 0.08), abs=0.01)


def test_frozen_parts_do_not_move():
    options = {"kl_step": 0.1, "performance_bound": 0}
    shifted = spdr.solve(UNIT, FAR, CONTEXTS, np.ones(200), optimize_cov=False, **options).distribution
    assert np.array_equal(shifted.chol, UNIT.chol)
    assert shifted.mean == pytest.approx(FAR.mean / np.linalg.norm(FAR.mean) * np.sqrt(0.2), abs=0.005)
    shrunk = spdr.solve(UNIT, FAR, CONTEXTS, np.ones(200), optimize_mean=False, **options).distribution
    assert np.array_equal(shrunk.mean, UNIT.mean)
    assert (np.diag(shrunk.chol) < 0.9).all()


def test_the_floor_holds_and_never_makes_the_start_infeasible():
    near = Gaussian([1.2, 0], 0.1 * np.eye(2))
    step = spdr.solve(UNIT, near, CONTEXTS, np.ones(200), kl_step=3, performance_bound=0, std_floor=[0.9, 2.0])
    assert np.sqrt(np.diag(step.distribution.cov)) == pytest.approx([0.9, 1.0], abs=0.03)
    assert (np.diag(step.distribution.cov) >= [0.81, 1 - 1e-9]).all()
    assert step.distribution.mean[0] > 1


@pytest.mark.parametrize(
    "change",
    [{"returns": np.full(200, np.nan)}, {"returns": np.ones(3)}, {"kl_step": 0}, {"target": Gaussian([0], [[1]])}],
)
def test_bad_problems_are_refused(change):
    problem = {"current": UNIT, "target": FAR, "contexts": CONTEXTS, "returns": np.ones(200), "kl_step": 0.1}
    with pytest.raises(InputError):
        spdr.solve(**problem | change, performance_bound=0)


@pytest.mark.parametrize("chol", [[[1, 0.5], [0, 1]], [[-1, 0], [0, 1]], [[1]]])
def test_a_gaussian_needs_a_proper_factor(chol):
    with pytest.raises(InputError):
        Gaussian([0, 0], chol)


@pytest.mark.parametrize("frozen", [{}, {"free_mean": False}, {"free_cov": False}])
def test_the_diagonal_chart_is_the_full_one_without_its_off_diagonal_variables(frozen):
    rng = np.random.default_rng(0)
    current, target = (Gaussian(rng.normal(size=3), np.tril(rng.uniform(0.5, 1, (3, 3)))) for _ in range(2))
    contexts, weights, options = rng.normal(size=(9, 3)), rng.random(9), {"std_floor": np.array([0.1, 0, 0.2])} | frozen
    full, diagonal = (chart(current, target, contexts, **options) for chart in (GaussianChart, DiagonalChart))
    kept = np.array([1, 1, 1] * ("free_mean" not in frozen) + [1, 0, 1, 0, 0, 1] * ("free_cov" not in frozen), bool)
    x = rng.normal(size=full.size) * kept / 3
    for name in ("target_kl", "step_kl", "margins"):
        (value, gradient), ours = getattr(full, name)(x), getattr(diagonal, name)(x[kept])
        assert ours == (pytest.approx(value), pytest.approx(gradient[..., kept]))
    assert diagonal.log_ratios(x[kept]) == pytest.approx(full.log_ratios(x))
    assert diagonal.score(x[kept], weights) == pytest.approx(full.score(x, weights)[kept])
    assert diagonal.distribution(x[kept]).cov == pytest.approx(full.distribution(x).cov)
