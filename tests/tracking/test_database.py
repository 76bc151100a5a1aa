import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from servers import assert_equal_to_folder, mlflow_run
from tracked import resume, start

from rlcore.support.files import write_atomically
from rlcore.support.home import database_url
from rlcore.tracking.database import embedded_file
from rlcore.tracking.store import Store, import_mlflow

KILLED_WHILE_MIGRATING = """
import os, signal, sqlalchemy
from rlcore.tracking.store import Store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith("UPDATE alembic_version"):
        os.kill(os.getpid(), signal.SIGKILL)

Store()
"""


def query(database, statement):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def dump(database):
    with closing(sqlite3.connect(database)) as connection:
        return list(connection.iterdump())


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    """As MLflow made them so many migrations ago, with one experiment, and Default's artifacts in ./mlruns."""
    import_mlflow()
    from alembic import command
    from mlflow.store.db.utils import InitialBase, _get_alembic_config, _get_latest_schema_revision

    folder = tmp_path_factory.mktemp("databases")
    url, head = f"sqlite:///{folder}/growing.db", _get_latest_schema_revision()
    engine = sqlalchemy.create_engine(url)
    InitialBase.metadata.create_all(engine)
    for behind in (6, 1, 0):
        with engine.begin() as connection:
            settings = _get_alembic_config(url)
            settings.attributes["connection"] = connection
            command.upgrade(settings, f"{head}-{behind}" if behind else head)
        query(
            shutil.copy(folder / "growing.db", folder / f"{behind}.db"),
            "insert into experiments (experiment_id, name, artifact_location, lifecycle_stage) "
            f"values (0, 'Default', '{folder}/mlruns/0', 'active'), (1, 'earlier', '{folder}/earlier', 'active')",
        )
    engine.dispose()
    return lambda behind, destination: shutil.copy(folder / f"{behind}.db", destination)


@pytest.fixture
def new_home(tmp_path, monkeypatch):
    def use(name="home"):
        monkeypatch.setenv("RLCORE_HOME", str(tmp_path / name))
        (tmp_path / name).mkdir()
        return tmp_path / name

    return use


@pytest.mark.parametrize("behind", [1, 6])
def test_the_embedded_store_is_migrated_with_all_that_it_holds(databases, new_home, behind):
    before = dump(database := databases(behind, new_home() / "mlflow.db"))
    start()
    assert_equal_to_folder("run")
    assert Store().client.get_experiment("1").name == "earlier"
    assert dump(f"{database}.before-migration") == before


@pytest.mark.slow
def test_a_kill_while_migrating_changes_nothing(databases, new_home):
    before = dump(database := databases(6, new_home() / "mlflow.db"))
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING]).returncode == -signal.SIGKILL
    assert dump(database) == before
    assert Store().client.get_experiment("1").name == "earlier"
    assert not list(Path("home").glob("*.migrating"))


@pytest.mark.parametrize("behind", [1, 6])
def test_a_users_own_store_is_never_migrated(databases, monkeypatch, caplog, behind):
    before = dump(database := databases(behind, Path("theirs.db").resolve()))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    assert start()["mlflow_behind"]
    assert "mlflow db upgrade" in caplog.text
    assert dump(database) == before


def test_a_store_of_a_newer_mlflow_is_left_alone(databases, new_home, caplog):
    query(database := databases(0, new_home() / "mlflow.db"), "update alembic_version set version_num = 'future'")
    before = dump(database)
    assert start()["mlflow_behind"]
    assert "newer MLflow" in caplog.text
    assert dump(database) == before


@pytest.mark.slow
@pytest.mark.parametrize("store", ["embedded, of the release", "the user's, new"])
def test_the_experiment_default_keeps_its_artifacts_in_the_home(databases, new_home, monkeypatch, store):
    home = new_home()
    if store == "the user's, new":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home.parent}/theirs.db")
    else:
        databases(0, home / "mlflow.db")
    start({"name": "Default"})
    assert mlflow_run("run").info.experiment_id == "0"
    assert list(home.glob("artifacts/**/summary.json"))
    assert list(home.glob("artifacts/**/MLmodel"))
    assert not Path("mlruns").exists()


@pytest.mark.slow
def test_a_home_may_have_any_name(new_home, tmp_path):
    home = new_home("a b%20c#d é:e'f?g=1")
    start()
    write_atomically(Path("run/report.html"), "old")
    resume()
    Path("run/report.html").unlink()
    resume()
    assert_equal_to_folder("run")
    assert query(home / "mlflow.db", "select count(*) from runs") == [(1,)]
    assert {path.name for path in tmp_path.iterdir()} == {home.name, "run"}
    assert sqlalchemy.make_url(database_url(home / "x.db", "sqlite+aiosqlite")).database == str(home / "x.db")


@pytest.mark.parametrize(("name", "misplaced"), [("a%20b", "a b/mlflow.db"), ("a?b", "a")])
def test_a_database_that_the_release_misplaced_stays_in_use(databases, new_home, name, misplaced):
    (new_home(name) / "artifacts").mkdir()
    Path(misplaced).parent.mkdir(exist_ok=True)
    databases(0, misplaced)
    assert Store().client.get_experiment("1").name == "earlier"


def test_a_new_home_does_not_take_a_neighbours_database(databases, new_home):
    databases(0, new_home("a b") / "mlflow.db")
    assert new_home("a%20b") / "mlflow.db" == embedded_file()
