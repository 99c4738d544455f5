"""The axes that a plot draws on. Matplotlib is imported here, when it is first used."""

from typing import Any, TypeAlias

Axes: TypeAlias = Any
"""A `matplotlib.axes.Axes`."""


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
