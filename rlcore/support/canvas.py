"""The style and helpers that all of rlcore's plots share.

Figures are made without pyplot, so that they do not disturb the user's own figures or backend.
"""

import io
import math
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

BLUE, ORANGE, GREEN, RED, GREY = "#1f6fb2", "#e07b00", "#2a8a57", "#c0392b", "#666666"
_STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
}
_WIDER_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Hiragino Sans", "Arial Unicode MS")

Arguments = ParamSpec("Arguments")


@cache
def _families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(family for family in _WIDER_FONTS if family in installed)]


def drawable(name: str) -> str:
    """Return `name` with an escape sequence in place of each character that no installed plot font can draw."""
    fonts = [font_manager.get_font(font_manager.findfont(FontProperties(family=[family]))) for family in _families()]
    return "".join(x if any(font.get_char_index(ord(x)) for font in fonts) else ascii(x)[1:-1] for x in name)


def wrapped_label(name: str, width: int) -> str:
    """Return a `drawable` name on lines of at most `width` characters, broken after spaces, dots and underscores."""
    lines = [""]
    for word in re.findall(rf"\([^()]{{1,{width - 2}}}\) ?|[^ ._/]{{1,{width}}}[ ._/]?|.", drawable(name)):
        if lines[-1] and len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.strip() for line in lines)


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Make a function that returns a Matplotlib figure draw in rlcore's style and return PNG bytes."""

    @wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE | {"font.family": _families()}):
            draw(*args, **kwargs).savefig(image, format="png", dpi=120, metadata={"Software": "rlcore"})
        return image.getvalue()

    return render


def panels(count: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` axes, with up to three side by side. `height` is that of each row, in inches."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((9, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend_above(figure: Figure, columns: int = 5) -> None:
    """Put one legend above the figure, with each label from any of its axes once."""
    pairs = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes]
    entries = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
