"""Prefect's server answers a query with at most 200 rows, and does not say that there are more."""

from collections.abc import Callable
from typing import TypeVar

Row = TypeVar("Row")


def every_page(read: Callable[..., list[Row]]) -> list[Row]:
    """Return all rows of a query that takes an `offset`. It must sort them in an order without ties."""
    rows: list[Row] = []
    while page := read(offset=len(rows)):
        rows += page
    return rows
