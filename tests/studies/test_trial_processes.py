from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import config_file, summary, wait_for
from servers import processes_of_home

from rlcore.jobs.studies.plan import plan_sweep
from rlcore.jobs.studies.trial import Surroundings, run_isolated, tracking_variables
from rlcore.runs.folder import RunFolder
from rlcore.support.process_pool import Stopped, stop_processes


@pytest.mark.slow
def test_ending_a_study_stops_its_own_trials_and_no_others():
    path = config_file({"iterations": 100_000})
    _, trials = plan_sweep(path, ["learner.epochs=1,2"], 1, Path("out"), []).open()
    ended, other = (Surroundings(key, {}, tracking_variables()) for key in ("ended", "other"))

    def iterations(trial):
        return RunFolder(trial.folder).read_summary().get("iterations", 0)

    with ThreadPoolExecutor() as pool:
        try:
            first, second = (pool.submit(run_isolated, *pair) for pair in zip(trials, (ended, other), strict=True))
            wait_for(lambda: all(map(iterations, trials)))
            stop_processes(ended.key)
            assert isinstance(first.exception(), Stopped)
            assert summary(trials[0].folder)["status"] == "interrupted"
            so_far = iterations(trials[1])
            wait_for(lambda: second.done() or iterations(trials[1]) > so_far + 1)
            assert not second.done()
            with pytest.raises(Stopped):
                run_isolated(trials[0], ended)
        finally:
            stop_processes(ended.key)
            stop_processes(other.key)
    assert not processes_of_home()
