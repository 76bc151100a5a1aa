"""The units that a log's column titles or `logs.units` may name, with their factors to seconds, radians and SI.

The list is deliberately closed, because general unit parsers misread robot logs. They take `Nm` for a yarn count and
`(cal)` for calories.
"""

import re
import unicodedata
from typing import NamedTuple

from scipy import constants

_TIMES = {
    "s sec secs second seconds": 1.0,
    "ms msec millis millisecond milliseconds": 1e-3,
    "us μs usec μsec micros microsecond microseconds": 1e-6,
    "ns nsec nanos nanosecond nanoseconds": 1e-9,
    "min mins minute minutes": constants.minute,
    "h hr hour hours": constants.hour,
    "day days": constants.day,
}
_POSITIONS = {
    "rad rads radian radians": 1.0,
    "mrad millirad": 1e-3,
    "urad μrad": 1e-6,
    "deg degs degree degrees °": constants.degree,
    "cdeg centideg": constants.degree / 100,
    "mdeg millideg": constants.degree / 1000,
    "turn turns rev revs revolution revolutions rotation rotations": 2 * constants.pi,
    "m meter meters metre metres": 1.0,
    "km": 1e3,
    "cm": 1e-2,
    "mm millimeter millimeters millimetre millimetres": 1e-3,
    "um μm": 1e-6,
    "in inch inches": constants.inch,
    "ft feet": constants.foot,
}
_OTHERS = {
    "rpm r/min": 2 * constants.pi / constants.minute,
    "rps": 2 * constants.pi,
    "dps degps": constants.degree,
    "radps mps n nm a amps v volts w kg k °c degc pa m/s2 rad/s2 1 unitless": 1.0,
    "kn knm": 1e3,
    "ncm": 1e-2,
    "mn mnm nmm ma mv": 1e-3,
    "kgfcm kgcm": constants.kgf / 100,
    "lbf": constants.lbf,
    "lbfin lbin inlb": constants.lbf * constants.inch,
    "lbfft lbft ftlb": constants.lbf * constants.foot,
    "ozfin ozin": constants.lbf / 16 * constants.inch,
}
_CONVERTED = {
    "rad/s": "rpm r/min rps dps degps radps",
    "m/s": "mps",
    "rad/s²": "rad/s2",
    "m/s²": "m/s2",
    "N": "n kn mn lbf",
    "N·m": "nm knm ncm mnm nmm kgfcm kgcm lbfin lbin inlb lbfft lbft ftlb ozfin ozin",
    "A": "a amps ma",
    "V": "v volts mv",
    "W": "w",
    "kg": "kg",
    "K": "k",
    "°C": "°c degc",
    "Pa": "pa",
}
"""The spellings in `_OTHERS`, by the unit that their factors convert to."""


def _by_name(factors: dict[str, float]) -> dict[str, float]:
    return {name: factor for names, factor in factors.items() for name in names.split()}


_TIME_UNITS = _by_name(_TIMES)
_VALUE_UNITS = _by_name(_POSITIONS | _OTHERS) | {
    f"{position}/{time}": length / seconds
    for position, length in _by_name(_POSITIONS).items()
    for time, seconds in _TIME_UNITS.items()
}
_DEVICE_UNITS = re.compile(r"(counts?|cnts?|ticks?|steps|pulses|lsb|%|percent)(/.*)?")
_ALSO_WORDS = {"cm", "rev", "ma", "mv", "mn"}  # may also mean centre of mass, reversed, moving average and so on
_BRACKETED = re.compile(r"(.+?)\s*[(\[{]([^\d()\[\]][^()\[\]]*)[)\]}]")
_WORD_START = re.compile(r"(?<=[_ ./-])|(?<=[a-z\d])(?=[A-Z])|(?=°)")


class NamedUnit(NamedTuple):
    """A unit that a log file gives for one of its columns."""

    text: str
    """The unit as the file spells it."""
    factor: float | None
    """The factor to seconds, radians or SI units, or None if only the user can know it, as for encoder ticks."""


def _plain(text: str) -> str:
    """Normalise full-width characters and superscripts, and the ordinal sign that some keyboards type for degrees."""
    return unicodedata.normalize("NFKC", text.replace("\N{MASCULINE ORDINAL INDICATOR}", "°"))


def _spelling(unit: str) -> str:
    """Return the spelling of `unit` that the tables use: `deg_per_s` and `Deg / s` both become `deg/s`."""
    text = re.sub(r"[_ ]per[_ ]|_(?=s(ec)?$)", "/", _plain(unit).casefold().strip())
    return re.sub(r"[\s_.*^·⋅-]", "", re.sub(r"s\^?[-\N{MINUS SIGN}]1$", "/s", text))


def factor_of(unit: str, is_time: bool) -> float | None:
    """Return the factor from `unit` to seconds (if `is_time`) or to radians and SI units, or None if it is unknown."""
    return (_TIME_UNITS if is_time else _VALUE_UNITS).get(_spelling(unit))


def converted_unit(unit: str) -> str | None:
    """Return the unit that `factor_of` converts a state's `unit` to, such as `rad/s` for `rpm`, or None if unknown."""
    position, per, time = (spelling := _spelling(unit)).partition("/")
    if position in _by_name(_POSITIONS) and (not per or time in _TIME_UNITS):
        is_angle = re.search("rad|deg|°|turn|rev|rotation", position)
        return ("rad" if is_angle else "m") + "/s" * bool(per)
    return next((name for name, spellings in _CONVERTED.items() if spelling in spellings.split()), None)


def without_unit(title: str) -> str:
    """Return a column title without its trailing brackets, so that `angle (deg)` becomes `angle`."""
    return found[1] if (found := _BRACKETED.fullmatch(title)) else title


def unit_in_title(title: str, name: str, is_time: bool) -> NamedUnit | None:
    """Return the unit named in a column title such as `angle (deg)`, `time_ms` or `speedRpm`, or None if it has none.

    `name` is what the config calls the column, and `is_time` says whether it is the time column.
    """
    title, name = _plain(title), _plain(name)
    if bracketed := _BRACKETED.fullmatch(title):
        unit = NamedUnit(bracketed[2], factor_of(bracketed[2], is_time))
        # Brackets that the config spells out may be a part of the name, as in `angle (left)`.
        if unit.factor or len(name) < len(title) or _DEVICE_UNITS.fullmatch(_spelling(unit.text)):
            return unit
        title = bracketed[1]
    for ending in (title[start.end() :] for start in _WORD_START.finditer(title) if start.end()):
        spelling = _spelling(ending)
        if not is_time and ("_" in re.sub(r"_per_|_(?=s(ec)?$)", "", ending.lower()) or _is_no_unit(spelling)):
            continue
        if not is_time and (ending in _ALSO_WORDS or _DEVICE_UNITS.fullmatch(spelling)):
            return NamedUnit(ending, None)
        if factor := factor_of(ending, is_time):
            return NamedUnit(ending, factor)
    return None


def _is_no_unit(ending: str) -> bool:
    """Return whether a title's last word is a label and not a unit, as in `torque_in`, `wrist_ft` and `joint_a`."""
    return ending in ("in", "ft", "rotation", "rotations", "turn") or (len(ending) == 1 and ending.isalnum())
