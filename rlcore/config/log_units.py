"""The units that a header or `logs.units` may name, and their factors to seconds, radians and SI units.

The list is closed on purpose. A general parser of units reads `Nm` as a count of yarn and `(cal)` as calories.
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


def _by_name(factors: dict[str, float]) -> dict[str, float]:
    return {name: factor for names, factor in factors.items() for name in names.split()}


_TIME_UNITS = _by_name(_TIMES)
_VALUE_UNITS = _by_name(_POSITIONS | _OTHERS) | {
    f"{position}/{time}": length / seconds
    for position, length in _by_name(_POSITIONS).items()
    for time, seconds in _TIME_UNITS.items()
}
_DEVICE_UNITS = re.compile(r"(counts?|cnts?|ticks?|steps|pulses|lsb|%|percent)(/.*)?")
_ALSO_WORDS = {"cm", "rev", "ma", "mv", "mn"}  # as in a centre of mass, a reversed or an averaged signal
_BRACKETED = re.compile(r"(.+?)\s*[(\[{]([^\d()\[\]][^()\[\]]*)[)\]}]")
_WORD_START = re.compile(r"(?<=[_ ./-])|(?<=[a-z\d])(?=[A-Z])|(?=°)")


class NamedUnit(NamedTuple):
    text: str
    factor: float | None
    """None if only the user can tell."""


def _plain(text: str) -> str:
    """Return the text without full-width forms and superscripts. Some keyboards have an ordinal for the degree sign."""
    return unicodedata.normalize("NFKC", text.replace("\N{MASCULINE ORDINAL INDICATOR}", "°"))


def _spelling(unit: str) -> str:
    text = re.sub(r"[_ ]per[_ ]|_(?=s(ec)?$)", "/", _plain(unit).casefold().strip())
    return re.sub(r"[\s_.*^·⋅-]", "", re.sub(r"s\^?[-\N{MINUS SIGN}]1$", "/s", text))


def factor_of(unit: str, is_time: bool) -> float | None:
    return (_TIME_UNITS if is_time else _VALUE_UNITS).get(_spelling(unit))


def without_unit(title: str) -> str:
    return found[1] if (found := _BRACKETED.fullmatch(title)) else title


def unit_in_title(title: str, name: str, is_time: bool) -> NamedUnit | None:
    """Return the unit of a title such as `angle (deg)`, `time_ms` or `speedRpm`, which the config calls `name`."""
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
    """Titles such as `torque_in`, `wrist_ft`, `joint_a` and `pos_1` end in a label."""
    return ending in ("in", "ft", "rotation", "rotations", "turn") or (len(ending) == 1 and ending.isalnum())
