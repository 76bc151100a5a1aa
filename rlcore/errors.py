"""The errors that users see. Each message names the cause and, where there is one, the cure."""

import difflib
from collections.abc import Iterable, Mapping

from rlcore.redaction import redact


class InputError(ValueError):
    """A config, file or argument is wrong. Trying again cannot help; commands exit with 2."""


class Problems(InputError):
    """Several at once, a line each, so that one look at the config mends them all."""

    MOST_SHOWN = 20

    def __init__(self, *lines: str) -> None:
        super().__init__(*lines)

    def __str__(self) -> str:
        more = len(self.args) - self.MOST_SHOWN
        return "\n".join([*self.args[: self.MOST_SHOWN], *([f"And {more} more."] if more > 0 else [])])


class ParameterProblems(Problems):
    """Each line is about one parameter, and the others may be sound."""

    @classmethod
    def raise_any(cls, by_name: Mapping[str, str]) -> None:
        if by_name:
            error = cls(*(f"parameters.{name}: {problem}" for name, problem in by_name.items()))
            error.names = list(by_name)
            raise error

    names: list[str]


class RunError(RuntimeError):
    """The work itself failed; commands exit with 1."""


class NonFiniteError(RunError):
    """A reward, observation or weight was NaN or infinite. The same seed would give it again."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists them."""
    by_lower_case = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    options = list(by_lower_case.values())
    more = ", ..." if len(options) > 30 else ""
    return f"Choose from: {', '.join(options[:30])}{more}." if options else "There is none to choose from."


def describe(error: BaseException) -> str:
    """Return the error's text without secrets. Our own messages stand alone; anyone else's need their class name."""
    return redact(str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}")
