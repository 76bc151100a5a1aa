"""Lets the workers of a Dask cluster play an evaluation's episodes. They are sent the code and the policy."""

import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.evaluation.episodes import Helpers, Piece, play_piece
from rlcore.policies.actors import Actor
from rlcore.policies.foreign.normalisation import NormalisedActor
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.redaction import secrets_in
from rlcore.rollout.episodes import Episodes
from rlcore.rollout.simulator import Simulator
from rlcore.runs.code_snapshot import snapshot_running_code
from rlcore.runs.copies import InputFile
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import actor_under, load_policy
from rlcore.runs.policy_sources import PolicySource, parse_reference
from rlcore.runs.travelling import travelling_files, visiting
from rlcore.support.dask_cluster import call_on_this_worker, connected, count_threads
from rlcore.support.own_modules import make_importable
from rlcore.support.parcels import Parcel, pack
from rlcore.support.process_pool import until_exit
from rlcore.support.secrets import variables_in
from rlcore.support.threads import limited_threads

POLICY = "policy"  # the parcel's folder for the policy's files
RETRIES = 2  # for a worker's process that dies


class Subject(NamedTuple):
    """All that a worker needs to play a policy."""

    parcel: Parcel
    """An untrained run of the evaluation's config, with the code as it is now, and the policy's files."""
    policy: PolicyReference | None
    """The policy, with paths within the folder `POLICY`. None stands for the own policy of the run in there."""


@contextmanager
def on_cluster(
    address: str,
    simulator: Simulator,
    actor: Actor,
    config: RunConfig,
    run: RunFolder | None,
    policy: PolicySource | None,
) -> Iterator[Helpers]:
    """Yield the workers of the Dask scheduler at `address` as the helpers of an evaluation.

    `actor` is the one that was loaded from `policy`, or else from `run`.
    """
    if not config.evaluation.greedy:
        raise InputError("--dask: sampled actions come from one stream, which cannot be divided. Leave --dask out.")
    if not simulator.has_independent_rows:
        cause = "wrappers, which may keep statistics" if config.env.unchecked_wrappers else "backend"
        raise InputError(f"--dask: with this env's {cause}, episodes depend on each other. Leave --dask out.")
    subject, key = _subject(simulator, actor, config, run, policy), uuid.uuid4().hex
    with connected(address, variables_in(config.given())) as client:
        sent = client.submit(_as_it_is, subject, key=f"rlcore-policy-{key}")  # a task, so that it outlives any worker

        def play(pieces: list[Piece]) -> list[Episodes]:
            options = {"pure": False, "retries": RETRIES}
            futures = [client.submit(_play_on_worker, key, version("rlcore"), sent, x, **options) for x in pieces]
            return [future.result() for future in futures]

        yield Helpers(lambda: count_threads(client), play)


def _as_it_is(subject: Subject) -> Subject:
    return subject


def _subject(
    simulator: Simulator, actor: Actor, config: RunConfig, run: RunFolder | None, policy: PolicySource | None
) -> Subject:
    if not isinstance(policy, str | Path | None):
        raise InputError("dask: a policy in memory cannot be sent to the workers. Give its file, or module:function.")
    with simulator.collector(1, simulator.context_space.draw_target, np.random.default_rng(0)) as collector:
        collector.start(1)  # so that the code has opened its files
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        inputs = {folder.target_samples: InputFile.read(config.samples_file)} if config.samples_file else {}
        folder.create(config, collector.spaces, inputs, 0.0, snapshot_running_code(config))
        parcel = pack(folder.path, travelling_files(folder))
    reference = None if policy is None else parse_reference(policy)
    if reference is None or reference.path.is_dir():
        source = run if reference is None else RunFolder(reference.path)
        assert source
        own = [source.path / "run.json", source.path / "config.yaml", source.target_samples]
        files = pack(source.path, [*own, *source.journal.policy_files()])
        reference = reference and PolicyReference(".", reference.options)
    elif reference.path.is_file():
        files = {reference.path.name: reference.path.read_bytes()}
        reference = PolicyReference(reference.path.name, reference.options)
    else:
        files = _module_file(reference.name.partition(":")[0])
    if reference and isinstance(actor, NormalisedActor):
        files[name := f"statistics/{actor.statistics.path.name}"] = actor.statistics.path.read_bytes()
        reference = PolicyReference(reference.name, reference.options | {"statistics": name})
    return Subject(parcel | {f"{POLICY}/{name}": content for name, content in files.items()}, reference)


def _module_file(name: str) -> Parcel:
    """Return the source of a policy's module, or nothing if it is part of a package, which the workers must have."""
    path = Path(str(sys.modules[name].__file__))
    if path.name != f"{name}.py":
        return {}
    if secrets_in((source := path.read_bytes()).decode(errors="ignore"), is_program=True):
        raise InputError(f"--dask: {path} seems to hold a secret, so it is not sent. Read that from a variable.")
    return {path.name: source}


def _play_on_worker(key: str, rlcore_version: str, subject: Subject, piece: Piece) -> Episodes:
    return call_on_this_worker(key, rlcore_version, _play, subject, piece)


_opened: list[tuple[Simulator, Actor]] = []
"""The simulator and the actor of the one evaluation that this process serves."""


def _play(subject: Subject, piece: Piece) -> Episodes:
    if not _opened:
        folder = until_exit.enter_context(visiting(subject.parcel))
        config, files = folder.read_config(), folder.path / POLICY
        if (policy := subject.policy) is None:
            actor = actor_under(config, RunFolder(files), None, trusted=False)
        else:
            make_importable(files)
            name = str(files / policy.name) if (files / policy.name).exists() else policy.name
            statistics = {"statistics": str(files / policy.statistics)} if policy.statistics else {}
            actor = load_policy(str(PolicyReference(name, policy.options | statistics)), config).actor
        until_exit.enter_context(limited_threads(config.threads))
        _opened.append((until_exit.enter_context(config.simulator()), actor))
    return play_piece(*_opened[0], piece)
