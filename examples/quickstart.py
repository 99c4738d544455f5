"""Which distribution describes the lives of ball bearings? Three models, three estimators."""

import pymc as pm

import pymc_razor as pmr

# Millions of revolutions until each of 23 bearings failed. J. Lieblein and M. Zelen (1956),
# Journal of Research of the National Bureau of Standards 57, 273-316.
# fmt: off
lives = [
    17.88, 28.92, 33.00, 41.52, 42.12, 45.60, 48.48, 51.84, 51.96, 54.12, 55.56, 67.80,
    68.64, 68.64, 68.88, 84.12, 93.12, 98.64, 105.12, 105.84, 127.92, 128.04, 173.40,
]
# fmt: on

with pm.Model() as gamma:
    pm.Gamma("life", pm.HalfFlat("alpha"), pm.HalfFlat("beta"), observed=lives)

with pm.Model() as lognormal:
    pm.LogNormal("life", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=lives)

with pm.Model() as weibull:
    pm.Weibull("life", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=lives)

# Each of these families has an infinite volume, so each needs bounds.
models = {
    "gamma": pmr.jeffreys(gamma, bounds={"alpha": (0.2, 50), "beta": (0.001, 5)}),
    "lognormal": pmr.jeffreys(lognormal, bounds={"mu": (0, 7), "sigma": (0.05, 5)}),
    "weibull": pmr.jeffreys(weibull, bounds={"shape": (0.2, 20), "scale": (1, 1000)}),
}

tables = {method: pmr.compare(models, method=method, random_seed=1) for method in ("smc", "bridge", "series")}
for method, table in tables.items():
    print(f"\nBy {method}:")
    print(table.loc[:, "rank":"warning"].to_string(float_format="{:.4f}".format))

terms = tables["series"].loc[:, "fit":]
print("\nThe terms of the series, which sum to the log evidence:")
print(terms.to_string(float_format="{:.4f}".format))

spread = terms.max() - terms.min()
print(
    f"\nThe ranking rests on the bounds. The fits differ by {spread['fit']:.2f} nats and the volumes, which"
    f"\nthe bounds set, by {spread['volume']:.2f}. Report the bounds with the result; pmr.bounds_sensitivity"
    "\nshows how it moves with each."
)
