import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.designs import repeated, unbalanced
from tests.judging import QUIET, log_integral

bmb = pytest.importorskip("bambi")

# ln BF and its error by BayesFactor 0.9.12-4.8, with 200,000 iterations of anovaBF or generalTestBF.
BY_R = {
    "unbalanced": (
        "y ~ a * b",
        unbalanced,
        {"a": (1.574759, 8e-5), "b": (0.801146, 8e-5), "a + b": (2.1270, 0.0018), "a + b + a:b": (1.6076, 0.0059)},
    ),
    "ancova": (
        "y ~ a + age + score",
        unbalanced,
        {
            "age": (0.449943, 1e-5),
            "age + score": (1.166235, 1e-5),
            "a + age": (2.6229, 0.045),
            "a + score": (3.5586, 0.0045),
            "a + age + score": (4.0782, 0.0021),
        },
    ),
    "repeated": (
        "y ~ a * b + (1|id)",
        repeated,
        {"a": (-0.6104, 0.0077), "b": (-1.5963, 0.0043), "a + b": (-2.198, 0.027), "a + b + a:b": (-3.3495, 0.0097)},
    ),
}


def assert_agree(table, expected):
    assert not table["warning"].any()
    for name, (value, error) in expected.items():
        assert abs(table.loc[name, "log_bf"] - value) <= 4 * np.hypot(table.loc[name, "log_bf_error"], error) + 1e-6


def assert_same(table, other):
    assert_agree(table, {name: (row["log_bf"], row["log_bf_error"]) for name, row in other.iterrows()})


@pytest.mark.parametrize("design", BY_R)
def test_the_table_is_that_of_r(design):
    formula, data, expected = BY_R[design]
    assert_agree(pmr.effects(formula, data(), precision=0.01, **QUIET).table, expected)


def test_a_scale_is_that_of_r():
    for scales in ({"factors": 1}, {"b": 1.0}):
        assert_agree(pmr.effects("y ~ b", unbalanced(), scales=scales, **QUIET).table, {"b": (0.46919, 2e-4)})


@pytest.mark.parametrize("seed", range(4))
def test_units_order_and_reference_levels_do_not_matter(seed):
    rng, data = np.random.default_rng(seed), unbalanced(seed)
    other = data.sample(frac=1, random_state=seed).assign(
        y=lambda d: d["y"] * 10 ** rng.uniform(-8, 8) + rng.normal(),
        age=lambda d: 2030 - d["age"] * 10 ** rng.uniform(-3, 6),
        a=lambda d: pd.Categorical(d["a"], rng.permutation(["ctl", "low", "high"])),
        b=lambda d: d["b"] == "f",
    )
    tables = [pmr.effects("y ~ a * b + a * age", one, precision=0.02, **QUIET).table for one in (data, other)]
    assert_same(*tables)


def test_frames_as_people_have_them():
    data = unbalanced()
    messy = data.convert_dtypes().assign(
        a=pd.Categorical(data["a"], ["unused", "low", "ctl", "high"]),
        b=pd.array(data["b"] == "m", "boolean"),
        note=None,
    )
    messy = messy.rename(columns={"age": "age (years)", "y": "my score"}).set_axis(["row"] * len(data))
    found = pmr.effects("`my score` ~ a + b + `age (years)`", messy, **QUIET).table
    assert_same(
        found.rename(lambda name: name.replace(" (years)", "")), pmr.effects("y ~ a + b + age", data, **QUIET).table
    )


def test_kept_terms_are_in_the_null_and_inclusion_is_matched():
    _, data, by_r = BY_R["unbalanced"]
    whole = pmr.effects("y ~ a * b", data(), precision=0.01, **QUIET)
    z = {name: np.exp(value) for name, (value, _) in by_r.items()}
    expected = {"a": (z["a"] + z["a + b"]) / (1 + z["b"]), "a:b": z["a + b + a:b"] / z["a + b"]}
    assert_agree(whole.inclusion, {name: (np.log(value), 0.006) for name, value in expected.items()})
    kept = pmr.effects("y ~ a + b", data(), keep=["b"], **QUIET).table
    assert set(kept.index) == {"a", "null"}
    assert_agree(kept, {"a": (np.log(z["a + b"] / z["b"]), 0.002)})


