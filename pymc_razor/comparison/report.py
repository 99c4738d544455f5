"""`report`: a comparison as a table for a paper, and a paragraph for its methods section."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from pymc_razor.comparison.markup import MARKUPS, Markup
from pymc_razor.comparison.ranking import as_table
from pymc_razor.errors import RazorError, quoted
from pymc_razor.results import BayesFactor, Effects

MOST_DIGITS = 4
# A sentence names up to this many models, and counts them beyond.
MOST_LISTED = 4
_METHODS = {
    "smc": "tempered sequential Monte Carlo or importance sampling",
    "bridge": "bridge sampling (Meng and Wong 1996)",
    "series": "an asymptotic series (Balasubramanian 1997), whose error was measured by sampling",
    "quadrature": "numerical quadrature",
}
_Facts = Mapping[str, Mapping[str, str]]


def _decimals(error: float, most: int) -> int:
    """The place of an error's first digit, or of its second if the first is 1."""
    return min(max(-math.floor(math.log10(error / 1.95)), 0), most) if 0 < error < math.inf else most * (error == 0)


def _factor(log_bf: float, error: float) -> str:
    """A Bayes factor of any size, down to the first digit that its error makes uncertain."""
    if not log_bf or math.isinf(log_bf):
        return f"{math.exp(log_bf):g}"
    power, rest = divmod(log_bf / math.log(10), 1)
    decimals = _decimals(10**rest * error, MOST_DIGITS - 1)
    leading, power = round(10**rest, decimals), int(power)
    if leading >= 10:
        leading, power, decimals = 1.0, power + 1, min(decimals + 1, MOST_DIGITS - 1)
    if -3 <= power <= max(decimals, 1):
        return f"{leading * 10.0**power:.{max(decimals - power, 0)}f}"
    return f"{leading:.{decimals}f}e{power}"


def _cells(markup: Markup, log_bf: float, error: float) -> list[str]:
    """The Bayes factor, its relative error, and its logarithm to base 10."""
    if math.isnan(log_bf):
        return ["", "", ""]
    value, spread = log_bf / math.log(10), error / math.log(10)
    decimals = _decimals(spread, MOST_DIGITS - 1) if error < math.inf else 1
    is_shown = 0.5 * 10.0**-decimals <= spread < math.inf
    logarithm = f"{value:z.{decimals if log_bf else 0}f}" + f" +/- {spread:.{decimals}f}" * is_shown
    percent = "<0.01%" if error < 1e-4 else f"{100 * error:.{_decimals(100 * error, 2)}f}%"
    relative = "" if not error else markup.math(percent) if error < math.inf else "unknown"
    return [markup.math(_factor(log_bf, error)), relative, markup.math(logarithm)]


def _probability(markup: Markup, value: float, error: float) -> str:
    decimals = max(_decimals(error, 3), 2)
    least = 10.0**-decimals
    bounded = f"<{least:g}" if 0 < value < least / 2 else f">{1 - least:g}" if value > 1 - least / 2 else ""
    return "" if math.isnan(value) else markup.math(bounded or f"{value:.{decimals}f}")


def _flags(markup: Markup, is_flagged: bool, facts: Mapping[str, str]) -> str:
    return markup.text(f"unreliable: {facts['flags']}" if facts.get("flags") else "unreliable") * bool(is_flagged)


def _table(markup: Markup, head: list[str], rows: list[list[str]]) -> str:
    """Without the last column, that of the flags, if it is empty."""
    head = [head[0], "BF", "Error", f"{markup.log10} BF", *head[1:], "Flags"]
    return markup.table([row[: None if any(row[-1] for row in rows) else -1] for row in [head, *rows]])


def _models(markup: Markup, table: pd.DataFrame, facts: _Facts) -> str:
    weights, errors = table["weight"].fillna(0).to_numpy(), np.nan_to_num(table["error"].to_numpy(), posinf=1.0)
    # The weights' errors, to first order in the evidences'.
    spreads = weights * np.sqrt(np.maximum(((weights * errors) ** 2).sum() + (1 - 2 * weights) * errors**2, 0))
    rows = [
        [
            markup.text(name),
            *_cells(markup, row["log_bf"], row["log_bf_error"]),
            _probability(markup, row["weight"], spread),
            _flags(markup, row["warning"], facts.get(str(name), {})),
        ]
        for (name, row), spread in zip(table.iterrows(), spreads, strict=True)
    ]
    return _table(markup, ["Model", "Probability"], rows)


def _terms(markup: Markup, inclusion: pd.DataFrame) -> str:
    rows = [
        [markup.text(name), *_cells(markup, row["log_bf"], row["log_bf_error"]), _flags(markup, row["warning"], {})]
        for name, row in inclusion.iterrows()
    ]
    return _table(markup, ["Term"], rows)


def _listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last


def _some(names: Sequence[str]) -> str:
    return _listed(names) if len(names) <= MOST_LISTED else f"{len(names)} of the models"


