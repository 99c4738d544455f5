"""`evidence`: the marginal likelihood of a model."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

from pymc_razor.arguments import Seed
from pymc_razor.array_types import ArvizData
from pymc_razor.estimators.methods import BUDGET
from pymc_razor.estimators.request import prepare, with_settled_fraction
from pymc_razor.estimators.run import run_request, warn_about
from pymc_razor.results import Evidence


def evidence(
    model: Any = None,
    idata: ArvizData = None,
    *,
    method: Literal["auto", "smc", "bridge", "series"] = "auto",
    precision: float = 0.05,
    budget: float = BUDGET,
    starts: Sequence[Mapping[str, Any]] | None = None,
    prior_potentials: Sequence[str] | None = None,
    shared: Sequence[str] = (),
    fraction: float | Literal["minimal"] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    executor: Executor | None = None,
    search: float = 1,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Evidence:
    """Estimate a model's marginal likelihood, under fully normalised priors.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        A PyMC or Bambi model with proper priors, or one from `jeffreys` with a finite volume. By
        default, the model in context.
    idata : xarray.DataTree or arviz.InferenceData, optional
        Posterior draws of this model, for ``"bridge"`` and ``"auto"``. The other methods do not
        read them.
    method : {"auto", "smc", "bridge", "series"}, default "auto"
        ``"smc"`` is tempered sequential Monte Carlo, ``"bridge"`` is warp-III bridge sampling, and
        ``"series"`` is the asymptotic expansion. ``"auto"`` bridges from `idata` if there is one.
        Otherwise it searches for modes, bridges if there is one smooth peak, and else uses SMC.
    precision : float, default 0.05
        The standard error to reach. The series is flagged if its error is larger.
    budget : float, default 50_000_000
        The most evaluations of the density to spend. A run that reaches it is flagged.
    starts : sequence of dict, optional
        Points where you suspect a mode, as dicts from names to values on the natural scale.
    prior_potentials : sequence of str, optional
        The Potentials that are part of the prior, which is then renormalised. All others count as
        likelihood. In a model with observed variables the default is its constraints: the Potentials
        that are 0 or -inf and read no observed variable.
    shared : sequence of str, optional
        Variables whose prior may be improper, because every model that this one is compared with has the
        same. The result then holds up to that prior's constant, and compares only with others that share it.
    fraction : float or "minimal", optional
        A number b between 0 and 1 makes the result ln Z(1) - ln Z(b), where Z(b) has the likelihood to the
        power b (O'Hagan 1995). Any prior may then be improper. ``"minimal"`` is the smallest share of the
        observations that makes Z(b) finite. Only results with the same fraction compare.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result.
    progressbar : bool, default True
        Whether to show progress once a run has taken a second.
    cores : int, default 1
        The threads that evaluate the density, or the processes if it has an Op that is written in Python.
        They never change the result.
    executor : concurrent.futures.Executor, optional
        Workers, such as Dask's, among which slow batches of points are shared out, in place of `cores`.
        They never change the result.
    search : float, default 1
        Multiplies the effort spent on looking for peaks.
    time_limit : float, optional
        Seconds after which the run returns its best answer so far, flagged.
    checkpoint : str or os.PathLike, optional
        A folder in which the run keeps its work. The same call goes on from what it holds, and
        returns at once if the run had finished.

    Returns
    -------
    Evidence
        Right within its error, or else marked unreliable, with a `ReliabilityWarning`. A model under
        which the data are impossible has a `log_evidence` of -inf.

    Raises
    ------
    ImproperPriorError
        If a prior has infinite mass, or the data or their fraction leave a posterior so.
    DataMismatchError
        If `idata` or a Jeffreys prior was made from other data.
    UnsupportedModelError
        If a part of the model rules out a right answer.
    RazorError
        If the checkpoint is damaged, or belongs to another model or to other options.

    References
    ----------
    Dau, H.-D. and Chopin, N. (2022). Waste-free sequential Monte Carlo. *Journal of the Royal
    Statistical Society B* 84, 114-148.

    Meng, X.-L. and Schilling, S. (2002). Warp bridge sampling. *Journal of Computational and Graphical
    Statistics* 11, 552-586.

    O'Hagan, A. (1995). Fractional Bayes factors for model comparison. *Journal of the Royal Statistical
    Society B* 57, 99-138.

    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the
    space of probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> result = evidence(coin, random_seed=1)
    >>> round(result.log_evidence, 1)  # ln(1 / 21)
    -3.0
    """
    request = prepare(
        model,
        idata,
        method=method,
        precision=precision,
        budget=budget,
        starts=starts,
        prior_potentials=prior_potentials,
        shared=shared,
        fraction=fraction,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
        executor=executor,
        search=search,
        time_limit=time_limit,
        checkpoint=checkpoint,
    )
    run = run_request(with_settled_fraction({None: request}, fraction)[None])
    warn_about(run, "The evidence")
    return run.evidence
