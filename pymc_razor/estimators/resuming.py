"""Opening the checkpoint of an integral, and making sure that it is this model's and these options'."""

import hashlib
import re
from typing import Any

import numpy as np

from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.methods import Options
from pymc_razor.execution.checkpoints import Checkpoint
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.pymc_terms import digest_of, numbers_in

WITNESSES = 8


def _model(posterior: Posterior) -> dict[str, Any]:
    """What tells models apart. Their numbers show any change of the data, and their densities one of the code."""
    own, numbers = posterior.own, numbers_in([term for _, term in posterior.terms])
    shapes = repr([(v.name, v.initial.shape) for v in own.coordinates.variables])
    # In any order, because that of a graph's nodes may change from one process to the next.
    digests = sorted({digest_of([array]) for array in [*numbers, *posterior.point.values()]})
    x = own.search_density.sample(WITNESSES, np.random.default_rng(0)) if own.coordinates.dim else np.empty((1, 0))
    return {"digest": hashlib.sha256("".join([shapes, *digests]).encode()).hexdigest(), "values": own.joint.value(x)}


def _options(options: Options) -> dict[str, Any]:
    """The options that decide the result. The time limit is not one, so a run that it has stopped can go on."""
    plain = {name: getattr(options, name) for name in ("method", "precision", "budget", "search")}
    arrays = {"starts": digest_of(options.starts.values()), "idata": digest_of(options.draws.values())}
    return plain | arrays | {"random_seed": options.seed}


def open_checkpoint(posterior: Posterior, options: Options) -> Checkpoint | None:
    """The checkpoint that the options name, if they do. One of another run is refused, and is left as it is."""
    if options.checkpoint is None:
        return None
    stem = re.sub(r"[^A-Za-z0-9]+", "-", options.label)[:40]
    checkpoint = Checkpoint(options.checkpoint / f"{stem}-{hashlib.sha256(options.label.encode()).hexdigest()[:8]}.npz")
    model, settings = _model(posterior), _options(options)
    old_model = checkpoint.entries.setdefault("model", model)
    old_settings = checkpoint.entries.setdefault("options", settings)
    changed = [name for name in settings if settings[name] != old_settings.get(name)]
    if model["digest"] != old_model["digest"] or not np.allclose(
        model["values"], old_model["values"], 1e-9, 1e-9, True
    ):
        cause = "belongs to another model, or to other data"
    elif changed:
        cause = f"was made with another {quoted(changed)}"
    else:
        return checkpoint
    raise RazorError(
        f"The checkpoint {str(checkpoint.path)!r} {cause}. It has been left as it is. Repeat the call that made it, "
        "or give `checkpoint` another folder."
    )
