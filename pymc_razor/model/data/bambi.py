"""Bambi's models and draws as PyMC's.

Bambi samples an intercept for centred predictors but reports the uncentred one, and it drops the
standard normal variables behind its non-centred group effects.
"""

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_razor.arguments import as_model
from pymc_razor.array_types import Array
from pymc_razor.model.data.fingerprint import short_hash


def is_bambi(model: object) -> bool:
    """Whether this is a Bambi model. Whoever has one has imported Bambi, so it is never imported here."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


@dataclass(frozen=True)
class Convention:
    """How the draws that a user sees differ from those of the PyMC model. For a PyMC user they do not."""

    means: Mapping[str, Mapping[str, Array]]
    """For each intercept, the means of the columns of each of its common terms."""
    spreads: Mapping[str, str]
    """For each non-centred group effect, the variable that scales it."""
    rows: tuple[str, ...] = ()
    """Which rows of the user's table are modelled, as in `Observations`."""
    defaults: tuple[str, ...] = ()
    """The terms whose priors Bambi has chosen."""

    def _shift_intercepts(self, posterior: xr.Dataset, sign: int) -> xr.Dataset:
        for intercept, terms in self.means.items():
            if {intercept, *terms} <= set(posterior):
                shifted = posterior[intercept]
                for name, means in terms.items():
                    columns = [dim for dim in posterior[name].dims if dim not in shifted.dims]
                    weights = xr.DataArray(means if columns else means[0], dims=columns)
                    shifted = shifted + sign * (posterior[name] * weights).sum(columns)
                posterior = posterior.assign({intercept: shifted})
        return posterior

    def as_reported(self, posterior: xr.Dataset) -> xr.Dataset:
        return self._shift_intercepts(posterior, -1)

    def as_sampled(self, posterior: xr.Dataset) -> xr.Dataset:
        offsets = {
            f"{effect}_offset": posterior[effect] / posterior[spread]
            for effect, spread in self.spreads.items()
            if {effect, spread} <= set(posterior) and f"{effect}_offset" not in posterior
        }
        return self._shift_intercepts(posterior, 1).assign(offsets)


def _means(spec: Any) -> dict[str, dict[str, Array]]:
    means = {}
    for component in spec.backend.distributional_components.values():
        intercept, terms = component.component.intercept_term, component.component.common_terms.values()
        if intercept and terms and spec.center_predictors:
            means[intercept.alias or intercept.name] = {
                term.alias or term.name: np.atleast_1d(np.mean(term.data, axis=0)) for term in terms
            }
    return means


def _spreads(model: pm.Model) -> dict[str, str]:
    spreads, named = {}, set(model.unobserved_RVs)
    for effect in model.deterministics:
        if (offset := model.named_vars.get(f"{effect.name}_offset")) is not None:
            factors = ancestors([effect], blockers=named - {effect})
            (spreads[effect.name],) = (v.name for v in factors if v in named - {effect, offset})
    return spreads


def _rows(spec: Any) -> tuple[str, ...]:
    response = spec.backend.distributional_components[spec.family.likelihood.parent].component.design.response
    outcome = spec.data[sorted(response.term.var_names & set(spec.data))]
    is_kept = spec.data[response.data.columns].notna().all(axis=1).to_numpy()
    found = [f"{short_hash(pd.util.hash_pandas_object(outcome, index=False).to_numpy())}={short_hash(is_kept)}"]
    # Rows that the user dropped leave gaps in the numbering. Outcomes that mostly differ identify the rows better.
    numbers, is_tied = response.data.index.to_numpy(), outcome.duplicated().mean() >= 0.5
    if is_tied and numbers.dtype.kind == "i" and numbers.max(initial=0) >= len(numbers):
        found.append(f"index={short_hash(np.sort(numbers).astype('<i8'))}")
    return tuple(found)


def _defaults(spec: Any) -> tuple[str, ...]:
    """A prior that the user gave has `auto_scale` turned off."""
    parts = [part.component for part in spec.backend.distributional_components.values()]
    terms = [(name, getattr(term, "prior", None)) for part in parts for name, term in part.terms.items()]
    terms += [(name, part.component.prior) for name, part in spec.backend.constant_components.items()]
    return tuple(name for name, prior in terms if spec.auto_scale and getattr(prior, "auto_scale", False))


def unwrap_model(model: Any) -> tuple[pm.Model, Convention]:
    """The PyMC model that was given, that is in context, or that stands behind a Bambi model."""
    if not is_bambi(model):
        return as_model(model), Convention({}, {})
    if not model.built:
        model = copy.copy(model)
        model.build()
    return model.backend.model, Convention(_means(model), _spreads(model.backend.model), _rows(model), _defaults(model))