@pytest.mark.slow
def test_the_models_are_those_of_the_table_and_can_be_averaged():
    found = pmr.effects("y ~ a + score", unbalanced(), **QUIET)
    averaged = pmr.average(found.models, var_names=["score"], fill=0.0, **QUIET)
    table = averaged.table.assign(log_bf=averaged.table["log_bf"] - averaged.table.loc["null", "log_bf"])
    expected = BY_R["unbalanced"][2] | BY_R["ancova"][2]
    assert_agree(table.assign(log_bf_error=table["error"]), {name: expected[name] for name in ("a", "a + score")})
    with_groups = pmr.effects("y ~ a + (1|id)", repeated(), **QUIET).models
    assert_agree(pmr.compare(with_groups, reference="null", **QUIET), {"a": BY_R["repeated"][2]["a"]})


@pytest.mark.slow
def test_another_family_takes_the_users_priors():
    data = unbalanced().assign(high=lambda d: d["y"] > 2)
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1.5), "common": bmb.Prior("Normal", mu=0, sigma=1)}
    signs, x = np.where(data["high"], 1, -1), (data["score"] - data["score"].mean()).to_numpy()

    def joint(a, b):
        return special.log_expit(signs * (a[..., None] + b[..., None] * x)).sum(-1) + stats.norm.logpdf(a, 0, 1.5)

    full = log_integral(lambda a, b: joint(a, b) + stats.norm.logpdf(b), (-3, 3), (-3, 3), nodes=80)
    null = log_integral(lambda a: joint(a, 0 * a), (-3, 3))
    table = pmr.effects("high ~ score", data, family="bernoulli", priors=priors, **QUIET).table
    assert_agree(table, {"score": (full - null, 0)})
    with pytest.raises(pmr.RazorError, match="prior for 'Intercept'"):
        pmr.effects("high ~ score", data, family="bernoulli")


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ a + age", lambda d: d.assign(age=d["age"].where(d.index > 1)), r"missing in 'age' \(2 of 57\)"),
        ("y ~ a + age", lambda d: d.assign(age=3), "'age' is constant"),
        ("y ~ age + born", lambda d: d.assign(born=2026 - d["age"]), "'born' is constant, or a combination of 'age'"),
        ("y ~ a * b", lambda d: d.query("a != 'low' or b != 'f'"), "No row has a = 'low' and b = 'f'"),
        ("y ~ a + a:b", lambda d: d, r"Write a \* b"),
        ("y ~ a + weight", lambda d: d, "weight"),
        ("a ~ age", lambda d: d, "not a finite number"),
        ("y ~ age", lambda d: d.assign(y=2 * d["age"]), "without any noise"),
        ("y ~ name", lambda d: d.assign(name=d.index.astype(str)), r"write \(1\|name\)"),
        (
            "y ~ " + " + ".join(f"x{i}" for i in range(13)),
            lambda d: d.assign(**{f"x{i}": np.cos(d.index * (i + 1)) for i in range(13)}),
            "more than 4,096 sub-models",
        ),
    ],
)
def test_bad_frames_and_formulas_are_refused_by_name(formula, change, message):
    with pytest.raises(pmr.RazorError, match=message):
        pmr.effects(formula, change(unbalanced()), **QUIET)


@pytest.mark.slow
def test_the_models_can_be_averaged_whatever_their_columns_are_called():
    data = unbalanced().rename(columns={"age": "sigma"})
    found = pmr.effects("y ~ sigma + score", data, **QUIET)
    averaged = pmr.average(found.models, fill=0, **QUIET)
    assert set(averaged.mean) == {"Intercept", "sigma", "sigma_column", "score"}
    gaps = averaged.table["weight"] - found.table["weight"]
    assert gaps.abs().max() < 0.03
