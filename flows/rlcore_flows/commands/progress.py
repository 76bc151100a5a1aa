"""Shows the progress of training: a bar on a terminal, and one line for each iteration elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rlcore_flows.commands.terminal import err, raise_if_stopped

if TYPE_CHECKING:  # the loop takes seconds to import
    from rlcore.training.loop import Watcher

watcher: ContextVar["Watcher"] = ContextVar("watcher")
"""The callback that shows the current command's progress.

The training flow reads it from here, because a flow's parameters must be plain data.
"""

_SHOWN = {"train/return": "return", "target/return": "interim on target", "curriculum/target_kl": "KL to target"}


def _figures(metrics: dict[str, float]) -> str:
    return ", ".join(f"{label} {metrics[name]:.4g}" for name, label in _SHOWN.items() if name in metrics)


@contextmanager
def showing_progress(then: Callable[[], None] = lambda: None) -> Iterator["Watcher"]:
    """Yield a `watch(summary, record)` callback that shows training progress, and set `watcher` to it meanwhile.

    The callback ends by calling `then`.
    """
    columns = (
        BarColumn(16),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    latest: dict[str, float] = {}
    with Progress(*columns, console=err, transient=True, refresh_per_second=2, disable=not err.is_terminal) as bar:
        line = bar.add_task("starting", total=1)

        def watch(summary: dict[str, Any], record: dict[str, Any] | None) -> None:
            raise_if_stopped()
            latest.update(record["metrics"] if record else {})
            bar.update(line, completed=summary["progress"], description=_figures(latest) or "training")
            if record and not err.is_terminal:
                tries, figures = len(record["attempts"]), _figures(record["metrics"])
                outcome = record["optimizer"]["outcome"] + (f", {tries} attempts" if tries > 1 else "")
                told = ", ".join(filter(None, [f"{summary['train_steps']:,} steps", figures, outcome]))
                err.print(f"iteration {record['iteration']}: {told}")
            then()

        token = watcher.set(watch)
        try:
            yield watch
        finally:
            watcher.reset(token)
