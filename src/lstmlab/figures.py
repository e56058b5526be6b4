"""Figures that need no screen, and whose labels are plain text in any script."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FixedLocator, FuncFormatter
from PIL import Image

from lstmlab.files import replacing

TRUTH, MODEL, BASELINE = "#30343b", "#d9531e", "#8a94a3"
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei"),
    *("Microsoft YaHei", "SimHei", "PingFang SC", "Hiragino Sans GB", "Arial Unicode MS", "Malgun Gothic"),
)
_TEXT_FORMATTERS = (FixedFormatter, FuncFormatter, StrCategoryFormatter)


def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(font for font in _CJK_FONTS if font in installed)]


@contextmanager
def house_style() -> Iterator[None]:
    """Draw within this, or decorate the drawing function with it. A `$` in a label then stays a dollar sign."""
    style: Any = {
        "font.family": _fonts(),
        "font.size": 9,
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "date.converter": "concise",
        "legend.frameon": False,
        "lines.linewidth": 1.2,
    }
    with mpl.rc_context(style):
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: Figure, path: Path) -> np.ndarray:
    """Write a PNG, and return its pixels [height, width, 3]."""
    canvas = FigureCanvasAgg(figure)
    with house_style(), mpl.rc_context({"text.parse_math": True}):  # log ticks are maths
        _romanize(figure)
        canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    with replacing(path) as scratch:
        Image.fromarray(pixels).save(scratch, format="png")
    return pixels


def _romanize(figure: Figure) -> None:
    """Spell in Latin letters whatever no installed font can draw, which would otherwise show as boxes."""
    fonts = [font_manager.get_font(font_manager.findfont(FontProperties(family=[name]))) for name in _fonts()]

    def drawable(text: str) -> str:
        return "".join(c if c.isascii() or any(f.get_char_index(ord(c)) for f in fonts) else anyascii(c) for c in text)

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), _TEXT_FORMATTERS):  # which write their labels anew at each draw
            places = list(axis.get_majorticklocs())
            labels = [drawable(label) for label in axis.get_major_formatter().format_ticks(places)]
            axis.set_major_locator(FixedLocator(places))
            axis.set_major_formatter(FixedFormatter(labels))
    for text in figure.findobj(Text):
        text.set_text(drawable(text.get_text()))


def make_logarithmic(axis: Axis) -> None:
    """Give an axis a log scale. Its ticks are maths, which the house style would show as source code."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    for tick in (*axis.majorTicks, *axis.minorTicks):
        tick.label1.set_parse_math(True)
