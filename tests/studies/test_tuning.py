import json
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from clusters import dask_workers
from helpers import SLIDER, finish, launch, table, train, wait_for
from inline_studies import Here, searched
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from servers import mlflow_run, processes_of_home

import rlcore
from rlcore.curricula.base import KINDS as CURRICULA
from rlcore.jobs.studies.plan import Study
from rlcore.jobs.studies.pruning import open_journal
from rlcore.jobs.studies.results import conclude
from rlcore.jobs.studies.tuning import Search, plan_tuning
from rlcore.learners.base import KINDS as LEARNERS
from rlcore.runs.folder import RunFolder
from rlcore.support.yaml_file import dump_yaml

RATES = {"learner.learning_rate": {"range": [1e-6, 0.03], "log": True}}
BASE = SLIDER | {"curriculum": "target", "iterations": 8, "steps_per_iteration": 200}


def planned(tune=None, trials=1, objective="mean", prunes=True, **changes):
    return plan_tuning(BASE | {"tune": tune}, trials, 1, objective, prunes, Path("out").resolve(), changes)


@pytest.mark.parametrize(
    ("section", "kind"), [("learner", kind) for kind in LEARNERS] + [("curriculum", kind) for kind in CURRICULA]
)
def test_every_kind_has_a_default_space_whose_ends_are_possible(section, kind):
    space = planned(**{section: {"kind": kind}}).space
    assert any(key.startswith(section) for key in space) == (kind not in ("nominal", "target", "uniform"))


def test_a_section_replaces_the_space_and_whole_numbers_stay_whole():
    tune = RATES | {"learner.epochs": {"range": [1, 3]}, "learner.gamma": {"range": [0, 1]}}
    tuning = planned(tune | {"learner.hidden": {"values": [[8], [4, 4]]}})
    assert list(tuning.space.values()) == [
        FloatDistribution(1e-6, 0.03, log=True),
        IntDistribution(1, 3),
        FloatDistribution(0, 1),
        CategoricalDistribution(["[8]", "[4, 4]"]),
    ]
    assert list(tuning.own.values()) == [0.002, 2, 0.99, None]


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"learner.gama": {"range": [0, 1]}}, "Did you mean"),
        ({"learner.gamma": {"range": [0.5, 2]}}, r"learner\.gamma cannot be 2"),
        ({"learner.gamma": {"range": [0, 1], "log": True}}, "above 0"),
        ({"learner.gamma": [0.9, 0.99]}, r"tune\.learner\.gamma: say whether"),
        ({"learner": {"gamma": {"range": [0.9, 1]}}}, "with dots"),
        ({"learner.gamma": {"low": 0.9}}, r"tune\.learner\.gamma\.low: unknown key"),
        ({"gamma": {"range": [0.9, 1]}}, r"as learner\.gamma"),
        ({"env.max_episode_steps": {"values": [5, 10]}}, "cannot be ranked"),
        ({"seed": {"values": [1, 2]}}, "cannot be ranked"),
    ],
)
def test_a_wrong_space_is_named(tune, message):
    with pytest.raises(rlcore.InputError, match=message):
        planned(tune)


@pytest.mark.parametrize(("objective", "column"), [("mean", "mean"), ("Worst_Tenth", "worst_decile")])
def test_it_prunes_what_is_behind_and_ranks_by_the_objective(objective, column):
    search = searched(planned(RATES, 7, objective))
    trials = search.journal.trials
    pruned = [trial for trial in trials if trial.state.name == "PRUNED"]
    assert trials[0].params == {"learner.learning_rate": 0.002}
    assert pruned
    assert all(trial.user_attrs["result"]["train_steps"] in (400, 800) for trial in pruned)
    best = max(trial.user_attrs["result"].get(column, -99) for trial in trials)
    assert (
        search.winner().value
        <= search.journal.best_value
        == best
        <= search.winner().user_attrs["result"][f"{column}_high"]
    )
    assert search.winner().params["learner.learning_rate"] > 1e-3


def test_the_first_trials_stay_near_the_config_and_a_tie_goes_to_the_better_curve():
    first, *near = (search := searched(planned(None, 5, prunes=False))).journal.trials
    for trial in near:
        assert 1 <= sum(trial.params[key] != own for key, own in first.params.items()) <= 3

    def curve(trial):
        rows = table(search.tuning.out / f"trials/trial{trial.number}/metrics.csv")
        return np.mean([trial.value, *(float(row["target/return"]) for row in rows if row["target/return"])])

    tied = [x for x in (first, *near) if x.user_attrs["result"]["mean_high"] >= search.journal.best_value]
    assert len(tied) > 1
    assert search.winner() == max(tied, key=curve)


