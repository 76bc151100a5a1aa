"""Naming what the logs determine about parameters that they do not determine one by one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NEGLIGIBLE = 0.05
FIRM = 8.0
"""A direction that a whole range moves by so many deviations is known to half of that range."""


class Combination(NamedTuple):
    columns: list[int]
    """Among the smooth parameters."""
    coefficients: np.ndarray
    is_product: bool
    """Whether the coefficients are powers, or else the weights of a sum."""

    def of(self, values: np.ndarray) -> np.ndarray:
        chosen = values[..., self.columns]
        return np.asarray((chosen**self.coefficients).prod(-1) if self.is_product else chosen @ self.coefficients)

    def expression(self, names: Sequence[str]) -> str:
        text = ""
        for column, coefficient in sorted(zip(self.columns, self.coefficients, strict=True), key=lambda x: x[1] < 0):
            name, size = names[column], f"{abs(coefficient):.3g}"
            term = name if size == "1" else f"{name}^{size}" if self.is_product else f"{size} * {name}"
            sign = (" * ", " / ") if self.is_product else (" + ", " - ")
            text += sign[int(coefficient < 0)] * bool(text) + term
        return text


def find_combinations(
    sharp: np.ndarray, widths: np.ndarray, logged: np.ndarray, loose: np.ndarray
) -> list[Combination]:
    """`sharp` is on a scale with these `widths` of the ranges, and logarithmic where `logged`."""
    columns, others = np.flatnonzero(loose), np.linalg.qr(sharp[:, ~loose])[0]
    if len(columns) < 2 or not len(sharp):
        return []
    own = (sharp * widths)[:, columns]
    _, sizes, axes = np.linalg.svd(own - others @ (others.T @ own), full_matrices=False)
    combinations = []
    for pivot, row in _reduced(axes[sizes > FIRM]):
        involved = np.abs(row) > NEGLIGIBLE * np.abs(row).max()
        coefficients = (row / widths[columns] * widths[columns[pivot]])[involved]
        members = columns[involved]
        if len(members) > 1:
            coefficients = _tidied(coefficients / np.abs(coefficients).min() if logged[members].all() else coefficients)
            if not logged[members].all():
                coefficients = _tidied(coefficients / coefficients[0])
            combinations.append(Combination(members.tolist(), coefficients, bool(logged[members].all())))
    return combinations


def _reduced(rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The same span with as few parameters in each row as elimination gives; later ones lead, as in `b / a`."""
    rows, pivots = rows.copy(), []
    for number, _ in enumerate(rows):
        sizes = np.abs(rows[number])
        pivots.append(pivot := int(np.flatnonzero(sizes > 0.2 * sizes.max())[-1]))
        rows[number] /= rows[number, pivot]
        rest = np.arange(len(rows)) != number
        rows[rest] -= np.outer(rows[rest, pivot], rows[number])
    return sorted(zip(pivots, rows, strict=True), key=lambda pair: pair[0])


def _tidied(coefficients: np.ndarray) -> np.ndarray:
    halves = np.round(2 * coefficients) / 2
    return np.where(np.abs(coefficients / np.where(halves, halves, np.inf) - 1) < 0.03, halves, coefficients)
