"""Whether two evidences are of the same thing: the same data, each value with a probability or a density in both."""

import itertools
from collections.abc import Mapping, Sequence

from pymc_razor.comparability import Observations
from pymc_razor.errors import DataMismatchError, quoted


def _contradict(a: Sequence[str], b: Sequence[str]) -> bool:
    """Whether two lists of ``key=value`` have a key in common, but no such pair."""
    keys = [{pair.partition("=")[0] for pair in pairs} for pairs in (a, b)]
    return bool(keys[0] & keys[1]) and set(a).isdisjoint(b)


def _difference(a: Observations, b: Observations) -> str:
    """Say how two sets of observations differ, or return an empty string. An empty field agrees with anything."""
    if not a.checksum.agrees(b.checksum):
        return (
            "observe different data: the values differ beyond their seventh digit, or single precision has blurred "
            "them. Give both the same values"
        )
    if a.potentials and b.potentials and a.potentials != b.potentials:
        return (
            "may observe different data: their Potentials count as likelihood, and cannot be seen to describe the same "
            "values in the same way. Write a likelihood as a CustomDist with `observed`, and name a part of the prior "
            "in `prior_potentials`"
        )
    if any(_contradict([x], [y]) for x in a.rows for y in b.rows):
        return "observe different data: they keep different rows of the table. Drop the same rows for both"
    if a.order != b.order and _contradict(a.pairings, b.pairings):
        return (
            "observe different data: the same values go with other times or other values of a predictor. Sort the "
            "observations and the predictors together"
        )
    if a.counted and b.counted and a.counted != b.counted:
        first, second = (seen.counted.partition(":")[0] for seen in (a, b))
        return (
            f"give a probability to different observations ({first} and {second} of them) and a density to the rest. "
            "A density depends on the unit, so the ratio means nothing. Model counts as counts in both, and censor "
            "the same values or give them a hurdle in both"
        )
    return ""


def refuse_different_data(data: Mapping[str, tuple[str, Observations]]) -> None:
    """Raise unless all the models describe the same data. `data` holds each one's fingerprint and observations."""
    groups: dict[str, list[str]] = {}
    for name, (fingerprint, _) in data.items():
        groups.setdefault(fingerprint, []).append(name)
    if len(groups) > 1:
        sides = " against ".join(f"{quoted(names)} ({key.partition(':')[0]} values)" for key, names in groups.items())
        raise DataMismatchError(
            f"The models observe different data: {sides}. Evidences are comparable only for the same values on "
            "the same scale. For a model of transformed data, such as ln y, pass its `log_jacobians` to compare. If "
            "they are the same, as when one likelihood is a Potential, pass check_data=False."
        )
    distinct = {seen: name for name, (_, seen) in data.items()}
    for a, b in itertools.combinations(distinct, 2):
        if difference := _difference(a, b):
            raise DataMismatchError(
                f"The models {distinct[a]!r} and {distinct[b]!r} {difference}. If you know that they are comparable, "
                "pass check_data=False."
            )
