"""The exceptions that users see, and helpers for wording them.

Each message names the cause and, if possible, the fix.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rlcore.redaction import redact


class InputError(ValueError):
    """A config, file or argument is wrong. Retrying cannot help, so commands exit with status 2."""


class Problems(InputError):
    """An `InputError` that lists several problems, one per line, so that the user can fix them all at once."""

    MOST_SHOWN = 20

    def __init__(self, *lines: str) -> None:
        super().__init__(*lines)

    def __str__(self) -> str:
        more = len(self.args) - self.MOST_SHOWN
        return "\n".join([*self.args[: self.MOST_SHOWN], *([f"And {more} more."] if more > 0 else [])])


class ParameterProblems(Problems):
    """A list of problems in which each line concerns one randomized parameter.

    `names` lists the parameters at fault. The other parameters may be valid.
    """

    @classmethod
    def raise_any(cls, by_name: Mapping[str, str]) -> None:
        """Raise this error if `by_name`, which maps parameter names to their problems, is not empty."""
        if by_name:
            error = cls(*(f"parameters.{name}: {problem}" for name, problem in by_name.items()))
            error.names = list(by_name)
            raise error

    names: list[str]


class RunError(RuntimeError):
    """The work itself failed, for example because an environment crashed. Commands exit with status 1."""


class NonFiniteError(RunError):
    """A reward, observation or network weight was NaN or infinite.

    Retrying with the same seed would fail in the same way.
    """


class LostProcess(RunError):
    """A process that did part of the work has died or hangs. That says nothing about the simulator."""


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raise an interrupt that came during compiled code as itself. Numba makes it the cause of a `SystemError`."""
    try:
        yield
    except Exception as error:
        link: BaseException = error
        while link.__cause__:
            if isinstance(link, SystemError) and not isinstance(link.__cause__, Exception):
                raise link.__cause__ from None
            link = link.__cause__
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence for an error message that offers the entry of `known` closest to the unknown `name`.

    If no entry is close, the sentence lists the first 30.
    """
    by_lower_case = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    options = list(by_lower_case.values())
    more = ", ..." if len(options) > 30 else ""
    return f"Choose from: {', '.join(options[:30])}{more}." if options else "There is none to choose from."


def describe(error: BaseException) -> str:
    """Return an exception's message for the user, with secrets removed.

    Exceptions from outside rlcore are prefixed with their class name, since their messages rarely stand alone.
    """
    return redact(str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}")
