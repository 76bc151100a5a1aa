"""Exporters, which write a trained policy in a format that runs without rlcore.

To add a format, write one module here with a function `export(subject: Subject, out: Path) -> Export`, and add a line
to `FORMATS`. `rlcore export --format NAME` then offers it. The module `subject` defines both records.
"""

from typing import NamedTuple


class Format(NamedTuple):
    """An entry in the table of export formats."""

    module: str
    """The module with the function `export`. It is imported on first use, so that the command line starts quickly."""
    default_out: str
    """The file or folder, inside the run folder, that is written if no `--out` is given."""


FORMATS = {
    "onnx": Format("rlcore.policies.export.onnx", "policy.onnx"),
    "c": Format("rlcore.policies.export.c", "c"),
    "robot": Format("rlcore.policies.export.robot", "robot.onnx"),
    "unitree": Format("rlcore.policies.export.unitree", "unitree"),
}
"""The export formats, by the name that `--format` takes."""
