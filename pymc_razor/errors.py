"""The exceptions and warnings of the package."""

import inspect
import warnings
from collections.abc import Iterable


class RazorError(ValueError):
    """A model or an option cannot be used. The message names the cause and the way out."""


class ImproperPriorError(RazorError):
    """A prior has infinite mass, so the model has no marginal likelihood."""


class SingularFisherError(RazorError):
    """The data cannot tell some parameters apart, so Jeffreys' prior is zero everywhere."""


class UnsupportedModelError(RazorError):
    """The model has a part for which no right answer can be computed."""


class DataMismatchError(RazorError):
    """Models, draws or priors that must refer to the same data do not."""


class ReliabilityWarning(UserWarning):
    """A check failed, so a result may lie outside its error bar."""


class BoundsWarning(UserWarning):
    """A result is right for the bounds that were given, but would change with them."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep in the package it arises."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("pymc_razor", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def first_line(error: Exception) -> str:
    """What another library's exception says, without the pages of graph that PyTensor adds."""
    return str(error).partition("\n")[0] or type(error).__name__


def quoted(names: Iterable[object]) -> str:
    """Names as a message lists them."""
    return ", ".join(repr(name) for name in names)
