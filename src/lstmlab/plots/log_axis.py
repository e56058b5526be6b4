"""A logarithmic axis in the house style."""

from matplotlib.axis import Axis


def make_logarithmic(axis: Axis) -> None:
    """Its ticks are written as maths, which the house style would leave as source code in those that exist already."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    for tick in (*axis.majorTicks, *axis.minorTicks):
        tick.label1.set_parse_math(True)
