"""Studies and evaluations on real Dask workers on loopback, which cannot see the command's folders or each other's."""

import json
import shutil
from pathlib import Path

import pytest
from clusters import dask_workers
from helpers import TESTS, bits, command, config, config_file, contents, finish, launch, summary, table, wait_for
from servers import assert_mirrored, mlflow_run

import rlcore
from rlcore.errors import RunError
from rlcore.jobs.export import export_run
from rlcore.runs.crashes import read_crashes
from rlcore.runs.folder import RunFolder
from rlcore.runs.travelling import Changes, travelling_files, visiting
from rlcore.support.dask_cluster import connected
from rlcore.support.parcels import pack, unpack
from rlcore.support.yaml_file import dump_yaml

MINE = """
from pathlib import Path

import toys_copy


class Slider(toys_copy.Slider):
    def __init__(self, table, **options):
        super().__init__(**options)
        self.drag = float(Path(table).read_text()) + float(Path("offset.txt").read_text())
"""


def own_project(changes=None, **sections):
    """A simulator in two modules, with one file that an argument names and one that it opens in the working folder."""
    shutil.copy(TESTS / "toys.py", "toys_copy.py")
    Path("mine.py").write_text(MINE)
    Path("drag.txt").write_text("0.3")
    Path("offset.txt").write_text("0.1")
    env = {"id": "mine:Slider", "kwargs": {"table": str(Path("drag.txt").resolve()), "pause": 2e-4}}
    return config_file(changes, env=env, own_files=["*.txt"], **sections)


def test_a_worker_that_lacks_a_secret_is_refused():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False, "n_workers": 1}
    with (
        distributed.LocalCluster(**local) as workers,
        pytest.raises(rlcore.InputError, match="lacks PLANT_KEY"),
        connected(workers.scheduler_address, ["PLANT_KEY"]),
    ):
        pass


def test_a_policys_module_that_holds_a_secret_is_not_sent():
    Path("keyed.py").write_text(
        'API_KEY = "made-up-7f3a9c1e5b"\n\n\ndef act(observations):\n    return observations[:, :1] * 0\n'
    )
    with pytest.raises(rlcore.InputError, match=r"keyed\.py seems to hold a secret"):
        rlcore.evaluate(config_file(), "keyed:act", "out", track=False, points=0, dask="tcp://127.0.0.1:1")


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside", "a/../../outside"])
def test_a_parcel_stays_in_its_folder(name):
    with pytest.raises(RunError, match="outside"):
        unpack({name: b"text"}, Path("folder"))


def test_a_run_that_trains_elsewhere_from_its_own_copy_of_the_code_comes_home_the_same():
    settings = rlcore.load_config(own_project({"evaluation.maps": False}))
    rlcore.run(settings, "whole", track=False)
    rlcore.run(settings, "run", track=False, callback=lambda _: False)
    home = RunFolder("run")
    parcel, manifest = pack(home.path, travelling_files(home)), (home.path / "run.json").read_bytes()
    Path("elsewhere").mkdir()
    for name in ("mine.py", "toys_copy.py", "drag.txt", "offset.txt"):
        shutil.move(name, "elsewhere")
    with visiting(parcel) as away:
        changes = Changes(away)
        rlcore.resume(away.path, track=False, watch=lambda *_: unpack(changes.take(), home.path))
        unpack(changes.take(), home.path)
    assert bits("run") == bits("whole")
    assert len(home.journal.checkpoints()) == 2
    assert (home.path / "run.json").read_bytes() == manifest
    assert [path for path, content in contents("run").items() if str(away.path).encode() in content] == []


@pytest.mark.slow
def test_a_study_on_blind_workers_survives_ones_death_and_matches_a_local_one(shared_server):
    Path("target.csv").write_text("mass\n0.6\n1.1\n1.5\n1.9\n")
    sections = {"target": "target.csv", "parameters": {"mass": {"bounds": [0.5, 2]}}}
    path = own_project({"iterations": 8, "name": "on dask"}, **sections)
    arguments = "compare", path, "--curricula", "spdr,uniform", "--seeds", 2
    command(*arguments, "--out", "local")
    folders = [RunFolder(f"dask/{kind}-seed{seed}") for kind in ("spdr", "uniform") for seed in (0, 1)]
    with dask_workers(2) as (address, workers):
        process = launch(*arguments, "--out", "dask", "--dask", address, env={"PYTHONPATH": ""})
        wait_for(lambda: sum(bool(x.journal.checkpoints()) for x in folders) >= 2 or process.poll() is not None)
        workers[0].kill()
        assert "Too few seeds to tell" in finish(process)

    local, dask = (json.loads(Path(name, "results.json").read_text()) for name in ("local", "dask"))
    assert dask == local
    assert sum(len(read_crashes(folder)) for folder in folders) <= 1
    for folder in folders:
        assert bits(folder.path) == bits(Path("local", folder.path.name))
        assert summary(folder.path)["status"] == "finished"
        assert_mirrored(folder.path)
    assert len({mlflow_run(folder.path).data.tags["mlflow.parentRunId"] for folder in folders}) == 1
    assert len(table("dask/results.csv")) == 4


@pytest.mark.slow
def test_evaluations_and_searches_on_blind_workers_give_the_same_files():
    rlcore.run(own_project({"evaluation.maps": False}), "run", track=False)
    export_run("run", "onnx", None)
    Path("steer.py").write_text("def act(observations):\n    return -observations[:, :1].clip(-1, 1)\n")
    # The least difference in an action grows until the hopper falls at another time.
    Path("hopper.yaml").write_text(dump_yaml(rlcore.load_config("hopper").given()))
    rlcore.run(
        "hopper.yaml", "hopper", {"evaluation.maps": False, "evaluation.episodes": 2}, track=False, max_steps=8000
    )
    cases = [
        ("run", None, {"points": 3, "point_episodes": 5}),
        ("run", None, {"search": True, "episodes": 200, "bound": -8}),
        ("config.yaml", "run/policy.onnx", {"points": 0, "episodes": 71}),
        ("config.yaml", "steer:act", {"points": 0}),
        ("hopper", None, {"points": 0, "episodes": 150}),
    ]
    with dask_workers(2) as (address, _):
        for number, (source, policy, options) in enumerate(cases):
            for out, dask in (("local", None), ("dask", address)):
                rlcore.evaluate(source, policy, f"{out}{number}", track=False, dask=dask, **options)
            for file in ("evaluation.csv", "episodes.csv"):
                assert Path(f"dask{number}", file).read_text() == Path(f"local{number}", file).read_text(), number
        with pytest.raises(rlcore.InputError, match="sampled actions"):
            rlcore.evaluate(config({"evaluation.greedy": False}), "run", "sampled", track=False, dask=address)
