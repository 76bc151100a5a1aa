"""Opens MLflow's database. rlcore creates and migrates its own embedded database, and never migrates anyone else's.

MLflow has no public API for its schema, so this module uses MLflow's internals for that.
"""

import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.errors import RunError
from rlcore.runs.migrate.folders import database_file
from rlcore.support.home import database_url, home, setting_up

if TYPE_CHECKING:
    from mlflow import MlflowClient

BUSY_SECONDS = 60
_DIALECTS = ("sqlite", "postgresql", "mysql", "mssql")


def embedded_file() -> Path:
    """Return the path of the SQLite database that rlcore uses when MLFLOW_TRACKING_URI is not set."""
    return database_file("mlflow.db", sign_of_use="artifacts")


def embedded_uri() -> str:
    """Return the tracking URI of rlcore's own SQLite database."""
    return database_url(embedded_file())


def artifact_root() -> str:
    """Return the URI of the folder in rlcore's home that holds artifacts when no MLflow server is used."""
    return (home() / "artifacts").as_uri()


def open_client(uri: str) -> "MlflowClient":
    """Return an MLflow client for the tracking `uri`, creating the tables of an empty database first. rlcore's own
    database is migrated if it has an older schema.

    Any other database with a different schema raises `RunError`.
    """
    from mlflow import MlflowClient

    if not uri.startswith(_DIALECTS):
        return MlflowClient(uri)
    if not _is_embedded(uri):
        if (revision := _revision(uri)) is None:
            _create(uri)
        # Opening a client could make MLflow migrate the database unasked, if it lacks a table.
        elif revision != _newest_revision():
            raise RunError("The database is of another MLflow version. If older, back it up and `mlflow db upgrade` it")
        return MlflowClient(uri)
    database = embedded_file()
    with setting_up(database):
        if (revision := _revision(uri)) is None:
            _create(uri)
        elif revision != _newest_revision():
            _migrate(database, revision)
        client = MlflowClient(uri)
        _bring_default_home(database)
    return client


def _is_embedded(uri: str) -> bool:
    from sqlalchemy import make_url

    if not uri.startswith("sqlite"):
        return False
    return Path(make_url(uri).database or "").resolve() == embedded_file().resolve()


def _revision(uri: str) -> str | None:
    """Return the database's schema revision, or None if MLflow has not set it up."""
    from mlflow.store.db.utils import _get_schema_version, create_sqlalchemy_engine_with_retry

    engine = create_sqlalchemy_engine_with_retry(uri)
    try:
        return _get_schema_version(engine)
    finally:
        engine.dispose()


@cache
def _revisions() -> list[str]:
    """Return the schema revisions that the installed MLflow knows, newest first."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    return [script.revision for script in ScriptDirectory.from_config(_get_alembic_config("")).walk_revisions()]


def _newest_revision() -> str:
    return _revisions()[0]


def _create(uri: str) -> None:
    """Create MLflow's tables, with the Default experiment's artifacts in rlcore's home.

    A client would create them too, but with those artifacts under the working directory.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(uri, artifact_root())


def _bring_default_home(database: Path) -> None:
    """Point the Default experiment's artifact location at rlcore's home, if a client left it in some `mlruns` folder.

    Existing runs keep their own locations.
    """
    astray = "experiment_id = 0 and artifact_location like '%/mlruns/0'"
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS)) as connection, connection:
        if connection.execute(f"select 1 from experiments where {astray}").fetchall():
            connection.execute(f"update experiments set artifact_location = ? where {astray}", [artifact_root()])


def _migrate(database: Path, revision: str) -> None:
    """Upgrade the embedded database from the schema `revision` to the newest, and keep a backup beside it.

    MLflow's migrations cannot resume after a kill, so they run on a copy, which one transaction writes back.
    """
    from mlflow.store.db.utils import _upgrade_db, create_sqlalchemy_engine

    if revision not in _revisions():
        raise RunError(f"{database} was written by a newer MLflow. Upgrade MLflow, or set another RLCORE_HOME")
    scratch = database.with_name(f"{database.name}.migrating")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    before, after = scratch / "before.db", scratch / "after.db"
    with closing(sqlite3.connect(database, timeout=BUSY_SECONDS, isolation_level=None)) as original:
        # Lock the database until this connection closes, or another process's writes in between would be lost.
        original.executescript("pragma locking_mode = exclusive; begin exclusive; commit")
        with closing(sqlite3.connect(before)) as copy:
            original.backup(copy)
        shutil.copyfile(before, after)
        engine = create_sqlalchemy_engine(database_url(after))
        try:
            _upgrade_db(engine)
        finally:
            engine.dispose()
        before.replace(database.with_name(f"{database.name}.before-migration"))
        with closing(sqlite3.connect(after)) as migrated:
            migrated.backup(original)
    shutil.rmtree(scratch)
