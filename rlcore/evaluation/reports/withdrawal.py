"""Withdrawing a stored pass that may no longer hold, so that no person or script acts on it."""

from contextlib import suppress
from pathlib import Path

from rlcore.errors import InputError
from rlcore.runs.folder import RunFolder
from rlcore.runs.manifests import KINDS, evaluation_parts, kind_of, read_manifest, run_around
from rlcore.runs.migrate.adoption import adopt
from rlcore.support.files import write_json
from rlcore.support.page import write_page
from rlcore.support.written import Note, written_files

UNFINISHED = "A later gate began in this folder, and has not finished."


def withdraw_pass(folder: Path, reason: str = UNFINISHED) -> None:
    """Mark the evaluation or reward-net validation in `folder` as not passed, giving `reason`, if it had passed.

    Its numbers stay in its JSON file, and its report is replaced by a notice. A folder that holds neither is left
    alone.
    """
    if (kind := kind_of(folder)) not in ("evaluation", "validation"):
        return
    adopt(run_around(folder) or folder)
    adopt(folder)
    results, withdrawn = read_manifest(folder, kind), {"passed": False, "withdrawn": reason}
    for part in evaluation_parts(folder):
        withdraw_pass(part, reason)
    if any(each.get("passed") for each in (results, *results.get("policies", ()))):
        results |= {"policies": [each | withdrawn for each in results["policies"]]} if "policies" in results else {}
        write_json(folder / KINDS[kind].manifest, results | withdrawn)
        if (folder / "report.html").exists() and Note.of(folder / "report.html"):
            write_page(folder, folder.resolve().name, ["The earlier pass no longer counts.", reason], False, [])


def withdraw_results(run: RunFolder) -> None:
    """Replace a run's report with a notice, and withdraw the passes of its own policy's evaluations.

    Call this when the run trains on, since those results are about a policy that it may no longer have.
    """
    if (run.path / "report.html").exists():
        verdict = "This run has trained on since its last report.", "`rlcore report` on its folder writes a new one."
        write_page(run.path, run.path.name, verdict, None, [])
    for file in written_files(run.path / "evaluation"):
        if file.name == KINDS["evaluation"].manifest and "policy" not in read_manifest(file.parent, "evaluation"):
            with suppress(InputError):  # an edited report must not stop the training
                withdraw_pass(file.parent, "The run has trained on since this gate.")
