"""`effects`: the comparison of all the sub-models of a formula."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pymc_razor.arguments import as_generator, as_names, as_positive, seed_in_words
from pymc_razor.comparability import SharedScale
from pymc_razor.comparison.compare import compare
from pymc_razor.comparison.entries import refuse_unknown, stream_of
from pymc_razor.comparison.inclusion import inclusion_bayes_factors
from pymc_razor.comparison.ranking import rank_models
from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.history import versions
from pymc_razor.estimators.methods import BUDGET
from pymc_razor.estimators.run import EvidenceRun, warn_about
from pymc_razor.execution.progress import progress
from pymc_razor.execution.quiet import quietly
from pymc_razor.formulas.coding import refuse_unidentified
from pymc_razor.formulas.default_priors import SHARED, DefaultPriors
from pymc_razor.formulas.terms import NULL, Formula, Term, read_formula, sub_models
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.results import Effects, Evidence

# The most sub-models: under the default priors, and where each is compiled and fitted by itself.
MOST_DIRECT, MOST_FITTED = 4096, 256
# With any other option the models go to `compare`.
DIRECT_OPTIONS = {"precision", "budget", "random_seed", "progressbar", "cores"}


class _Models(Mapping[str, Any]):
    """Models that are each built when they are first asked for."""

    def __init__(self, terms: Mapping[str, Sequence[Term]], build: Callable[[Sequence[Term]], Any]) -> None:
        self._terms, self._build, self._built = terms, build, dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        if name not in self._built:
            self._built[name] = self._build(self._terms[name])
        return self._built[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def __repr__(self) -> str:
        return f"{len(self)} models, by the names of the table's rows"


def _bambi_builder(formula: Formula, family: Any, priors: object) -> Callable[[Sequence[Term]], Any]:
    import bambi as bmb

    names = ["Intercept", *(term.name for term in (*formula.common, *formula.grouped))]
    wildcards = dict.fromkeys((t.name for t in formula.common), "common") | {
        t.name: "group_specific" for t in formula.grouped
    }
    given = priors if isinstance(priors, Mapping) else {}
    if lacking := [name for name in names if name not in given and wildcards.get(name) not in given]:
        raise RazorError(
            f"`priors` must be a dict with a prior for {quoted(lacking)}, such as bambi.Prior('Normal', mu=0, "
            "sigma=1). There are defaults for the Gaussian family alone, and Bambi's own are not meant for Bayes "
            "factors."
        )

    def build(terms: Sequence[Term]) -> Any:
        absent = set(names[1:]) - {term.name for term in terms}
        sources = ["1", *(term.source for term in terms), *(offset.source for offset in formula.offsets)]
        own = {name: prior for name, prior in given.items() if name not in absent}
        return bmb.Model(
            f"{formula.response} ~ {' + '.join(sources)}", formula.data, family, own, extra_namespace=formula.namespace
        )

    return build


def _compare_directly(
    priors: DefaultPriors,
    models: Mapping[str, Sequence[Term]],
    *,
    precision: float = 0.05,
    budget: float = BUDGET,
    random_seed: Any = None,
    progressbar: bool = True,
    cores: int = 1,
) -> pd.DataFrame:
    precision, budget = as_positive("precision", precision), as_positive("budget", budget)
    entropy, runs = int(as_generator(random_seed).integers(2**63)), dict[str, EvidenceRun]()
    facts = versions() | {"random_seed": seed_in_words(random_seed)}
    with quietly(), progress("effects", progressbar) as report:
        for name, terms in models.items():
            report(f"{len(runs)} of {len(models)} models", len(runs) / len(models))
            found = priors.integral(terms, precision, Budget(budget), stream_of(entropy, name))
            flags, scale = found.diagnostics, SharedScale(SHARED)
            runs[name] = EvidenceRun(
                Evidence(
                    found.log_value, found.error, found.method, not flags, flags, {}, "", provenance=facts, shared=scale
                )
            )
    for name, run in runs.items():
        warn_about(run, f"The evidence of {name!r}")
    return rank_models(runs, dict.fromkeys(runs, 0.0), NULL)


def effects(
    formula: str,
    data: pd.DataFrame,
    *,
    family: Any = "gaussian",
    priors: Mapping[str, Any] | None = None,
    scales: Mapping[str, float] | None = None,
    keep: Sequence[str] = (),
    **options: Any,
) -> Effects:
    """Compare every sub-model of a formula: an ANOVA, repeated measures, an ANCOVA or a regression.

    A sub-model keeps the main effects of its interactions. Under the Gaussian family the priors are the
    default ones of Rouder et al. (2012), as in JASP and R's BayesFactor. They depend neither on units nor
    on a reference level.

    Parameters
    ----------
    formula : str
        As in Bambi, such as ``"y ~ a * b + (1|subject)"``. Text, categories and booleans are factors, and
        ``C(dose)`` makes one of numbers. Group terms are in every model.
    data : pandas.DataFrame
        It must have no missing values in the columns that the formula names.
    family : str or bambi.Family, default "gaussian"
        Any other needs `priors`.
    priors : dict of str to bambi.Prior, optional
        A prior for the intercept and for every term, in place of the default ones.
    scales : dict of str to float, optional
        The scales r of the default priors: ``"factors"`` (0.5), ``"groups"`` (1) and ``"numeric"`` (0.354),
        or one factor's or group's by its term's name.
    keep : sequence of str, optional
        Terms that are in every model, the null included, and in no name.
    **options : dict
        Passed to `compare`.

    Returns
    -------
    Effects
        The comparison against the row ``"null"``, the matched inclusion Bayes factors, and the models.

    References
    ----------
    Rouder, J. N., Morey, R. D., Speckman, P. L. and Province, J. M. (2012). Default Bayes factors for ANOVA
    designs. *Journal of Mathematical Psychology* 56, 356-374.

    Examples
    --------
    >>> import pandas as pd
    >>> data = pd.DataFrame({"dose": ["low"] * 4 + ["high"] * 4, "y": [1.1, 0.4, 1.6, 0.9, 2.8, 3.3, 2.1, 3.0]})
    >>> list(effects("y ~ dose", data).table.index)
    ['dose', 'null']
    """
    refuse_unknown(options)
    caller = getattr(inspect.currentframe(), "f_back", None)
    parsed = read_formula(formula, data, caller.f_globals | dict(caller.f_locals) if caller else {})
    refuse_unidentified(parsed)
    named = as_names("keep", keep, [term.name for term in (*parsed.common, *parsed.grouped)], "a term of the formula")
    kept = [t for t in parsed.common if any(k.name in named and (k is t or k.contains(t)) for k in parsed.common)]
    if not (tested := [term for term in parsed.common if term not in kept]):
        raise RazorError("The formula has no term to test. Group terms, and those in `keep`, are in every model.")
    is_default = priors is None and isinstance(family, str) and family == "gaussian"
    if scales is not None and not is_default:
        raise RazorError("`scales` belongs to the default priors. Leave it out, or leave out `priors` and `family`.")
    is_direct = is_default and options.keys() <= DIRECT_OPTIONS
    sets = sub_models(tested, MOST_DIRECT if is_direct else MOST_FITTED)
    whole = {name: (*kept, *terms, *parsed.grouped) for name, terms in sets.items()}
    default = DefaultPriors(parsed, scales) if is_default else None
    models = _Models(whole, default.model if default else _bambi_builder(parsed, family, priors))
    table = (
        _compare_directly(default, whole, **options)
        if default and is_direct
        else compare(models, reference=NULL, **options)
    )
    always = ", ".join(term.name for term in (*kept, *parsed.grouped))
    table.attrs["reference"] = (
        f"the null model of {parsed.response}, which has only the intercept{f' and {always}' * bool(always)}"
    )
    own = {"priors": default.in_words(), "shared": ""} if default else {}
    table.attrs["provenance"] = {name: facts | own for name, facts in table.attrs["provenance"].items()}
    terms = {name: [term.name for term in some] for name, some in sets.items()}
    return Effects(table, inclusion_bayes_factors(table, terms, matched=True), models)
