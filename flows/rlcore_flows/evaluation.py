"""The flow that evaluates a trained run."""

from typing import Any

from rlcore.evaluation.assessment import Request
from rlcore.runs.folder import RunFolder
from rlcore_flows.bookkeeping import name_mlflow_run, rlcore_flow
from rlcore_tasks import runs


@rlcore_flow("evaluate")
def evaluate(run: str, request: Request | None = None, out: str | None = None) -> dict[str, Any]:
    """Test a run's policy on the target, at exact values, or over each parameter and pair.

    Args:
        run: A run folder.
        request: What to test.
        out: Where the results go. The default is the run's own evaluation/ folder.
    """
    summary = RunFolder(run).read_summary()
    name_mlflow_run(summary.get("mlflow_run_id"), summary.get("mlflow_url"))
    return runs.evaluate(run, request or Request(), out)
