"""The exceptions and warnings of the package."""

import inspect
import warnings
from collections.abc import Iterable


class RazorError(ValueError):
    """A model or an option cannot be used. The message names the cause and the way out.

    It is a `ValueError`, and the base of the package's other errors.

    Examples
    --------
    >>> compare({})
    Traceback (most recent call last):
    pymc_razor.errors.RazorError: `models` is empty. ...
    """


class ImproperPriorError(RazorError):
    """A prior has infinite mass, so the model has no marginal likelihood.

    Examples
    --------
    >>> with pm.Model() as flat:
    ...     _ = pm.Normal("y", pm.Flat("mu"), observed=[0.4, 1.3])
    >>> evidence(flat)
    Traceback (most recent call last):
    pymc_razor.errors.ImproperPriorError: ...'mu'...
    """


class SingularFisherError(RazorError):
    """The data cannot tell some parameters apart, so Jeffreys' prior is zero everywhere.

    Examples
    --------
    >>> with pm.Model() as redundant:
    ...     _ = pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=[0.4, 1.3])
    >>> jeffreys(redundant)
    Traceback (most recent call last):
    pymc_razor.errors.SingularFisherError: The data cannot tell 'a', 'b' apart: ...
    """


class UnsupportedModelError(RazorError):
    """The model has a part for which no right answer can be computed.

    Examples
    --------
    >>> with pm.Model() as counted:
    ...     _ = pm.Normal("y", pm.Poisson("k", 3), observed=[2.4, 3.3])
    >>> jeffreys(counted, var_names=["k"])
    Traceback (most recent call last):
    pymc_razor.errors.UnsupportedModelError: 'k' is discrete, ...
    """


class DataMismatchError(RazorError):
    """Models, draws or priors that must refer to the same data do not.

    Examples
    --------
    >>> with pm.Model() as first:
    ...     _ = pm.Normal("y", observed=[0.4, 1.3])
    >>> with pm.Model() as second:
    ...     _ = pm.Normal("y", observed=[0.4, 1.3, 0.7])
    >>> bayes_factor(first, second)
    Traceback (most recent call last):
    pymc_razor.errors.DataMismatchError: The models observe different data: ...
    """


class ReliabilityWarning(UserWarning):
    """A check failed, so a result may lie outside its error bar.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ReliabilityWarning):
    ...     evidence(coin, budget=500, random_seed=1)
    Traceback (most recent call last):
    pymc_razor.errors.ReliabilityWarning: ...budget...
    """


class BoundsWarning(UserWarning):
    """A result is right for the bounds that were given, but would change with them.

    Examples
    --------
    >>> with pm.Model() as counts:
    ...     _ = pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=BoundsWarning):
    ...     evidence(jeffreys(counts, bounds={"rate": (0, 1)}), random_seed=1)
    Traceback (most recent call last):
    pymc_razor.errors.BoundsWarning: ...the upper bound of 'rate'...
    """


class PriorWarning(UserWarning):
    """A prior was not chosen for a Bayes factor, as Bambi's defaults are not.

    Examples
    --------
    >>> import warnings, bambi, pandas
    >>> with warnings.catch_warnings(action="error", category=PriorWarning):
    ...     evidence(bambi.Model("y ~ 1", pandas.DataFrame({"y": [0.4, 1.3, 0.7]})))
    Traceback (most recent call last):
    pymc_razor.errors.PriorWarning: ...'Intercept'...
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep in the package it arises."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("pymc_razor", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def first_line(error: Exception) -> str:
    """Return what another library's exception says, without the pages of graph that PyTensor adds."""
    return str(error).partition("\n")[0] or type(error).__name__


def quoted(names: Iterable[object]) -> str:
    """List names in quotes, for a message."""
    return ", ".join(repr(name) for name in names)
