"""The tools that a user would pick instead. Each takes a model and a seed, and returns ln Z."""

import importlib.util
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import join_nonshared_inputs
from scipy import special

from pymc_razor.model.coordinates.prior_draws import prior_draws
from pymc_razor.model.posterior.building import posterior_of

PARTICLES = 2000


def is_installed(name):
    if name == "bridgesampling":
        command = ["Rscript", "-e", "library(bridgesampling)"]
        return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0
    return name not in ("dynesty", "blackjax") or importlib.util.find_spec(name) is not None


def _flattened(model):
    """PyMC's own log prior and log likelihood, of one vector of unconstrained values."""
    return join_nonshared_inputs(model.initial_point(), [model.varlogp, model.datalogp], model.value_vars)


def from_the_prior(model, seed):
    """Unconstrained draws, in the order of the model's value variables. The peers get them for free."""
    rng, coordinates = np.random.default_rng(seed), posterior_of(model).own.coordinates
    return coordinates.unconstrained(prior_draws(coordinates.model_graph, PARTICLES, rng), rng)


def sample_smc(model, seed, _):
    idata = pm.sample_smc(
        model=model, chains=2, cores=1, random_seed=seed, progressbar=False, compute_convergence_checks=False
    )
    stages = np.hstack([np.ravel(entry) for entry in idata["sample_stats"]["log_marginal_likelihood"].values.flat])
    values = stages.astype(float)[np.isfinite(stages.astype(float))]
    return special.logsumexp(values) - np.log(len(values))


def dynesty(model, seed, draws):
    """With its defaults. Its unit cube maps to t densities fitted to the prior, which the likelihood corrects."""
    import dynesty

    low, centre, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    scale, ((prior, likelihood), x) = (high - low) / 2.5, _flattened(model)
    reference = pm.logp(pm.StudentT.dist(5, mu=centre, sigma=scale), x).sum()
    ratio = pm.compile([x], pt.nan_to_num(prior + likelihood - reference, nan=-1e300, neginf=-1e300))
    ratio.trust_input = True
    sampler = dynesty.NestedSampler(
        lambda point: float(ratio(point)),
        lambda cube: centre + scale * special.stdtrit(5, cube),
        len(centre),
        rstate=np.random.default_rng(seed),
    )
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1]


def blackjax(model, seed, draws):
    """Adaptive tempering at half the effective size, with ten HMC moves that are scaled to the particles."""
    import blackjax
    import jax
    from blackjax.smc import adaptive_tempered, extend_params, resampling
    from pymc.sampling.jax import get_jaxified_graph

    jax.config.update("jax_compilation_cache_dir", str(Path(tempfile.gettempdir()) / "blackjax-benchmark"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    graphs, x = _flattened(model)
    prior, likelihood = (get_jaxified_graph([x], [graph]) for graph in graphs)
    kernel = adaptive_tempered.build_kernel(
        lambda z: prior(z)[0],
        lambda z: likelihood(z)[0],
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        resampling.systematic,
        0.5,
    )

    @jax.jit
    def step(key, state):
        covariance = jax.numpy.atleast_2d(jax.numpy.cov(state.particles.T, aweights=state.weights))
        moves = {
            "step_size": 0.4 * draws.shape[1] ** -0.25,
            "inverse_mass_matrix": covariance,
            "num_integration_steps": 5,
        }
        return kernel(key, state, 10, extend_params(moves))

    state, total = adaptive_tempered.init(jax.numpy.asarray(draws)), 0.0
    for key in jax.random.split(jax.random.key(seed), 500):
        state, info = step(key, state)
        total += float(info.log_likelihood_increment)
        if state.tempering_param >= 1:
            return total
    return np.nan


_BRIDGE = """
suppressMessages(library(bridgesampling))
draws <- as.matrix(read.table("draws"))
ends <- setNames(rep(Inf, ncol(draws)), colnames(draws))
given <- if (file.exists("values")) scan("values", quiet = TRUE) else NULL
points <- list()
count <- 0
density <- function(x, data) {
  count <<- count + 1
  if (!is.null(given)) return(given[count])
  points[[count]] <<- x
  0
}
for (pass in 1:2) {
  set.seed(%d)
  count <- 0
  began <- proc.time()
  found <- bridge_sampler(draws, log_posterior = density, data = NULL, lb = -ends, ub = ends,
                          method = "warp3", silent = TRUE)
  if (is.null(given)) break
}
cat(sprintf("%%.17g", c(found$logml, sum((proc.time() - began)[1:2]))))
if (is.null(given)) write(sprintf("%%.17g", unlist(points)), "points")
"""


def bridgesampling(model, seed, draws):
    """ln Z and the seconds that it took, from unconstrained posterior draws.

    R cannot call the model, so a first run records its points and a second is handed their densities. It is
    charged for that second run, and for PyMC's compiled density at each point.
    """
    (prior, likelihood), x = _flattened(model)
    density = pm.compile([x], prior + likelihood)
    density(draws[0])
    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), ["Rscript", "-e", _BRIDGE % seed]
        np.savetxt(folder / "draws", draws)
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        points, began = np.loadtxt(folder / "points").reshape(-1, draws.shape[1]), time.process_time()
        values = [density(point) for point in points]
        seconds = time.process_time() - began
        np.savetxt(folder / "values", values)
        value, own = map(float, subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.split())
    return value, own + seconds
