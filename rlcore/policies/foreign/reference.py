"""A policy's name together with the options that state what its file does not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlcore.errors import InputError, suggest

NONE = "none"


@dataclass(frozen=True)
class PolicyReference:
    """A parsed policy name with its options, such as `actor.onnx,action=mu,action_scale=bounds`."""

    name: str
    """The file, folder or `module:callable`, as the user wrote it."""
    options: dict[str, str]
    """The options after the name, such as `{"action": "mu"}`."""
    suffix: str = ""
    """The file suffix that the user left out of `name`, which is `.zip` or nothing."""

    def __str__(self) -> str:
        return ",".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])

    @property
    def path(self) -> Path:
        """The path of the file or folder. It need not exist, since the name may be `module:callable`."""
        return Path(f"{Path(self.name).expanduser()}{self.suffix}")

    @property
    def statistics(self) -> Path | None:
        """The file of observation statistics that the option `statistics` names, or None if it names no file."""
        stated = self.options.get("statistics", NONE)
        return None if stated == NONE else Path(stated).expanduser()

    def absolute(self) -> Self:
        """Return the same reference with absolute paths, for a command that may run in another working folder."""
        files = {"statistics": str(self.statistics.resolve())} if self.statistics else {}
        return type(self)(str(self.path.resolve()) if self.path.exists() else self.name, self.options | files)

    def stating(self, option: str) -> str:
        """Return the `--policy` argument with `option` added, for an error message that suggests that option."""
        return f"--policy {self},{option}"

    def require_among(self, *known: str) -> None:
        """Raise InputError if the user stated an option that is not among `known`."""
        for key in self.options:
            if key not in known:
                raise InputError(f"--policy {self}: this policy has no option '{key}'. {suggest(key, known)}")

    def choice(self, key: str, *allowed: str) -> str | None:
        """Return the value of the option `key`, or None if it is not stated. Raise InputError if it is not among
        `allowed`.
        """
        if (value := self.options.get(key)) not in (None, *allowed):
            raise InputError(f"--policy {self}: {key} must be {' or '.join(allowed)}.")
        return value
