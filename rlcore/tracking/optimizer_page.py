"""Shows optimizer.csv in MLflow as a table to read. MLflow shows the CSV itself unrounded, a few columns at a time."""

from collections.abc import Sequence

import jinja2

from rlcore.redaction import redact
from rlcore.runs.journal import Record
from rlcore.runs.records import optimizer_table
from rlcore.support.page import cell_text
from rlcore.tracking.store import Store

OPTIMIZER_PAGE = "optimizer.html"

_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>The curriculum's updates</title>
<style>
body { font: 12px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 8px; }
table { border-collapse: collapse; }
th, td { padding: 3px 5px; text-align: left; border-bottom: 1px solid #dde2e8; }
th { position: sticky; top: 0; background: #f2f4f7; vertical-align: bottom; }
td { white-space: nowrap; }
</style>
<p>Each row is one update of the training distribution. The update is limited by the KL divergence of its step, and by
the bound on the estimated performance. A parameter's column describes the distribution after the update.
optimizer.csv has the exact numbers.</p>
<table>
<tr>{% for title in rows[0] %}<th>{{ title }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for value in row.values() %}<td>{{ text(value) }}</td>{% endfor %}</tr>
{% endfor %}</table>
</html>
"""


def upload_optimizer_page(store: Store, run_id: str, history: Sequence[Record], names: Sequence[str]) -> None:
    """Upload the table of the updates in `history`, unless the curriculum measures no distance to the target.

    `names` are the run's physical parameters.
    """
    if any(record["optimizer"]["objective_output"] is not None for record in history):
        page = jinja2.Template(_TEMPLATE, autoescape=True).render(rows=optimizer_table(history, names), text=cell_text)
        store.client.log_text(run_id, redact(page), OPTIMIZER_PAGE)
