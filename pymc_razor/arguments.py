"""Checks of the arguments that several public functions share."""

import difflib
import numbers
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pymc as pm

from pymc_razor.compat import MODEL_TYPE
from pymc_razor.errors import RazorError, quoted

Seed: TypeAlias = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None


def as_model(model: object) -> pm.Model:
    """Return the model given, or else the one in context."""
    found: Any = pm.Model.get_context(error_if_none=False) if model is None else model
    if found is None:
        raise TypeError("No model was given. Pass one as `model`, or call this inside `with model:`.")
    if not isinstance(found, MODEL_TYPE):
        raise TypeError(f"`model` must be a PyMC model, not {type(model).__name__}.")
    return found


def as_names(option: str, given: object, known: Sequence[str], kind: str) -> list[str]:
    """Check that an option is a list of distinct names, each of which is `known`. `kind` says what those are."""
    given = [given] if isinstance(given, str) else () if given is None else given
    if not isinstance(given, Iterable) or hasattr(given, "owner"):
        raise TypeError(f"`{option}` must be a list of names, not {type(given).__name__}.")
    names = list(given)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"`{option}` must hold names as strings, not {type(name).__name__}.")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {quoted(known) or 'none'}."
            raise RazorError(f"`{option}` names {name!r}, which is not {kind}. {hint}")
    if len(set(names)) < len(names):
        raise RazorError(f"`{option}` names a variable twice: {quoted(names)}. Give each name once.")
    return names


def as_positive(option: str, given: object) -> float:
    """Check that an option is a positive, finite number."""
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(f"`{option}` must be a number, not {type(given).__name__}.")
    if not 0 < float(given) < np.inf:
        raise RazorError(f"`{option}` must be positive and finite, not {given}.")
    return float(given)


def as_count(option: str, given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        raise TypeError(f"`{option}` must be a whole number, not {type(given).__name__}.")
    return int(as_positive(option, given))


def as_positives(option: str, given: object) -> list[float]:
    """Check that an option is a list of one or more such numbers."""
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := list(given)):
        raise TypeError(f"`{option}` must be a list of positive numbers, not {given!r}.")
    return [as_positive(option, value) for value in values]


def as_folder(option: str, given: object) -> Path:
    """Check that an option names a folder, which need not exist yet."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"`{option}` must be the path of a folder, not {type(given).__name__}.")
    if (path := Path(given).expanduser().resolve()).exists() and not path.is_dir():
        raise RazorError(f"`{option}` must be a folder, and {str(given)!r} is a file. Give another path.")
    return path


def seed_in_words(random_seed: Any) -> str:
    """A seed as a report gives it."""
    is_plain = random_seed is None or isinstance(random_seed, numbers.Integral | Iterable)
    return str(np.asarray(random_seed).tolist()) if is_plain else f"a {type(random_seed).__name__}"


def as_generator(random_seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"`random_seed` must be a non-negative integer or a NumPy Generator, not {random_seed!r}."
        ) from error


def as_executor(value: object) -> Executor:
    if not isinstance(value, Executor):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor, not {type(value).__name__}. A Dask client gives one "
            "with client.get_executor()."
        )
    return value
