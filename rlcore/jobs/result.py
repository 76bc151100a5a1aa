"""What `rlcore.run` and `rlcore.resume` give."""

import html
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.policies.policy import Policy
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import load_policy
from rlcore.training.reports.report import write_report

if TYPE_CHECKING:
    import pandas


class Picture(bytes):
    """A PNG, which a notebook shows."""

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<PNG of {len(self):,} bytes>"


class Result(dict[str, Any]):
    """The content of summary.json, with the rest of the run as attributes."""

    def __init__(self, summary: Mapping[str, Any], folder: Path) -> None:
        super().__init__(summary)
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (dict(self), self.folder)  # without a policy that has been loaded

    @cached_property
    def policy(self) -> Policy:
        return load_policy(self.folder)

    @property
    def metrics(self) -> "pandas.DataFrame":
        """A row for each iteration."""
        import pandas

        history = RunFolder(self.folder).journal.history()
        return pandas.DataFrame([record["metrics"] for record in history]).rename_axis("iteration")

    @property
    def figures(self) -> dict[str, Picture]:
        self._report()
        return {path.stem: Picture(path.read_bytes()) for path in sorted(self.folder.glob("plots/*.png"))}

    def _report(self) -> Path:
        page = self.folder / "report.html"
        return page if self["status"] == "finished" and page.exists() else write_report(RunFolder(self.folder))

    def _repr_html_(self) -> str:
        """In a frame, which keeps the page's styles out of the notebook."""
        page = html.escape(self._report().read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe>'
