"""Writes a report as one self-contained HTML page, with a verdict followed by sections. All text is escaped."""

import base64
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import jinja2

from rlcore.redaction import redact
from rlcore.support.files import picture_name, write_atomically
from rlcore.support.written import is_replaceable, remove_written


@dataclass(frozen=True)
class Section:
    """One section of a report: a heading, and any of an explanatory note, a table, a picture and preformatted text."""

    heading: str
    note: str = ""
    table: Sequence[Mapping[str, Any]] = ()
    """The table's rows, each a mapping from column title to value."""
    image: bytes = b""
    """The bytes of a PNG, which is embedded in the page and also saved under plots/."""
    text: str = ""
    folded: bool = False
    """Whether the section is collapsed until the reader opens it."""

    def data(self) -> dict[str, Any]:
        """Return the section as JSON data, which `of` reads."""
        return asdict(self) | {"image": base64.b64encode(self.image).decode()}

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """Return the section whose `data` this is."""
        return cls(**{**data, "image": base64.b64decode(data["image"])})


def cell_text(value: Any) -> str:
    """Format a value for a table: numbers below 1,000 to four significant digits, and None or NaN as a dash."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def _around_backticks(text: str) -> list[str]:
    """Split a text into parts, of which every second one stood between backticks and is code."""
    return re.split(r"`([^`]+)`", redact(text))


def write_page(
    folder: Path, title: str, verdict: Sequence[str | tuple[str, str]], good: bool | None, sections: Sequence[Section]
) -> Path:
    """Write report.html and its pictures into `folder`, and return the page's path.

    `verdict` holds the sentences shown at the top, each of which may be a pair of a label and its text. `good` colours
    them as a success or a failure, or as neither if it is None.
    """
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rlcore.support"), autoescape=True)
    templates.filters |= {
        "cell": cell_text,
        "around_backticks": _around_backticks,
        "base64": lambda image: base64.b64encode(image).decode(),
    }
    tone = {True: "good", False: "bad", None: ""}[good]
    page = templates.get_template("page.html").render(title=title, verdict=verdict, tone=tone, sections=sections)
    pictures = {folder / picture_name(section.heading): section.image for section in sections if section.image}
    write_atomically(folder / "report.html", redact(page), durable=False)
    for stale in set(folder.glob("plots/*.png")) - pictures.keys():
        remove_written(stale)
    for path, image in pictures.items():
        if is_replaceable(path):
            write_atomically(path, image, durable=False)
        else:
            logging.getLogger("rlcore").warning("%s is yours, so the new picture is only in report.html.", path)
    return folder / "report.html"
