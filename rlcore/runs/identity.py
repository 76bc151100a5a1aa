"""Which run a folder is, once it has been moved or copied."""

import uuid
from contextlib import suppress

from rlcore.errors import InputError
from rlcore.runs.folder import RunFolder
from rlcore.support.files import write_json


def is_unclaimed_copy(folder: RunFolder) -> bool:
    """Whether this folder still has the id of a run that lies elsewhere."""
    if (before := folder.manifest.get("folder", str(folder.path))) != str(folder.path):
        with suppress(InputError, OSError):
            return RunFolder(before).manifest["id"] == folder.manifest["id"]
    return False


def claim_identity(folder: RunFolder) -> None:
    """A moved run keeps its id, and so its MLflow run. A copy gets a new one, since the two will diverge."""
    if is_unclaimed_copy(folder):
        folder.manifest["id"] = uuid.uuid4().hex
        own = {key: value for key, value in folder.read_summary().items() if not key.startswith("mlflow_")}
        write_json(folder.path / "summary.json", own)
    if folder.manifest.get("folder") != str(folder.path):
        folder.manifest["folder"] = str(folder.path)
        write_json(folder.path / "run.json", folder.manifest)
