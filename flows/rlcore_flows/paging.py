"""Reads all results of a Prefect query. The server returns at most 200, without saying if there are more."""

from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")


def every_page(read: Callable[..., list[Item]]) -> list[Item]:
    """Call `read(offset=...)` until it returns an empty page, and return all the results.

    The query must sort in an order without ties, or a result could be skipped or repeated between pages.
    """
    items: list[Item] = []
    while page := read(offset=len(items)):
        items += page
    return items
