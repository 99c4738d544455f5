"""Carrying out a request for an evidence."""

from dataclasses import replace

import numpy as np

from pymc_razor.estimators.integrate import integrate
from pymc_razor.estimators.request import EvidenceRequest, refuse_undefined
from pymc_razor.estimators.run import EvidenceRun, run_of
from pymc_razor.numerics.core.quiet import quietly


@quietly()
def run(request: EvidenceRequest, label: str = "evidence") -> EvidenceRun:
    """Integrate a request's posterior. The caller warns if the result is unreliable."""
    found = integrate(request.posterior, replace(request.options, label=label))
    if found.log_value == -np.inf:
        refuse_undefined(request.posterior)
    return run_of(request, found)
