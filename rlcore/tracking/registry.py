"""Reads and moves aliases in MLflow's model registry, such as `walker@champion`."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from rlcore.errors import InputError, RunError
from rlcore.runs.folder import RunFolder
from rlcore.tracking.logged_models import current_model
from rlcore.tracking.store import Store


class Alias(NamedTuple):
    """A registered model's name and one of its aliases, which points at a version of that model."""

    model: str
    alias: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `MODEL@ALIAS`, optionally prefixed by `models:/`. Raises `InputError` for any other text."""
        found = re.fullmatch(r"([^/:@]+)@([A-Za-z0-9_-]{1,255})", text.removeprefix("models:/"))
        if not found or re.fullmatch(r"(?i)latest|v\d+", found[2]):
            raise InputError(
                f"--promote: expected MODEL@ALIAS, as in walker@champion, and not latest or v1. Got {text}."
            )
        return cls(*found.groups())

    def holder(self) -> str | None:
        """Return the model version that the alias points at, or None if the model or the alias does not exist."""
        from mlflow.exceptions import MlflowException

        try:
            version = Store().client.get_registered_model(self.model).aliases.get(self.alias)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return version and str(version)

    def download(self, version: str, scratch: Path) -> Path:
        """Download this model's `version` into `scratch`, and return the path of the run folder that it contains."""
        store = Store()
        from mlflow.artifacts import download_artifacts

        address = store.client.get_model_version_download_uri(self.model, version)
        return Path(download_artifacts(address, dst_path=str(scratch), tracking_uri=store.uri), "run")

    def move_to(self, folder: RunFolder, tags: dict[str, str]) -> str:
        """Register the run folder's policy as a new version with these `tags`, point the alias at it, and return it."""
        from mlflow.exceptions import MlflowException

        store = Store()
        if not (model := current_model(store, folder)):
            raise RunError(f"MLflow lacks this run's policy. `rlcore resume {folder.path}` catches it up.")
        try:
            store.client.create_registered_model(self.model)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = store.client.create_model_version(
            self.model, model.artifact_location, model.source_run_id, tags, model_id=model.model_id
        ).version
        store.client.set_registered_model_alias(self.model, self.alias, version)
        return str(version)
