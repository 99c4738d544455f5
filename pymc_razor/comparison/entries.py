"""The entries of a comparison, each a model to fit or a finished result. All are checked before any is fitted."""

import hashlib
import inspect
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.arguments import as_generator
from pymc_razor.comparability import Observations
from pymc_razor.comparison.comparable import refuse_different_data
from pymc_razor.compat import MODEL_TYPE, arviz_groups
from pymc_razor.errors import ImproperPriorError, RazorError, ReliabilityWarning, quoted, warn
from pymc_razor.estimators.evidence import evidence
from pymc_razor.estimators.fractional import MINIMAL
from pymc_razor.estimators.request import EvidenceRequest, prepare, with_settled_fraction
from pymc_razor.estimators.resuming import open_checkpoint
from pymc_razor.estimators.run import EvidenceRun, observations, run_request, warn_about
from pymc_razor.execution.tasks import run_here, run_on
from pymc_razor.model.data.bambi import is_bambi
from pymc_razor.results import Evidence

Entry: TypeAlias = Evidence | EvidenceRequest
_OPTIONS = [p.name for p in inspect.signature(evidence).parameters.values() if p.kind is p.KEYWORD_ONLY]


def stream_of(entropy: int, name: object) -> np.random.Generator:
    """A model's random numbers. They go by its name, so that its result does not depend on the other models."""
    return np.random.default_rng([entropy, int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:8])])


def _entry(name: str, entry: Any, options: Mapping[str, Any], entropy: int) -> Entry:
    if isinstance(entry, Evidence):
        return entry
    arguments = tuple(entry) if isinstance(entry, tuple | list) else (entry,)
    try:
        if arviz_groups(entry) is not None:
            return Evidence.from_idata(entry)
        if len(arguments) in (1, 2) and (isinstance(arguments[0], MODEL_TYPE) or is_bambi(arguments[0])):
            request = prepare(*arguments, **options).with_options(rng=stream_of(entropy, name), label=str(name))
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


def _refuse_unequal_scales(entries: Mapping[str, Entry], shared: Sequence[str], fraction: object) -> None:
    """Refuse evidences that hold up to different constants."""
    fractions = {name: entry.fraction for name, entry in entries.items()}
    if (
        len(set(fractions.values())) > 1
        or (fraction not in (None, MINIMAL, *fractions.values()))
        or (fraction and not any(fractions.values()))
    ):
        listed = ", ".join(f"{name!r} has {f'{own:g}' if own else 'none'}" for name, own in fractions.items())
        raise RazorError(
            f"Evidences compare only under one and the same `fraction`, and {listed}. Compute them again with one "
            "number."
        )
    scales = {name: entry.shared if isinstance(entry, Evidence) else entry.scale for name, entry in entries.items()}
    if lacking := [
        name for name, scale in scales.items() if not set(shared) <= set(scale.names) and not fractions[name]
    ]:
        raise RazorError(
            f"The result {quoted(lacking)} was not computed with shared={list(shared)}, so its prior cannot be "
            "checked. Pass its model, or call evidence with `shared`."
        )
    first, *others = scales
    if unequal := [name for name in others if not scales[name].agrees(scales[first])]:
        names = dict.fromkeys(variable for scale in scales.values() for variable in scale.names)
        raise ImproperPriorError(
            f"The prior on the shared {quoted(names)} differs between {first!r} and {quoted(unequal)}, so its "
            "constant does not cancel. Share the same variables in each, with the same bounds, and give them a block "
            "of their own with jeffreys(model, blocks=...)."
        )


def refuse_unknown(options: Mapping[str, Any], takes_fraction: bool = True) -> None:
    """Raise if an option is not one of `evidence`'s."""
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise TypeError(f"Unknown option {quoted(unknown)}. Those of evidence are {quoted(_OPTIONS)}.")
    if not takes_fraction and options.get("fraction") is not None:
        raise RazorError(
            "This function takes no `fraction`. Write the hypotheses as models, and pass those to compare."
        )


def prepare_entries(
    models: object, shared: Sequence[str], check_data: bool, options: Mapping[str, Any], unchecked: Collection[str] = ()
) -> dict[str, Entry]:
    """Check the user's models and options, and turn each model into a request for its evidence.

    The data of the models that are `unchecked` are not compared.
    """
    if not isinstance(models, Mapping):
        raise TypeError(f"`models` must be a dict from names to models, not {type(models).__name__}.")
    if not models:
        raise RazorError("`models` is empty. Pass a dict such as {'linear': linear, 'quadratic': quadratic}.")
    refuse_unknown(options)
    entropy, fraction = int(as_generator(options.get("random_seed")).integers(2**63)), options.get("fraction")
    entries = {name: _entry(name, entry, {**options, "shared": shared}, entropy) for name, entry in models.items()}
    if check_data:
        refuse_different_data({name: _data(entry) for name, entry in entries.items() if name not in unchecked})
    entries |= with_settled_fraction({n: e for n, e in entries.items() if isinstance(e, EvidenceRequest)}, fraction)
    _refuse_unequal_scales(entries, [shared] if isinstance(shared, str) else shared or (), fraction)
    return entries


def prepare_requests(
    models: object, shared: Sequence[str], check_data: bool, options: Mapping[str, Any], takes_fraction: bool = True
) -> dict[str, EvidenceRequest]:
    """The same, where the models are to be changed, so that a finished result will not do."""
    refuse_unknown(options, takes_fraction)
    entries = prepare_entries(models, shared, check_data, options)
    if finished := [name for name, entry in entries.items() if isinstance(entry, Evidence)]:
        raise TypeError(f"The entry {quoted(finished)} is a result, which cannot be fitted again. Pass its model.")
    return {name: entry for name, entry in entries.items() if isinstance(entry, EvidenceRequest)}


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
    entries: Mapping[str, Entry], executor: Executor | None = None, *, skip_failures: bool = False, setting: str = ""
) -> dict[str, EvidenceRun]:
    """Compute each entry's evidence, and warn about those that are flagged.

    With `skip_failures`, a model that raises an exception is left out with a warning, unless all of them do.
    `setting` follows a model's name in messages.
    """
    results = _estimate({name: e for name, e in entries.items() if isinstance(e, EvidenceRequest)}, executor)
    found = {name: EvidenceRun(e) if isinstance(e, Evidence) else results[name] for name, e in entries.items()}
    runs = {name: result for name, result in found.items() if isinstance(result, EvidenceRun)}
    for name, result in found.items():
        if isinstance(result, EvidenceRun):
            warn_about(result, f"The evidence of {name!r}{setting}")
        elif skip_failures and runs:
            warn(
                f"The model {name!r} failed with {type(result).__name__}: {result} Its row is empty, and the "
                "weights are shared among the others. Call evidence on it alone for the details.",
                ReliabilityWarning,
            )
        else:
            result.add_note(f"This stopped the model {name!r}{setting}.")
            raise result
    return runs
