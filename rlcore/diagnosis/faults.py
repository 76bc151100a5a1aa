"""The ways in which a controller's signals can be miswired, each as a change to the columns of `Trace.signals`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from rlcore.diagnosis.trace import signal_names
from rlcore.policies.wiring import TARGET, Wiring
from rlcore.support.text import in_words

POSITION, VELOCITY = "joint_position", "joint_velocity"
_IMU = ("gyro", "gravity")


class Fault(NamedTuple):
    """A fault of some `kind`, with a sentence that describes it."""

    kind: str
    sentence: str


class Rewiring(NamedTuple):
    """A `fault` under which the policy has `signals[:, order] * factor + shift` where the robot has `signals`."""

    fault: Fault
    order: np.ndarray
    factor: np.ndarray
    shift: np.ndarray

    def apply(self, signals: np.ndarray) -> np.ndarray:
        """Return the policy's side of the robot's `signals`."""
        return signals[:, self.order] * self.factor + self.shift

    def undo(self, signals: np.ndarray) -> np.ndarray:
        """Return the robot's side of the policy's `signals`."""
        return ((signals - self.shift) / self.factor)[:, np.argsort(self.order)]


Cost = Callable[[Rewiring], float]


def ranked(wiring: Wiring, cost: Cost, least_factor: float = 1.0) -> list[tuple[float, Rewiring]]:
    """Return every single miswiring with its cost, the cheapest first.

    A wrong scale is tried with the factor that suits it best, among those further from 1 than `least_factor`.
    """
    suspects = Suspects(wiring)
    costs = [(cost(x), x) for x in (*suspects.reorderings(), *suspects.signs(), *suspects.units())]
    for names in suspects.scalable():
        logarithms = np.linspace(np.log(least_factor), np.log(100), 7)

        def scaled(logarithm: float, names: Sequence[str] = names) -> float:
            return cost(suspects.scaled(names, np.exp(logarithm)))

        best = min([*logarithms, *-logarithms], key=scaled)
        side = [np.log(least_factor), np.inf] if best > 0 else [-np.inf, -np.log(least_factor)]
        bounds = np.clip([best - 0.8, best + 0.8], side[0], side[1]) if least_factor > 1 else [best - 0.8, best + 0.8]
        found = minimize_scalar(scaled, bounds=bounds, options={"xatol": 1e-4})
        is_degrees = abs(abs(found.x) - np.log(np.degrees(1))) < 0.35 and set(names) <= suspects.angles
        costs += [] if is_degrees else [(found.fun, suspects.scaled(names, np.exp(found.x)))]
    return sorted(costs, key=lambda pair: np.nan_to_num(pair[0], nan=np.inf))


class Suspects:
    """Makes the miswirings that are possible for one policy."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._signals = wiring, signal_names(wiring)
        self._joints, self._default = self._signals[TARGET][1], wiring.of_actions("default")
        sensed = [x.name for x in wiring.inputs if x.entries == self._joints]
        # A wrong table of joints may be used for one signal, for all that are read, or in both directions.
        groups = [(*sensed, TARGET), (TARGET,), tuple(sensed), *((name,) for name in sensed)]
        self._joint_groups = [group for group in dict.fromkeys(groups) if group]
        self.angles = {x.name for x in wiring.inputs if (x.unit or "").startswith("rad")} | {TARGET}
        """The names of the signals that could be in degrees."""

    def _change(
        self,
        fault: Fault,
        names: Sequence[str],
        order: Sequence[int] | np.ndarray | None = None,
        factor: float | np.ndarray = 1.0,
        shift: float | np.ndarray = 0.0,
        about_default: bool = False,
    ) -> Rewiring:
        """Return the same change to each signal in `names`. `about_default` measures angles from the first pose."""
        width = self._wiring.width + len(self._joints)
        whole = Rewiring(fault, np.arange(width), np.ones(width), np.zeros(width))
        for name in names:
            columns = self._signals[name][0]
            taken = np.arange(len(columns)) if order is None else np.asarray(order)
            whole.order[columns], whole.factor[columns], whole.shift[columns] = columns[taken], factor, shift
            if about_default and name in (POSITION, TARGET):
                whole.shift[columns] = self._default - factor * self._default[taken]
        return whole

    def reorderings(self) -> Iterator[Rewiring]:
        """Yield joints that are swapped or mirrored, and swapped axes."""
        joints, limbs = self._joints, self._wiring.limbs()
        for names in self._joint_groups:
            where = f"in {in_words(names)}"
            for fault, order, signs in self._orders(limbs):
                fault = fault._replace(sentence=f"{fault.sentence} {where}.")
                yield self._change(fault, names, order, signs)
                if np.any(self._default != signs * self._default[order]) and {POSITION, TARGET} & set(names):
                    yield self._change(fault, names, order, signs, about_default=True)
        for name, (_, entries) in self._signals.items():
            for one, other in combinations(range(len(entries)), 2) if entries != joints and len(entries) <= 4 else ():
                fault = Fault("swapped axes", f"{entries[one]} and {entries[other]} are swapped in {name}.")
                yield self._change(fault, [name], _swapped(len(entries), [one], [other]))

    def _orders(self, limbs: list[list[int]]) -> Iterator[tuple[Fault, np.ndarray, np.ndarray]]:
        joints, count = self._joints, len(self._joints)
        same = np.ones(count)
        if mirror := self._mirror():
            fault = Fault("mirrored joints", "The left and the right joints have changed places")
            yield fault, mirror[0], same
            yield fault._replace(sentence="The joints are mirrored, from left to right,"), *mirror
        alike = [(x, y) for x, y in combinations(limbs, 2) if len(x) == len(y) > 1]
        for one, other in alike:
            sentence = f"The limbs that begin at {joints[one[0]]} and {joints[other[0]]} are swapped"
            yield Fault("swapped joints", sentence), _swapped(count, one, other), same
        orders = [np.arange(count)[::-1]]
        if len(limbs) == 4 and len(alike) == 6:
            for legs in np.array(limbs)[
                [[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0], [0, 2, 1, 3], [1, 3, 0, 2]]
            ]:
                orders += [legs.ravel(), legs.T.ravel(), np.argsort(legs.T.ravel())]  # Isaac Lab lists all hips first
        for order in orders:
            if (order != np.arange(count)).any() and not (mirror and (order == mirror[0]).all()):
                sentence = f"The joints are in another order ({', '.join(joints[x] for x in order)})"
                yield Fault("swapped joints", sentence), order, same
        for first, second in combinations(range(count), 2):
            sentence = f"{joints[first]} and {joints[second]} are swapped"
            yield Fault("swapped joints", sentence), _swapped(count, [first], [second]), same

    def _mirror(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each joint's twin on the other side, and the sign between them, if there are such twins."""
        if any(action.place is None for action in self._wiring.actions):
            return None
        places, axes, flip = self._wiring.of_actions("place"), self._wiring.of_actions("axis"), np.array([1, -1, 1])
        alignment = -(axes * flip) @ axes.T  # a mirror reverses the sense of a rotation
        twins = (np.linalg.norm((places * flip)[:, None] - places, axis=2) + 1 - np.abs(alignment)).argmin(1)
        own = np.arange(len(twins))
        return (twins, np.sign(alignment[own, twins])) if (twins[twins] == own).all() and (twins != own).any() else None

    def signs(self) -> Iterator[Rewiring]:
        """Yield a flipped sign in one entry of a signal, or in all."""
        others = [(name,) for name, (_, entries) in self._signals.items() if entries != self._joints]
        imu = [_IMU] if set(_IMU) <= self._signals.keys() else []
        for names in (*self._joint_groups, *others, *imu):
            entries = self._signals[names[0]][1]
            flipped = {entry: 1 - 2 * row for entry, row in zip(entries, np.eye(len(entries)), strict=True)}
            flipped |= {"every entry": -np.ones(len(entries))}
            if names[0] in _IMU:  # as when the IMU is mounted the other way round
                flipped |= {in_words([x for x in entries if x != kept]): -flipped[kept] for kept in entries}
            for entry, signs in flipped.items():
                fault = Fault("flipped sign", f"The sign of {entry} is flipped in {in_words(names)}.")
                yield self._change(fault, names, factor=signs)
                if {POSITION, TARGET} & set(names) and self._default[signs < 0].any():
                    yield self._change(fault, names, factor=signs, about_default=True)

    def units(self) -> Iterator[Rewiring]:
        """Yield degrees in place of radians, and angles that are measured from the default pose."""
        read = tuple(name for name in self._signals if name in self.angles - {TARGET})
        for names in dict.fromkeys([*self._joint_groups, *((name,) for name in read), read]):
            for factor in (np.degrees(1), np.radians(1)) if names and set(names) <= self.angles else ():
                sentence = f"Degrees are confused with radians in {in_words(names)}: {_too(names, factor)}."
                yield self._change(Fault("degrees", sentence), names, factor=factor)
                if {POSITION, TARGET} & set(names):
                    yield self._change(Fault("degrees", sentence), names, factor=factor, about_default=True)
        for name in (x for (x, *more) in self._joint_groups if not more and x in (POSITION, TARGET)):
            for sign in (1, -1) if self._default.any() else ():
                verb = "added to" if (sign > 0) == (name == POSITION) else "subtracted from"
                fault = Fault("offset", f"The default pose is {verb} {name}, which the policy already allows for.")
                yield self._change(fault, [name], shift=sign * self._default)

    def scalable(self) -> list[tuple[str, ...]]:
        """Return the signals whose scale may be wrong. An empty name means that it acts about the default pose."""
        return [(name,) for name in self._signals] + [
            (name, "") for name in (POSITION, TARGET) if name in self._signals
        ]

    def scaled(self, names: Sequence[str], factor: float) -> Rewiring:
        """Return a wrong scale in one of `scalable`."""
        subject = f"{names[0]}, as measured from the default pose," if len(names) > 1 else names[0]
        fault = Fault("scale", f"The scale of {subject} is wrong: {_too(names[:1], factor)}.")
        return self._change(fault, names[:1], factor=factor, about_default=len(names) > 1)


def _too(names: Sequence[str], factor: float) -> str:
    if list(names) == [TARGET]:
        return f"the robot gets {1 / factor:.3g} times what the policy gives"
    return f"the policy gets {factor:.3g} times what it should"


def _swapped(count: int, one: Sequence[int], other: Sequence[int]) -> np.ndarray:
    order = np.arange(count)
    order[[*one, *other]] = [*other, *one]
    return order
