"""How many planets? Rank Keplerian models of a star's radial velocities, with a broad prior on each period.

The priors follow those of the EPRV3 evidence challenge (Nelson et al. 2020, AJ 159, 73), whose periods go on to 10,000
days. Here they end at half of the time that the data span. The script takes about three minutes, most of them for the
second planet, whose mass is spread over thousands of small peaks.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_razor as pmr

Value = float | pt.TensorVariable


def keplerian(
    days: np.ndarray, period: Value, amplitude: Value, eccentricity: Value, periastron: Value, phase: Value
) -> pt.TensorVariable:
    """The star's velocity on each day that one planet causes."""
    mean_anomaly = 2 * np.pi * days / period + phase
    # Newton's method for Kepler's equation. From this start it converges at any eccentricity.
    anomaly = mean_anomaly + 0.85 * eccentricity * pt.sign(pt.sin(mean_anomaly))
    for _ in range(5):
        anomaly -= (anomaly - eccentricity * pt.sin(anomaly) - mean_anomaly) / (1 - eccentricity * pt.cos(anomaly))
    along, across = pt.cos(anomaly) - eccentricity, pt.sqrt(1 - eccentricity**2) * pt.sin(anomaly)
    cosine = (along * pt.cos(periastron) - across * pt.sin(periastron)) / (1 - eccentricity * pt.cos(anomaly))
    return amplitude * (cosine + eccentricity * pt.cos(periastron))


def velocity(days: np.ndarray, planets: int, longest_period: float) -> pt.TensorVariable:
    """The mean velocity, whose parameters are added to the model in context."""
    total = pm.Uniform("offset", -1000, 1000)
    for label in "bcd"[:planets]:
        total += keplerian(
            days,
            pt.exp(pm.Uniform(f"log_period_{label}", np.log(1.25), np.log(longest_period))),
            pt.expm1(pm.Uniform(f"log1p_amplitude_{label}", 0, np.log(1000))),
            pm.Truncated(f"eccentricity_{label}", pm.Weibull.dist(2, 0.2 * 2**0.5), upper=1),
            pm.Uniform(f"periastron_{label}", 0, 2 * np.pi),
            pm.Uniform(f"phase_{label}", 0, 2 * np.pi),
        )
    return total


def star(days: np.ndarray, observed: np.ndarray, errors: np.ndarray, planets: int) -> pm.Model:
    with pm.Model() as model:
        jitter = pt.expm1(pm.Uniform("log1p_jitter", 0, np.log(100)))
        pm.Normal(
            "velocity", velocity(days, planets, np.ptp(days) / 2), pt.sqrt(errors**2 + jitter**2), observed=observed
        )
    return model


# Generated data: one planet with a period of 17.3 days, seen on 50 nights that are given as Julian dates.
rng = np.random.default_rng(1)
days = 2_458_000 + np.sort(rng.uniform(0, 400, 50))
errors = rng.uniform(0.8, 1.3, 50)
observed = keplerian(days, 17.3, 4.0, 0.25, 1.0, 2.0).eval() + rng.normal(0, np.hypot(errors, 0.6))

if __name__ == "__main__":
    results = {n: pmr.evidence(star(days, observed, errors, n), random_seed=1) for n in range(3)}
    print(pmr.compare(results).rename_axis("planets").to_string(float_format="{:.3f}".format))
    print(f"With one planet, the largest peak is at {np.exp(results[1].modes['log_period_b'].iloc[0]):.2f} days.")
