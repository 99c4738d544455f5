"""The axes that a plot draws on. Matplotlib is imported here, when it is first used."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.errors import RazorError

Axes: TypeAlias = Any
"""A `matplotlib.axes.Axes`."""
FLAGGED = {"marker": "X", "markersize": 9, "markerfacecolor": "none", "linestyle": "none"}
ERRORS_SHOWN = 2
# Values beyond the first of these, in nats, would flatten the rest, so the axis turns logarithmic beyond the second.
WIDEST_LINEAR, LINEAR_RANGE = 30.0, 2.0
# A positive quantity that spans this ratio gets a log axis.
LOG_RATIO = 50.0


def canvas(ax: Axes | None, **layout: Any) -> Axes:
    """Return `ax`, or else new axes from `matplotlib.pyplot.subplots(**layout)`."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Run `pip install matplotlib`, or `pip install ".[plot]"` in a clone.'
        ) from error
    return pyplot.subplots(layout="constrained", **layout)[1] if ax is None else ax


def escape(text: object) -> str:
    """Keep a user's text from being read as mathematics, or hidden from a legend."""
    return str(text).replace("$", r"\$").replace("_", "\u200b_", str(text).startswith("_"))


def wrapped(text: object, width: int = 32, lines: int = 3) -> str:
    """A user's text on a few short lines. What does not fit is cut from the middle, as names differ at their ends."""
    rows = textwrap.wrap(str(text), width) or [""]
    return escape("\n".join(rows if len(rows) <= lines else [*rows[: lines - 1], f"… {rows[-1]}"]))


def panels(ax: Axes | None, count: int, size: tuple[float, float] = (4.2, 3.2)) -> list[Axes]:
    """Axes in a grid of up to three columns, which takes the place of `ax` if that is given."""
    rows, columns = -(-count // 3), min(count, 3) if count != 4 else 2
    ax = canvas(ax, figsize=(2.6 + size[0] * columns, 0.6 + size[1] * rows))
    if count == 1:
        return [ax]
    if ax.get_subplotspec() is None:
        raise TypeError("This plot has several panels, so `ax` must be one from `subplots`.")
    grid = ax.get_subplotspec().subgridspec(rows, columns)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[i]) for i in range(1, count))]


def nats_scale(ax: Axes, values: Any, which: str = "y") -> None:
    """Give an axis of log Bayes factors a scale that shows both small and large ones, with round ticks all along it."""
    values = np.asarray(values, float)
    low, high = values.min(initial=0, where=np.isfinite(values)), values.max(initial=0, where=np.isfinite(values))
    if max(-low, high) <= WIDEST_LINEAR:
        return
    getattr(ax, f"set_{which}scale")("asinh", linear_width=LINEAR_RANGE)
    ends = np.arcsinh(np.array([low, high]) / LINEAR_RANGE)
    ends += 0.05 * np.ptp(ends) * np.array([-1, 1])
    powers, limits = 10.0 ** np.arange(np.log10(max(-low, high)) + 1), LINEAR_RANGE * np.sinh(ends)
    for sizes in (np.outer(powers, [1, 3]).ravel(), *(powers[step > 1 :: step] for step in (1, 2, 4, 32))):
        ticks = [tick for tick in (*-sizes[::-1], 0, *sizes) if limits[0] <= tick <= limits[1]]
        if len(ticks) <= (10 if which == "y" else 7):
            break
    axis = getattr(ax, f"{which}axis")
    axis.set_ticks(ticks, [f"{tick:,.6g}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
    axis.set_ticks([], minor=True)
    getattr(ax, f"set_{which}lim")(*limits)


def plain_log_scale(ax: Axes, which: str = "x") -> None:
    """A logarithmic axis, once it has its data, whose labels are plain numbers and far enough apart."""
    from matplotlib import ticker

    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    locator = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.2 else (1,), numticks=7)
    axis.set_major_locator(locator if decades > 0.7 else ticker.MaxNLocator(5))
    axis.set_major_formatter("{x:,.6g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def log_axes(log: Any, lowest: Array, suits: Array) -> list[bool]:
    """For each axis, whether it is logarithmic: as the option `log` says, or else if it `suits` and is positive."""
    flags = list(log) if isinstance(log, list | tuple) else [log] * len(lowest)
    if len(flags) != len(lowest) or not all(flag is None or isinstance(flag, bool | np.bool_) for flag in flags):
        raise RazorError(
            f"`log` must be True, False or None, or one of those for each of {len(lowest)} axes, not {log!r}."
        )
    for flag, least in zip(flags, lowest, strict=True):
        if flag and least <= 0:
            raise RazorError(f"A quantity goes down to {least:.3g}, so it has no log axis. Pass log=False.")
    return [bool(suited if flag is None else flag) for flag, suited in zip(flags, suits & (lowest > 0), strict=True)]


def label_axes(ax: Axes, labels: Sequence[str], lower: Array, upper: Array, logs: Sequence[bool]) -> None:
    """Give the x axis, and the y axis if there are two labels, its name, its range and its scale."""
    for which, label, low, high, is_log in zip("xy", labels, lower, upper, logs, strict=False):
        ax.set(**{f"{which}label": wrapped(label, 50, 2), f"{which}lim": (low, high)})
        if is_log:
            plain_log_scale(ax, which)
