"""The warning that a bound decides a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_razor.comparability import Bound
from pymc_razor.errors import BoundsWarning, warn
from pymc_razor.estimators.run import EvidenceRun

SHIFT_IN_COMMON = 1.0
# A flat range that is widened tenfold costs 2.3.
SHIFT_ALONE = 3.0


def _pair_bounds(ours: Sequence[Bound], theirs: Sequence[Bound]) -> dict[Bound, Bound]:
    """Pair the bounds that two models share: by name, and the rest by value, the most alike first."""
    named = {(bound.variable, bound.side): bound for bound in theirs}
    pairs = {a: named.pop((a.variable, a.side)) for a in ours if (a.variable, a.side) in named}
    alike = [(a, b) for a in ours if a not in pairs for b in named.values() if (a.side, a.value) == (b.side, b.value)]
    for a, b in sorted(alike, key=lambda pair: abs(pair[0].growth - pair[1].growth)):
        if a not in pairs and b not in pairs.values():
            pairs[a] = b
    return pairs


def warn_of_decisive_bounds(runs: Mapping[str, EvidenceRun], priors: Mapping[str, float]) -> None:
    """Warn of each bound that would change the comparison if it were widened tenfold.

    A wider bound dilutes each prior by the growth of its volume, which differs between models.
    """
    results = {name: run.evidence for name, run in runs.items() if np.isfinite(run.evidence.log_evidence)}
    scores = np.array([result.log_evidence + priors[name] for name, result in results.items()])
    told: set[tuple[str, str]] = set()
    for name, result in results.items():
        matches = {other: _pair_bounds(result.bounds, results[other].bounds) for other in results if result.bounds}
        for bound in (bound for bound in result.bounds if (bound.variable, bound.side) not in told):
            same = {other: pairs[bound] for other, pairs in matches.items() if bound in pairs}
            gaps = {other: abs(b.growth - bound.growth) for other, b in same.items() if b.growth != bound.growth}
            rival = max(gaps, key=gaps.__getitem__, default=name)
            growths = np.array([same[other].growth if other in same else 0.0 for other in results])
            if (shift := gaps.get(rival, 0.0)) > SHIFT_IN_COMMON:
                effect = f"the log Bayes factor of {name!r} and {rival!r} by {shift:.2g}"
            elif (
                len(same) < len(results)
                and bound.growth > SHIFT_ALONE
                and np.argmax(scores - growths) != np.argmax(scores)
            ):
                effect = f"the log evidence of {name!r} by {bound.growth:.2g}, and change the winner"
            else:
                continue
            told |= {(b.variable, b.side) for b in same.values()}
            warn(
                f"The {bound.side} bound of {bound.variable!r} decides this comparison: widening it tenfold would move "
                f"{effect}. Choose it with care, or give {bound.variable!r} its own prior with jeffreys(model, "
                f"blocks=...) and, if every model has it, pass shared=[{bound.variable!r}]. With `fraction` no bounds "
                "are needed. See bounds_sensitivity.",
                BoundsWarning,
            )
