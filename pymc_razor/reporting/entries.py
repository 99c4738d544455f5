"""From the entries of a comparison to their evidences. All are checked before any is computed."""

import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_razor.arguments import as_generator
from pymc_razor.compat import MODEL_TYPE, arviz_groups
from pymc_razor.errors import DataMismatchError, RazorError, quoted
from pymc_razor.estimators.evidence import Job, evidence, prepare, run
from pymc_razor.results import Evidence

_OPTIONS = [p.name for p in inspect.signature(evidence).parameters.values() if p.kind is p.KEYWORD_ONLY]


def _entry(name: str, entry: Any, options: Mapping[str, Any], entropy: int) -> Evidence | Job:
    if isinstance(entry, Evidence):
        return entry
    arguments = tuple(entry) if isinstance(entry, tuple | list) else (entry,)
    try:
        if arviz_groups(entry) is not None:
            return Evidence.from_idata(entry)
        if len(arguments) in (1, 2) and isinstance(arguments[0], MODEL_TYPE):
            # Seeded by name, so that a model's result does not depend on which others are compared.
            key = int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:8])
            return prepare(*arguments, **{**options, "random_seed": np.random.default_rng([entropy, key])})
    except RazorError as error:
        raise type(error)(f"Model {name!r}: {error}") from error
    raise TypeError(
        f"The entry {name!r} must be a model, a (model, idata) pair, an Evidence or ArviZ data that hold one, "
        f"not {type(entry).__name__}."
    )


def _refuse_different_data(entries: Mapping[str, Evidence | Job]) -> None:
    groups: dict[str, list[str]] = {}
    for name, entry in entries.items():
        groups.setdefault(entry.fingerprint, []).append(name)
    if len(groups) > 1:
        sides = " against ".join(f"{quoted(names)} ({key.partition(':')[0]} values)" for key, names in groups.items())
        raise DataMismatchError(
            f"The models observe different data: {sides}. Evidences are comparable only for the same values on "
            "the same scale. If they are the same, as when one likelihood is a Potential, pass check_data=False."
        )


def evidences(models: Mapping[str, Any], check_data: bool, options: Mapping[str, Any]) -> dict[str, Evidence]:
    if unknown := [option for option in options if option not in _OPTIONS]:
        raise TypeError(f"Unknown option {quoted(unknown)}. Those of evidence are {quoted(_OPTIONS)}.")
    entropy = int(as_generator(options.get("random_seed")).integers(2**63))
    entries = {name: _entry(name, entry, options, entropy) for name, entry in models.items()}
    if check_data:
        _refuse_different_data(entries)
    return {name: entry if isinstance(entry, Evidence) else run(entry, str(name)) for name, entry in entries.items()}
