"""`Canonical`: the family base(x) exp(multipliers . features(x)) / Z."""

from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt

from pymc_razor.array_types import Tensor
from pymc_razor.priors.maxent.family import Family


class Canonical:
    """The distributions of most entropy, relative to a base, for given means of some features.

    Each is base(x) exp(multipliers . features(x)) / Z (Brewer 2026, Eq. 3). The methods take numbers or
    tensors whose last axis runs over the features, and return differentiable tensors. Numbers that no
    distribution has raise an error. Such values of a tensor give NaN, or ``inf`` for ln Z.

    Parameters
    ----------
    features : callable
        A function of a tensor that returns one feature or a list of them.
    base : TensorVariable
        An unnamed PyMC distribution with fixed parameters. It may be ``Flat`` or ``HalfFlat``. If it is a
        vector the features see all of it. It must then be discrete with at most 2^20 outcomes, or have
        independent entries and features that are sums over them, or have at most three entries.

    Raises
    ------
    RazorError
        If the features are linearly dependent, or Z is never finite.
    UnsupportedModelError
        If the base is too large.

    References
    ----------
    Brewer, B. J. (2026). Bayesian hierarchical models and the maximum entropy principle. arXiv:2603.10252.

    Examples
    --------
    >>> die = Canonical(lambda k: k, base=pm.DiscreteUniform.dist(1, 6))
    >>> die.multipliers([4.5]).eval().round(4)
    array([0.371])
    """

    def __init__(self, features: Callable[[Tensor], Any], base: Tensor) -> None:
        self._family = Family(features, base)

    def log_partition(self, multipliers: Any) -> Tensor:
        """ln Z, the log of the constant that normalises the distribution.

        Parameters
        ----------
        multipliers : list or tensor_like
            One for each feature, on the last axis. Leading axes are a batch.

        Returns
        -------
        TensorVariable
            One value for each row of multipliers.

        Examples
        --------
        >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
        >>> positive.log_partition([-2.0]).eval().round(4).item()  # ln(1 / 2)
        -0.6931
        """
        return self._family.formulas.log_partition(self._family.as_parameters("multipliers", multipliers))

    def means(self, multipliers: Any) -> Tensor:
        """The expected features, which are the gradient of ln Z.

        Parameters
        ----------
        multipliers : list or tensor_like
            One for each feature, on the last axis. Leading axes are a batch.

        Returns
        -------
        TensorVariable
            The means, with the shape of the multipliers.

        Examples
        --------
        >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
        >>> positive.means([-2.0]).eval()
        array([0.5])
        """
        return self._family.formulas.means(self._family.as_parameters("multipliers", multipliers))

    def fisher(self, multipliers: Any) -> Tensor:
        """The Fisher information about the multipliers in one draw, which is the features' covariance.

        Parameters
        ----------
        multipliers : list or tensor_like
            One for each feature, on the last axis. Leading axes are a batch.

        Returns
        -------
        TensorVariable
            A matrix on the last two axes, for each row of multipliers.

        Examples
        --------
        >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
        >>> positive.fisher([-2.0]).eval()
        array([[0.25]])
        """
        return self._family.formulas.fisher(self._family.as_parameters("multipliers", multipliers))

    def entropy(self, multipliers: Any) -> Tensor:
        """The entropy relative to the base, ln Z - multipliers . means. Under a flat base it is the usual entropy.

        Parameters
        ----------
        multipliers : list or tensor_like
            One for each feature, on the last axis. Leading axes are a batch.

        Returns
        -------
        TensorVariable
            One value for each row of multipliers.

        Examples
        --------
        >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
        >>> positive.entropy([-1.0]).eval().round(4).item()
        1.0
        """
        formulas, rows = self._family.formulas, self._family.as_parameters("multipliers", multipliers)
        # A feature whose multiplier is zero adds nothing, even if its mean is infinite.
        return formulas.log_partition(rows) - pt.switch(pt.eq(rows, 0), 0, rows * formulas.means(rows)).sum(axis=-1)

    def multipliers(self, means: Any) -> Tensor:
        """The multipliers for which the features have these means.

        Parameters
        ----------
        means : list or tensor_like
            One for each feature, on the last axis. Leading axes are a batch.

        Returns
        -------
        TensorVariable
            The multipliers, with the shape of the means.

        Examples
        --------
        >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
        >>> positive.multipliers([0.5]).eval()
        array([-2.])
        """
        return self._family.formulas.multipliers(self._family.as_parameters("means", means))

    def __repr__(self) -> str:
        family = self._family
        kind = "discrete" if family.is_discrete else "continuous"
        return f"<Canonical: {family.count} feature(s) on a {kind} base of shape {family.shape}>"


def family_of(given: object) -> Family:
    if not isinstance(given, Canonical):
        raise TypeError(f"`family` must be a Canonical, not {type(given).__name__}.")
    return given._family
