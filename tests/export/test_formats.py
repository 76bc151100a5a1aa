"""A new export format takes one module and one line of the table."""

from pathlib import Path

import numpy as np
import pytest
from helpers import train

from rlcore import InputError
from rlcore.jobs.export import export_run
from rlcore.policies.export import FORMATS, Format
from rlcore.policies.export.subject import Export
from rlcore.support.written import written_files


def export(subject, out):
    biases = {out / f"{number}.txt": str(layer.bias.tolist()) for number, layer in enumerate(subject.spec.layers)}
    return Export(biases, "", {}, {})


def test_a_format_in_the_table_is_written_whole_or_not_at_all(monkeypatch):
    monkeypatch.setitem(FORMATS, "biases", Format(__name__, "biases"))
    train(iterations=1)
    export_run("run", "biases")
    assert np.array(Path("run/biases/0.txt").read_text().strip("[]").split(","), float).shape == (16,)
    assert {"0.txt", "1.txt"} <= {path.name for path in written_files(Path("run"))}

    Path("mine").mkdir()
    Path("mine/1.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        export_run("run", "biases", Path("mine"))
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [("1.txt", "mine")]
