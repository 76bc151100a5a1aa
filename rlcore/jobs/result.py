"""`Result`, the object that `rlcore.run` and `rlcore.resume` return."""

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
    """The bytes of a PNG image, which a notebook displays as the image."""

    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<PNG of {len(self):,} bytes>"


class Result(dict[str, Any]):
    """The outcome of a training run: a dict with the content of its summary.json, and attributes for the rest.

    A notebook displays it as the run's report.

    ```python
    result = rlcore.run("pendulum")
    print(result["target_return"], result.folder)
    result.metrics.plot(y="train/return")
    result.policy.act([[1, 0, 0]])
    ```
    """

    def __init__(self, summary: Mapping[str, Any], folder: Path) -> None:
        super().__init__(summary)
        self.folder = folder
        """The path of the run folder."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (dict(self), self.folder)  # without a policy that has been loaded

    @cached_property
    def policy(self) -> Policy:
        """The run's trained policy, which is loaded on first use."""
        return load_policy(self.folder)

    @property
    def metrics(self) -> "pandas.DataFrame":
        """The logged metrics as a pandas DataFrame, with one row for each iteration and one column for each metric."""
        import pandas

        history = RunFolder(self.folder).journal.history()
        return pandas.DataFrame([record["metrics"] for record in history]).rename_axis("iteration")

    @property
    def figures(self) -> dict[str, Picture]:
        """The plots of the run's report as PNG images, by their names."""
        self._report()
        return {path.stem: Picture(path.read_bytes()) for path in sorted(self.folder.glob("plots/*.png"))}

    def _report(self) -> Path:
        """Return the path of the run's report, writing it first unless the run is finished and has one."""
        page = self.folder / "report.html"
        return page if self["status"] == "finished" and page.exists() else write_report(RunFolder(self.folder))

    def _repr_html_(self) -> str:
        """Return the run's report in an iframe, which keeps the page's styles out of the notebook."""
        page = html.escape(self._report().read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe>'
