"""Figures that need no screen, and whose labels are plain text in any script."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from lstmlab.files import replacing

TRUTH, MODEL, BASELINE = "#30343b", "#d9531e", "#8a94a3"
_CHINESE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei"),
    *("Microsoft YaHei", "SimHei", "PingFang SC", "Hiragino Sans GB", "Arial Unicode MS"),
)


@contextmanager
def house_style() -> Iterator[None]:
    """Draw within this, or decorate the drawing function with it. A `$` in a label then stays a dollar sign."""
    installed = set(font_manager.get_font_names())
    style: Any = {
        "font.family": ["DejaVu Sans", *[font for font in _CHINESE_FONTS if font in installed][:1]],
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
    with house_style(), mpl.rc_context({"text.parse_math": True}), warnings.catch_warnings():  # log ticks are maths
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # no font has it; the figure shows a box
        canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    with replacing(path) as scratch:
        Image.fromarray(pixels).save(scratch, format="png")
    return pixels


def make_logarithmic(axis: Axis) -> None:
    """Give an axis a log scale. Its ticks are maths, which the house style would show as source code."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    for tick in (*axis.majorTicks, *axis.minorTicks):
        tick.label1.set_parse_math(True)
