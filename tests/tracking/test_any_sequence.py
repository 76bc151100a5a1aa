"""Any sequence of things that a user does to run folders leaves each whole, and MLflow equal to it.

SEQUENCES sets how many are tried.
"""

import json
import os
import shutil
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
from helpers import config, summary, table
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from servers import assert_equal_to_folder
from tracked import TINY, resume

import rlcore
from rlcore.evaluation.assessment import Request
from rlcore.jobs.runs import evaluate_run
from rlcore.runs.folder import RunFolder
from rlcore.training import stages
from rlcore.training.opening import create, reopen

ANY_FOLDER = st.integers(0, 3)
CHANGES = st.sampled_from(
    [
        *({}, {}, {"learner.learning_rate": 0.03}, {"learner.learning_rate": 0.01}),
        *({"evaluation.episodes": 2}, {"evaluation.episodes": 4}, {"env.kwargs.steps": 10}),
    ]
)
STOPS = st.none() | st.tuples(st.sampled_from([KeyboardInterrupt, RuntimeError]), st.integers(0, 3))


class Folders(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.folders, self.backups = [self.root / "run"], {}
        self.mirrored = set()
        """Those whose last change was a tracked command's."""

    def pick(self, number):
        return self.folders[number % len(self.folders)]

    def new_path(self):
        return Path(tempfile.mkdtemp(dir=self.root), "run")

    @initialize(iterations=st.integers(1, 2), stop=STOPS)
    def begin(self, iterations, stop):
        create(config({"iterations": iterations}, **TINY), self.folders[0])
        self.train(0, 0, {}, stop, True)
        self.back_up(0)

    @rule(number=ANY_FOLDER, more=st.integers(0, 2), changes=CHANGES, stop=STOPS, track=st.sampled_from([1, 1, 1, 0]))
    def train(self, number, more, changes, stop, track):
        """A stop comes as the given stage begins, counting trainings and evaluations."""
        folder, begun = self.pick(number), []

        def stopping(stage):
            def call(*arguments):
                if stop and len(begun) == stop[1]:
                    raise stop[0]("stopped")
                begun.append(stage)
                return stage(*arguments)

            return call

        changes = changes | ({"iterations": len(RunFolder(folder).journal.history()) + more} if more else {})
        own = rlcore.Stages(train=stopping(stages.train), evaluate=stopping(stages.evaluate))
        with suppress(stop[0]) if stop else nullcontext():
            resume(changes, folder, stages=own, track=bool(track))
        (self.mirrored.add if track else self.mirrored.discard)(folder)

    @rule(number=ANY_FOLDER)
    def evaluate(self, number):
        if RunFolder(folder := self.pick(number)).journal.checkpoints():
            evaluate_run(folder, Request(points=0, episodes=2), None)

    @rule(number=ANY_FOLDER)
    def copy(self, number):
        self.folders.insert(0, shutil.copytree(self.pick(number), self.new_path()))

    @rule(number=ANY_FOLDER)
    def move(self, number):
        self.folders.remove(folder := self.pick(number))
        self.mirrored.discard(folder)
        self.folders.insert(0, folder.rename(self.new_path()))

    @rule(number=ANY_FOLDER)
    def back_up(self, number):
        self.backups[self.pick(number)] = shutil.copytree(self.pick(number), self.new_path())

    @rule(number=ANY_FOLDER, more=st.integers(0, 2), changes=CHANGES)
    def restore_and_train(self, number, more, changes):
        self.restore(number)
        self.train(number, more, changes, None, True)

    @rule(number=ANY_FOLDER)
    def restore(self, number):
        if (folder := self.pick(number)) in self.backups:
            shutil.rmtree(folder)
            shutil.copytree(self.backups[folder], folder)
            self.mirrored.discard(folder)

    @invariant()
    def folders_are_whole(self):
        for folder in self.folders:
            job, stated = reopen(folder), summary(folder)
            steps = list(range(job.iteration))
            lines = (folder / "history.jsonl").read_text().splitlines()
            assert [json.loads(line)["iteration"] for line in lines] == steps
            assert not steps or [int(row["iteration"]) for row in table(folder / "metrics.csv")] == steps
            assert stated["iterations"] == job.iteration
            if stated["status"] == "finished" or stated["target_return"] is not None:
                with job.simulator:
                    assert stated["target_return"] == stages.evaluate(job, job.checkpoint, True)["target/return"]

    @invariant()
    def mlflow_equals_them(self):
        for folder in self.mirrored:
            assert_equal_to_folder(folder)
        assert len({summary(folder)["mlflow_run_id"] for folder in self.mirrored}) == len(self.mirrored)


@pytest.mark.slow
def test_any_sequence_leaves_the_folder_whole_and_mlflow_equal_to_it():
    options = settings(
        max_examples=int(os.environ.get("SEQUENCES", 8)),
        stateful_step_count=10,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Folders, settings=options)