def test_it_goes_on_after_failed_trials_and_can_be_extended_without_pruning():
    tune = {"learner.envs": {"values": [4, 150]}, "learner.rollout_steps": {"values": [100, 200]}}  # 150 > 100
    first = searched(planned(tune, 4, prunes=False, iterations=1)).journal.trials
    trials = searched(planned(tune, 12, prunes=False, iterations=1)).journal.trials
    assert trials[:4] == first
    assert {trial.state.name for trial in trials} == {"COMPLETE", "FAIL"}
    assert any("must be at least `envs`" in trial.user_attrs.get("error", "") for trial in trials)
    with pytest.raises(rlcore.InputError, match="tuned with another objective"):
        Search(planned(tune, 12, "worst-tenth", iterations=1))


def test_an_edit_begins_the_search_again_and_leaves_a_neighbour_where_it_is():
    Path("gains.txt").write_text("1")
    changes = {"iterations": 1, "own_files": [str(Path("gains.txt").resolve())]}
    first = searched(planned(RATES, 2, prunes=False, **changes))
    rerun = first.tuning.rerun(first.winner()).open()[1][0]
    Here().submit(rerun).result()
    train(out="out/neighbour", iterations=1)
    Path("gains.txt").write_text("2")
    assert not Search(planned(RATES, 2, prunes=False, **changes)).journal.trials
    (shelf,) = Path("out/earlier-code").iterdir()
    assert {path.name for path in shelf.iterdir()} == {"optuna.log", "trials", rerun.folder.name}
    assert Path("out/neighbour/run.json").exists()


def finished(out):
    trials = open_journal(Path(out)).trials if Path(out, "optuna.log").exists() else []
    return [trial for trial in trials if trial.state.is_finished()]


@pytest.mark.slow
def test_a_study_that_is_killed_goes_on_on_dask_and_outlives_a_worker(shared_server):
    Path("mine.py").write_text((Path(__file__).parents[1] / "toys.py").read_text())
    env = {"id": "mine:Slider", "kwargs": {"pause": 5e-4}}
    evaluation = SLIDER["evaluation"] | {"maps": False}
    space = RATES | {"learner.epochs": {"range": [1, 4]}}
    Path("config.yaml").write_text(dump_yaml(BASE | {"env": env, "tune": space, "evaluation": evaluation}))
    arguments = "tune", "config.yaml", "--trials", 8, "--seeds", 1, "--out", "out"
    process = launch(*arguments, "--workers", 1)
    wait_for(lambda: RunFolder("out/trials/trial2").journal.checkpoints())
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    wait_for(lambda: not processes_of_home(), 30)
    before, chosen = finished("out"), open_journal(Path("out")).trials[2].params
    assert len(before) == 2

    with dask_workers(2) as (address, (doomed, _)):
        process = launch(*arguments, "--dask", address)
        wait_for(
            lambda: sum(RunFolder(x).is_busy() for x in Path("out/trials").iterdir()) == 2 or process.poll() is not None
        )
        doomed.kill()
        output = finish(process)

    assert "6 of 8 runs to do" in output
    trials, results = finished("out"), json.loads(Path("out/results.json").read_text())
    assert (trials[:2], trials[2].params, len(trials)) == (before, chosen, 8)
    assert {row["state"] for row in table("out/trials.csv")} == {"finished", "pruned"}
    assert {run["seed"] for run in results["runs"]} == {1}
    assert f"On 1 fresh seeds, the mean return is {results['runs'][0]['mean']:.4g}" in output
    rate = results["settings"].get("learner.learning_rate", 0.002)
    assert rlcore.load_config("out/best.yaml").learner.learning_rate == rate
    assert all(heading in Path("out/report.html").read_text() for heading in ("History", "Importances"))
    folders = [*Path("out/trials").iterdir(), *Path("out").glob("*-seed1")]
    assert len({mlflow_run(folder).data.tags["mlflow.parentRunId"] for folder in folders}) == 1


@pytest.mark.parametrize("cut", [1, 20])
def test_half_a_last_line_in_the_journal_is_dropped(cut):
    searched(planned(RATES))
    journal = Path("out/optuna.log")
    journal.write_bytes(journal.read_bytes()[:-cut])
    trials = searched(planned(RATES, trials=2)).journal.trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
    assert not [*Path("out").glob("*.kept-*")]


@pytest.mark.parametrize(
    ("outcomes", "rate"),
    [([2, 2, 1, 1], 0.01), ([1, 1, 2, 2], 0.002), ([1, 1, 1, 1], 0.002), ([9, "crashed", 1, 1], 0.002)],
)
def test_best_yaml_is_the_winner_only_if_it_won_on_the_fresh_seeds(outcomes, rate):
    base = planned(iterations=1).base
    variants = {"trial 1": rlcore.load_config(base, {"learner.learning_rate": 0.01}), "defaults": base}
    key, trials = (study := Study("tune", base, variants, range(2), Path("out").resolve())).open()
    with mock.patch("rlcore.jobs.studies.results._write_report"):
        conclude(study, key, trials, [x if x == "crashed" else {"mean": x} for x in outcomes])
    assert rlcore.load_config("out/best.yaml").learner.learning_rate == rate
