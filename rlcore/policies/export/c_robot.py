"""What the C exporter needs for a robot: its user's names as harmless C, and the compiled code for the trial."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rlcore.errors import RunError
from rlcore.policies.export.subject import Control
from rlcore.policies.wiring import Wiring

_RESERVED = re.compile(
    "auto|bool|break|case|catch|char|class|const|continue|default|delete|do|double|else|enum|errno|explicit|export|"
    "extern|false|float|for|friend|goto|if|inline|int|linux|long|namespace|new|operator|private|protected|public|"
    r"register|restrict|return|short|signed|sizeof|static|struct|switch|template|this|throw|true|try|typedef|union|"
    r"unix|unsigned|using|virtual|void|volatile|while|and|not|or|xor|input_\d+"
)


def c_names(names: Sequence[str]) -> list[str]:
    """Return a field of a C or C++ struct for each name. One that cannot keep its name is called `input_NUMBER`."""
    fields = [name.replace(".", "_") for name in names]
    return [
        x
        if re.fullmatch("[a-z][a-zA-Z0-9_]*", x) and not _RESERVED.fullmatch(x) and fields.count(x) == 1
        else f"input_{i}"
        for i, x in enumerate(fields)
    ]


def comment(text: object) -> str:
    """Return text that can neither end a C comment nor begin another."""
    return re.sub(r"[^ -~]|[\\?]|(?<=\*)/|/(?=\*)|^/|/$", "_", str(text))


def compiled(sources: Mapping[str, str], wiring: Wiring, state_bytes: int) -> Callable[[], Control] | None:
    """Compile the code, and return a function that begins an episode of it. Return None if there is no compiler."""
    if not (compiler := shutil.which("cc")):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text)
        command = [compiler, "-std=c99", "-O1", "-shared", "-fPIC", "policy.c", "-o", "policy.so", "-lm"]
        if (result := subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)).returncode:
            raise RunError(f"{compiler} cannot compile the export, so nothing was written:\n{result.stderr[-2000:]}")
        library = ctypes.CDLL(str(Path(folder, "policy.so")))

    def start() -> Control:
        library.policy_reset(state := ctypes.create_string_buffer(state_bytes))

        def control(readings: dict[str, np.ndarray]) -> np.ndarray:
            sensors = np.hstack([readings[x.name] for x in wiring.inputs], dtype=np.float32)
            output = np.zeros(len(wiring.actions), np.float32)
            library.policy_step(state, sensors.ctypes, output.ctypes)
            return output

        return control

    return start
