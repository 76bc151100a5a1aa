"""Studies without Prefect or further processes, for tests of what they write."""

from concurrent.futures import Future
from unittest import mock

from rlcore.jobs.studies.driver import Listed, drive
from rlcore.jobs.studies.results import conclude
from rlcore.jobs.studies.trial import run_trial
from rlcore.jobs.studies.tuning import Search
from rlcore.jobs.studies.tuning_results import describe_search


class Here:
    width = 1

    def submit(self, trial):
        future = Future()
        try:
            with mock.patch("rlcore.training.loop.write_report"):
                future.set_result(run_trial(trial, None))
        except Exception as error:
            future.set_exception(error)
        return future

    def first_done(self, futures):
        return futures[0]


def carry_out(study, addition=None):
    key, trials = study.open()
    drive(listed := Listed(trials), Here(), print)
    return conclude(study, key, trials, listed.outcomes, addition)


def searched(tuning):
    drive(search := Search(tuning), Here(), print)
    return search


def tuned(tuning):
    search = searched(tuning)
    return carry_out(tuning.rerun(search.winner()), describe_search(search))
