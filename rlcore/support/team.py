"""`Team`, through which the processes of one run share numbers. Most runs have a team of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Abandoned(Exception):
    """Raised in a process that was about to work together with the others, one of which has already stopped."""


class Team:
    """The processes that train one run, called its ranks, as one of them sees them.

    Each rank works alone, and may fail, until it enters `together`. Only there may it call `sum` and `gather`, and all
    ranks must make the same calls. This class is the team of a single process.
    """

    rank, size = 0, 1

    def share(self, total: int) -> slice:
        """Return which of `total` things belong to this process."""
        return slice(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def count(self, total: int) -> int:
        """Return how many of `total` things belong to this process."""
        return len(range(total)[self.share(total)])

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for the other ranks to enter this block too, or raise `Abandoned` if one of them never will."""
        yield

    def sum(self, array: Any) -> Any:
        """Replace a contiguous NumPy array or a tensor by its sum over the ranks, in place, and return it."""
        return array

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's `value`, in the order of the ranks."""
        return [value]


ALONE = Team()
