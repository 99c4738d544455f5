"""What a result says of how it came about: the peaks that were found, and the versions and priors behind it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor

from pymc_razor import __version__
from pymc_razor.estimators.integrate import PosteriorIntegral
from pymc_razor.estimators.request import EvidenceRequest


def modes_table(estimate: PosteriorIntegral) -> pd.DataFrame:
    """A row for each peak, with a column for each entry of each variable, and a last one for the peak's share."""
    columns = {}
    for name, values in estimate.peaks.items():
        for index in np.ndindex(values.shape[1:]):
            label = f"{name}[{', '.join(map(str, index))}]" if index else name
            columns["share (variable)" if label == "share" else label] = values[:, *index].astype(float)
    return pd.DataFrame({**columns, "share": estimate.shares})


def _priors(request: EvidenceRequest) -> str:
    """PyMC's own line for each prior, and for each of Jeffreys' one that gives its bounds."""
    written = {line.partition(" ~ ")[0].strip(): line.strip() for line in request.model.str_repr().splitlines()}
    record = request.posterior.record
    for name, support in record.supports.items() if record else ():
        ends = (
            np.array2string(end if len(np.unique(end)) > 1 else end.flat[0]) for end in (support.lower, support.upper)
        )
        written[name] = (
            f"{name} ~ {'Jeffreys' if record and record.is_joint else 'Jeffreys, by blocks,'} on ({', '.join(ends)})"
        )
    for name in (name for name, means in request.convention.means.items() if means and name in written):
        written[name] += ", with the predictors centred"
    return "\n".join(written.get(name, name) for name in request.posterior.names)


def versions() -> dict[str, str]:
    return {"pymc_razor": __version__, "pymc": pm.__version__, "pytensor": pytensor.__version__}


def provenance(request: EvidenceRequest) -> dict[str, str]:
    """The versions, the seed and the priors, with a line for each variable."""
    found = versions() | {"random_seed": request.options.seed, "priors": _priors(request)}
    return found | ({"prior_potentials": ", ".join(request.prior_potentials)} if request.prior_potentials else {})