def _by_value(facts: _Facts, key: str) -> dict[str, str]:
    """Each value of one fact, with the models that have it in words, which are none if all do."""
    groups: dict[str, list[str]] = {}
    for name, own in facts.items():
        groups.setdefault(own.get(key, ""), []).append(name)
    return {value: f" for {_some(names)}" * (len(names) < len(facts)) for value, names in groups.items() if value}


def _methods(facts: _Facts) -> list[str]:
    """The sentences on how the numbers were made."""

    def each(key: str) -> list[str]:
        return [value + whose for value, whose in _by_value(facts, key).items()]

    methods = [_METHODS[value] + whose for value, whose in _by_value(facts, "method").items() if value in _METHODS]
    sentences = [f"Marginal likelihoods were estimated by {_listed(methods)}."] if methods else []
    if each("pymc_razor"):
        seeds = [seed.replace("None", "not fixed") for seed in each("random_seed")]
        sentences.append(
            f"The software was pymc_razor {_listed(each('pymc_razor'))} with PyMC {_listed(each('pymc'))}, and the "
            f"random seed was {_listed(seeds)}."
        )
    for lines, whose in _by_value(facts, "priors").items():
        sentences.append(f"The priors{whose} were {'; '.join(lines.splitlines())}.")
    if plain := [name for name, own in facts.items() if own.get("priors") == ""]:
        sentences.append(f"There were no free parameters in {_some(plain)}.")
    templates = {
        "prior_potentials": "The prior was cut or tilted by {}, and normalised again.",
        "shared": "The prior on {} was the same in every model, so that its constant cancels.",
        "fraction": "These are fractional Bayes factors (O'Hagan 1995), with a fraction of {}.",
        "log_jacobian": "To allow for a transformation of the data, a log Jacobian was added: {}.",
        "prior_probability": "The prior probability of a model was {}.",
    }
    sentences += [template.format(_listed(each(key))) for key, template in templates.items() if each(key)]
    if unknown := [name for name, own in facts.items() if "pymc_razor" not in own]:
        sentences.append(f"The versions, the seed and the priors were not recorded for {_some(unknown)}.")
    return sentences


def report(result: pd.DataFrame | BayesFactor | Effects, *, format: Literal["markdown", "latex"] = "markdown") -> str:
    """Write a comparison as a table for a paper, with a paragraph for its methods section.

    Each number is given down to the first digit that its error makes uncertain. The paragraph names the methods,
    the priors with their bounds, the seed and the versions. Stored results carry all of these.

    Parameters
    ----------
    result : pandas.DataFrame, BayesFactor or Effects
        A table from `compare` or some of its rows, a Bayes factor, or the result of `effects`.
    format : {"markdown", "latex"}, default "markdown"
        The LaTeX needs no packages.

    Returns
    -------
    str
        The table, with each Bayes factor (BF), its relative error, its logarithm and any flags, and then the paragraph.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> print(report(compare({"fair": fair, "biased": biased}, reference="fair", random_seed=1)))
    | Model | BF | Error | log10 BF | Probability |
    | --- | ---: | ---: | ---: | ---: |
    | biased | 26... | 0.996 |
    | fair | 1 |  | 0 | 0.004 |
    ...
    """
    if format not in MARKUPS:
        raise RazorError(f"`format` must be one of {quoted(MARKUPS)}, not {format!r}.")
    markup, errors = MARKUPS[format], "Errors are one standard error of the computation."
    if isinstance(result, BayesFactor):
        facts: _Facts = result.provenance
        flags = _flags(markup, not result.reliable, {"flags": ", ".join(flag.name for flag in result.diagnostics)})
        name = " over ".join(result.sides)
        tables = [
            _table(markup, ["Comparison"], [[markup.text(name), *_cells(markup, result.log_bf, result.error), flags]])
        ]
        first = [
            f"The Bayes factor (BF) is that of {name}. On the scale of Kass and Raftery (1995) it reads: "
            f"{result.reading}."
        ]
        is_flagged = not result.reliable
    else:
        table = result.table if isinstance(result, Effects) else result
        table = as_table(table, "compare", ["error", "log_bf", "log_bf_error", "weight", "method", "warning"])
        known = table.attrs.get("provenance", {})
        facts = {str(name): {**known.get(str(name), {}), "method": method} for name, method in table["method"].items()}
        tables, is_flagged = [_models(markup, table, facts)], table["warning"].any()
        against = table.attrs.get("reference", "the model with the highest evidence")
        first = [
            f"Each Bayes factor (BF) is against {against}, and each probability is that of the model given the data."
        ]
        if known and not any("prior_probability" in own for own in facts.values()):
            first.append(f"All {len(known)} models were equally probable beforehand.")
        if isinstance(result, Effects):
            tables.append(_terms(markup, result.inclusion))
            first.append("The Bayes factor of a term is over the pairs of models that differ by that term alone.")
    last = ["A result that is marked unreliable failed a check, and may lie outside its error."] * bool(is_flagged)
    return "\n\n".join([*tables, markup.text(" ".join([*first, errors, *_methods(facts), *last]))]) + "\n"
