"""Finds combinations of parameters, such as `torque / inertia`, that logs determine although each member is free."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NEGLIGIBLE = 0.05
FIRM = 8.0
"""A direction counts as determined if a whole range spans this many standard deviations along it. Its 95% interval is
then about half of the range.
"""


class Combination(NamedTuple):
    """A product of powers, or a weighted sum, of parameters whose value the logs determine."""

    columns: list[int]
    """The members' indices among the fit's continuous parameters."""
    coefficients: np.ndarray
    """Each member's exponent or weight, with shape (members,)."""
    is_product: bool
    """True if the coefficients are the exponents of a product, and false if they are the weights of a sum."""

    def of(self, values: np.ndarray) -> np.ndarray:
        """Evaluate the combination for physical `values` with shape (..., smooth parameters). The result is (...)."""
        chosen = values[..., self.columns]
        return np.asarray((chosen**self.coefficients).prod(-1) if self.is_product else chosen @ self.coefficients)

    def expression(self, names: Sequence[str]) -> str:
        """Return the combination as a formula in the parameters' `names`, such as `moment / inertia`."""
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
    """Return the combinations that the logs determine among the parameters in the mask `loose`.

    `sharp`, with shape (directions, smooth parameters), maps parameter offsets to errors of unit variance. Offsets are
    logarithmic for the parameters in the mask `logged`, and `widths` gives each search range's width on the same scale.
    The last three arguments have shape (smooth parameters,).
    """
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
    """Row-reduce `rows` so that each involves few parameters, and return (pivot column, row) pairs.

    Later parameters are preferred as pivots, which gives `b / a` and not `a / b`.
    """
    rows, pivots = rows.copy(), []
    for number, _ in enumerate(rows):
        sizes = np.abs(rows[number])
        pivots.append(pivot := int(np.flatnonzero(sizes > 0.2 * sizes.max())[-1]))
        rows[number] /= rows[number, pivot]
        rest = np.arange(len(rows)) != number
        rows[rest] -= np.outer(rows[rest, pivot], rows[number])
    return sorted(zip(pivots, rows, strict=True), key=lambda pair: pair[0])


def _tidied(coefficients: np.ndarray) -> np.ndarray:
    """Round the coefficients that are within 3% of a multiple of one half."""
    halves = np.round(2 * coefficients) / 2
    return np.where(np.abs(coefficients / np.where(halves, halves, np.inf) - 1) < 0.03, halves, coefficients)
