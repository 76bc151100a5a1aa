"""Targets of every shape, from the config to the value that the environment is given."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import bits, cli, config, config_file, evaluate, train, train_until
from scipy import stats
from toys import Steady

import rlcore
from rlcore import InputError
from rlcore.curricula.base import KINDS
from rlcore.jobs.studies.plan import plan_comparison
from rlcore.training.opening import create

CLEAN = "mass,drag\n0.5,0.1\n0.75,0.2\n1.5,0.9\n"
FLEET = {"parameters": {"mass": None, "drag": {"bounds": [0, 1]}}, "target": {"samples": "fleet.csv"}}


def draws(count=20_000, **sections):
    space = config(**sections).context_space()
    return space.values(space.draw_target(count, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"range": [2, 5]}, stats.uniform(2, 3)),
        ({"range": [1, 100], "space": "log"}, stats.loguniform(1, 100)),
        ({"target": {"range": [2, 3]}, "bounds": [0.1, 9]}, stats.uniform(2, 1)),
        ({"range": [2, 3], "bounds": [0.1, 9]}, stats.uniform(2, 1)),
        ({"target": {"mean": 2, "std": 0.1}}, stats.norm(2, 0.1)),
    ],
)
def test_a_target_has_the_distribution_that_it_names(parameter, expected):
    assert stats.kstest(draws(parameters={"mass": parameter})[:, 0], expected.cdf).statistic < 0.015


def test_ranges_can_keep_their_gaussian():
    values = draws(parameters={"mass": {"range": [2, 5]}}, ranges="gaussian")
    assert np.mean(values == 5) == pytest.approx(stats.norm.sf(3**0.5), abs=0.005)


def test_correlated_ranges_stay_uniform():
    values = draws(
        parameters={"mass": {"range": [1, 2]}, "drag": {"range": [0, 1]}},
        correlations={"target": [["mass", "drag", -0.8]]},
    )
    assert stats.kstest(values[:, 1], "uniform").statistic < 0.015
    assert np.corrcoef(values.T)[0, 1] == pytest.approx(6 / np.pi * np.arcsin(-0.8 / 2), abs=0.01)


@pytest.mark.parametrize("kind", ["target", "uniform"])
@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({"range": [1, 4], "integer": True}, [1, 2, 3, 4]),
        ({"values": [10, 0.5, 2]}, [0.5, 2, 10]),
        ({"values": ["b", "a"]}, [0, 1]),
    ],
)
def test_discrete_values_are_equally_likely(parameter, expected, kind):
    curriculum = config(parameters={"mass": parameter}, curriculum=kind).new_curriculum()
    values, counts = np.unique(
        curriculum.space.values(curriculum.draw(20_000, np.random.default_rng(0))), return_counts=True
    )
    assert (values.tolist(), counts / 20_000) == (expected, pytest.approx(1 / len(expected), abs=0.015))


class Terrain(Steady):
    """Pays by its surface, once for each leg."""

    def __init__(self):
        super().__init__()
        self.surface, self.legs = "sand", 2

    def step(self, action):
        self.pay = {"ice": 1.0, "sand": 10.0, "rock": 100.0}[self.surface] * len(range(self.legs))
        return super().step(action)


def set_surface(env, surface):
    env.unwrapped.surface = surface


TERRAIN = {"surface": {"values": ["ice", "sand", "rock"]}, "legs": {"range": [1, 4], "integer": True}}


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"setter": f"{__name__}:set_surface", "nominal": "sand"}])
def test_text_and_whole_numbers_reach_the_environment_and_the_report(how):
    parameters = TERRAIN | {"surface": TERRAIN["surface"] | how}
    train(
        env=f"{__name__}:Terrain",
        parameters=parameters,
        curriculum="auto",
        observation={"parameters": "both"},
        iterations=1,
    )
    at = evaluate("--at", "surface=Rock,legs=3", "--at", "legs=1", folder="run/evaluation/at")
    assert [row["mean"] for row in at["rows"]] == [5 * 300, 5 * 10]
    assert len(evaluate("--bound", 60, "--point-episodes", 8)["rows"]) == 1 + 3 + 6 + 3 * 6
    assert "<td>sand to rock</td>" in Path("run/report.html").read_text()
    assert rlcore.load_policy("run").act([[1]] * 2, parameters={"surface": ["ice", "rock"], "legs": 2}).shape == (2,)
    for bad, message in (("surface=mud", "not one of ice, sand, rock"), ("legs=1.5", "not a whole number")):
        assert message in cli("evaluate", "run", "--no-prefect", "--at", bad).output


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ({"bounds": [1, 2]}, "give `range"),
        ({"target": {"range": [1, 3]}, "bounds": [1, 2]}, r"\[1, 3\] leaves the bounds"),
        ({"target": {"mean": 1}}, "both `mean` and `std`"),
        ({"range": [0.5, 2], "integer": True}, "must be whole numbers"),
        ({"values": [1, 2, 1.0]}, "one of them twice"),
        ({"values": [1, 2], "range": [1, 2]}, "`values` takes no `range`"),
    ],
)
def test_a_parameter_that_makes_no_sense_is_refused(parameter, message):
    with pytest.raises(InputError, match=f"parameters.mass.*{message}"):
        config(parameters={"mass": parameter})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Fleet survey, May\n\n# Mass , drag\n" + CLEAN.partition("\n")[2].replace(",", " , ") + ",\n\n",
        'robot,drag,mass\n"a, the old one",1e-1,.5\nb,0.2,"0.75"\nc,0.9,+1.5',
    ],
)
def test_samples_are_drawn_as_whole_rows_however_they_were_saved(content):
    Path("fleet.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    rows, counts = np.unique(draws(**FLEET), axis=0, return_counts=True)
    assert (rows.tolist(), counts / 20_000) == ([[0.5, 0.1], [0.75, 0.2], [1.5, 0.9]], pytest.approx(1 / 3, abs=0.015))
    space = config(**FLEET).context_space()
    mean, chol = space.gaussian("target")
    assert (space.low.tolist(), mean, chol @ chol.T) == (
        [0.5, 0],
        pytest.approx(rows.mean(0)),
        pytest.approx(np.cov(rows.T, ddof=0)),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("drag", "darg"), "no column 'drag'. Did you mean 'darg'"),
        (CLEAN.replace("0.2", ""), "line 3, column 'drag': it is empty"),
        (CLEAN.replace("0.2", "nan"), "line 3, column 'drag': 'nan' is not a finite number"),
        (CLEAN.replace("1.5", "#N/A"), "line 4, column 'mass': '#N/A' is not a"),
        (CLEAN.replace("0.9", "1.9"), r"line 4, column 'drag': 1.9 lies outside the parameter's bounds \[0, 1\]"),
        (CLEAN.replace(".", ","), "line 2.*4 cells, but the header 2"),
        (CLEAN.replace("1.5", '"1,500"'), "thousands or decimals"),
        ("mass,drag\n", "has no samples"),
        ("mass,drag\n1,0.1\n1,0.2\n", "all of its samples are 1. Give it `bounds`"),
    ],
)
def test_bad_samples_are_named(content, message):
    Path("fleet.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        draws(**FLEET)


@pytest.mark.slow
def test_a_run_keeps_its_own_samples_and_a_study_notices_new_ones():
    Path("fleet.csv").write_text(CLEAN)
    settings = FLEET | {"curriculum": "auto", "max_steps": 9000}
    train(out="whole", **settings)
    train_until(1, **settings)
    study = config_file(**FLEET), ["auto", "target"], 1, Path("out"), []
    _, (trial, _) = plan_comparison(*study).open()
    create(trial.config, trial.folder)

    Path("fleet.csv").write_text(CLEAN.replace("0.75", "0.8"))
    with pytest.raises(InputError, match=r"another target\.sha256"):
        plan_comparison(*study).open()
    Path("fleet.csv").unlink()
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    shutil.rmtree("run/inputs")  # as in an MLflow model
    assert rlcore.load_policy("run").act([[0, 0]]).shape == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_curriculum_trains_on_every_kind_of_target(kind):
    Path("fleet.csv").write_text("length,surface\n2,ice\n2.2,ice\n7,rock\n")
    parameters = {
        "length": {"bounds": [1, 9]},
        "surface": TERRAIN["surface"],
        "legs": {"target": {"range": [2, 3]}, "bounds": [1, 6], "integer": True},
        "action_noise": {"target": {"mean": 0.1, "std": 0.01}, "bounds": [0, 1], "check": False},
    }
    bounded = {"performance_bound": 1} if kind in ("spdr", "doraemon", "adr", "currot") else {}
    task = {"env": f"{__name__}:Terrain", "parameters": parameters, "target": "fleet.csv", "iterations": 2}
    train(curriculum={"kind": kind} | bounded, **task)
    (row,) = evaluate("--points", 0, "--episodes", 400, folder="run/evaluation/target")["rows"]
    assert row["mean"] == pytest.approx(2.5 * (2 + 2 + 700) / 3, rel=0.2)


def test_the_check_shows_labels_by_name():
    shown = cli("check", config_file(env=f"{__name__}:Terrain", parameters=TERRAIN, curriculum="auto")).output
    assert re.search(r"surface +sand +ice +rock +works", shown), shown
