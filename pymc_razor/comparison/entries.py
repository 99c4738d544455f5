"""The entries of a comparison, each a model to fit or a finished result. All are checked before any is fitted."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.arguments import as_generator
from pymc_razor.comparison.comparable import refuse_different_data
from pymc_razor.compat import MODEL_TYPE, arviz_groups
from pymc_razor.errors import ImproperPriorError, RazorError, ReliabilityWarning, quoted, warn
from pymc_razor.estimators.evidence import evidence
from pymc_razor.estimators.request import EvidenceRequest, prepare
from pymc_razor.estimators.resuming import open_checkpoint
from pymc_razor.estimators.run import EvidenceRun, observations, run_request, warn_about
from pymc_razor.execution.tasks import run_here, run_on
from pymc_razor.model.data.bambi import is_bambi
from pymc_razor.results import Evidence, Observations

Entry: TypeAlias = Evidence | EvidenceRequest
_OPTIONS = [p.name for p in inspect.signature(evidence).parameters.values() if p.kind is p.KEYWORD_ONLY]


def _entry(name: str, entry: Any, options: Mapping[str, Any], entropy: int) -> Entry:
    if isinstance(entry, Evidence):
        return entry
    arguments = tuple(entry) if isinstance(entry, tuple | list) else (entry,)
    try:
        if arviz_groups(entry) is not None:
            return Evidence.from_idata(entry)
        if len(arguments) in (1, 2) and (isinstance(arguments[0], MODEL_TYPE) or is_bambi(arguments[0])):
            # Seeded by name, so that a model's result does not depend on which others are compared.
            key = int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:8])
            request = prepare(*arguments, **options)
            request = request.with_options(rng=np.random.default_rng([entropy, key]), label=str(name))
            open_checkpoint(request.posterior, request.options)
            return request
    except RazorError as error:
        raise type(error)(f"Model {name!r}: {error}") from error
    raise TypeError(
        f"The entry {name!r} must be a model, a (model, idata) pair, an Evidence or ArviZ data that hold one, "
        f"not {type(entry).__name__}."
    )


def _data(entry: Entry) -> tuple[str, Observations]:
    return entry.fingerprint, observations(entry) if isinstance(entry, EvidenceRequest) else entry.observations


def _refuse_unequal_priors(entries: Mapping[str, Entry], shared: Sequence[str]) -> None:
    priors = {}
    for name, entry in entries.items():
        if not isinstance(entry, EvidenceRequest) or entry.posterior.shared is None:
            raise RazorError(
                f"The entry {name!r} is a result, whose prior cannot be checked for `shared`. Pass its model."
            )
        priors[name] = entry.posterior.shared
    first, *others = priors
    if unequal := [name for name in others if not priors[name].matches(priors[first])]:
        raise ImproperPriorError(
            f"The prior on the shared {quoted(shared)} differs between {first!r} and {quoted(unequal)}, so its "
            "constant does not cancel. Give it the same bounds in each, and a block of its own with "
            "jeffreys(model, blocks=...)."
        )


def refuse_unknown(options: Mapping[str, Any]) -> None:
    """Raise if an option is not one of `evidence`'s."""
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise TypeError(f"Unknown option {quoted(unknown)}. Those of evidence are {quoted(_OPTIONS)}.")


def prepare_entries(
    models: object, shared: Sequence[str], check_data: bool, options: Mapping[str, Any]
) -> dict[str, Entry]:
    """Check the user's models and options, and turn each model into a request for its evidence."""
    if not isinstance(models, Mapping):
        raise TypeError(f"`models` must be a dict from names to models, not {type(models).__name__}.")
    if not models:
        raise RazorError("`models` is empty. Pass a dict such as {'linear': linear, 'quadratic': quadratic}.")
    refuse_unknown(options)
    entropy = int(as_generator(options.get("random_seed")).integers(2**63))
    entries = {name: _entry(name, entry, {**options, "shared": shared}, entropy) for name, entry in models.items()}
    if check_data:
        refuse_different_data({name: _data(entry) for name, entry in entries.items()})
    if shared:
        _refuse_unequal_priors(entries, [shared] if isinstance(shared, str) else shared)
    return entries


def _estimate(requests: Mapping[str, EvidenceRequest], executor: Executor | None) -> dict[str, EvidenceRun | Exception]:
    if executor is None:
        return run_here({name: partial(run_request, request) for name, request in requests.items()})
    # A copy has no compiled density, which would not travel.
    tasks = {
        name: partial(run_request, replace(request, options=replace(request.options, progressbar=False)))
        for name, request in requests.items()
    }
    return run_on(executor, tasks, "compare", any(request.options.progressbar for request in requests.values()))


def run_entries(
    entries: Mapping[str, Entry], executor: Executor | None = None, *, skip_failures: bool = False
) -> dict[str, EvidenceRun]:
    """Compute each entry's evidence, and warn about those that are flagged.

    With `skip_failures`, a model that raises an exception is left out with a warning, unless all of them do.
    """
    results = _estimate({name: e for name, e in entries.items() if isinstance(e, EvidenceRequest)}, executor)
    found = {name: EvidenceRun(e) if isinstance(e, Evidence) else results[name] for name, e in entries.items()}
    runs = {name: result for name, result in found.items() if isinstance(result, EvidenceRun)}
    for name, result in found.items():
        if isinstance(result, EvidenceRun):
            warn_about(result, f"The evidence of {name!r}")
        elif skip_failures and runs:
            warn(
                f"The model {name!r} failed with {type(result).__name__}: {result} Its row is empty, and the "
                "weights are shared among the others. Call evidence on it alone for the details.",
                ReliabilityWarning,
            )
        else:
            result.add_note(f"This stopped the model {name!r}.")
            raise result
    return runs
