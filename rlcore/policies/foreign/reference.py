"""The text that names a policy and states what its file does not: `actor.onnx,action=mu,action_scale=bounds`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlcore.errors import InputError, suggest

NONE = "none"


@dataclass(frozen=True)
class PolicyReference:
    name: str
    """A file, a folder or module:callable."""
    options: dict[str, str]
    suffix: str = ""

    def __str__(self) -> str:
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])

    @property
    def path(self) -> Path:
        return Path(f"{Path(self.name).expanduser()}{self.suffix}")

    @property
    def statistics(self) -> Path | None:
        """The file that `statistics=` names, if it names one."""
        stated = self.options.get("statistics", NONE)
        return None if stated == NONE else Path(stated).expanduser()

    def absolute(self) -> Self:
        """Return the same reference for a command that runs in any working folder."""
        files = {"statistics": str(self.statistics.resolve())} if self.statistics else {}
        return type(self)(str(self.path.resolve()) if self.path.exists() else self.name, self.options | files)

    def stating(self, option: str) -> str:
        """Return the argument that adds `option`, for an error message."""
        return f"--policy {self},{option}"

    def require_among(self, *known: str) -> None:
        for key in self.options:
            if key not in known:
                raise InputError(f"--policy {self}: this policy has no option '{key}'. {suggest(key, known)}")

    def choice(self, key: str, *allowed: str) -> str | None:
        if (value := self.options.get(key)) not in (None, *allowed):
            raise InputError(f"--policy {self}: {key} must be {' or '.join(allowed)}.")
        return value
