"""Moves the links that folders, MLflow and Prefect have stored to where the local UIs are now."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound

from rlcore.tracking.links import Links
from rlcore.tracking.store import Store
from rlcore_flows.paging import every_page
from rlcore_flows.servers.choice import PrefectServer


def mend_links(store: Store, prefect: PrefectServer, folders: Iterable[Path]) -> dict[str, str]:
    """Rewrite all stored links, including those in `folders`, and return the addresses left, as `Links.left`."""
    with get_client(sync_client=True) as client:

        def has_flow_run(flow_run_id: str) -> bool:
            try:
                client.read_flow_run(UUID(flow_run_id))
            except (ObjectNotFound, ValueError):
                return False
            return True

        links = Links(store, prefect.ui_url if prefect.local else None, has_flow_run)
        links.mend_all(folders)
        for artifact in every_page(partial(client.read_artifacts, sort=ArtifactSort.ID_DESC)):
            if isinstance(artifact.data, str) and (moved := links.moved(artifact.data)) != artifact.data:
                client.update_artifact(artifact.id, ArtifactUpdate(data=moved))
    return links.left
