"""`register_information`: a closed form for a distribution of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pytensor.graph.op import Op

from pymc_razor.array_types import Tensor
from pymc_razor.errors import RazorError
from pymc_razor.information.terms import Term, closed_form, matrix_terms

Formula = TypeVar("Formula", bound=Callable[..., Sequence[Sequence[Any]]])
REGISTERED: set[type] = set()
"""The Ops whose formula is a user's."""


def _op_type(distribution: Any) -> type:
    found = type(distribution.owner.op) if getattr(distribution, "owner", None) else distribution
    found = getattr(found, "rv_type", found)
    if not (isinstance(found, type) and issubclass(found, Op) and hasattr(found, "dist_params")):
        raise TypeError(
            f"Expected a PyMC distribution class, its Op's class, or a variable that has it, not {distribution!r}."
        )
    if found.__name__ in ("CustomDistRV", "RandomVariable", "SymbolicRandomVariable"):
        raise TypeError("That class covers many distributions. Pass the variable that your CustomDist made.")
    return found


def register_information(distribution: Any) -> Callable[[Formula], Formula]:
    """Give a distribution a closed form for its Fisher information, in place of quadrature.

    The decorated function takes the distribution's scalar parameters as tensors, in the order of its
    ``logp``. It returns the information in one draw as a symmetric nested list of tensors or numbers.
    The formula is compared with quadrature on a few rows, and set aside with a warning if they differ.

    Parameters
    ----------
    distribution : type or TensorVariable
        A PyMC distribution class, the class of its Op, or a variable. Each ``pm.CustomDist`` is a
        distribution of its own, so pass the variable that it returns.

    Returns
    -------
    callable
        A decorator, which registers a formula and returns it unchanged.

    Examples
    --------
    >>> def logp(y, sigma):
    ...     return pm.math.log(y / sigma**2) - y**2 / (2 * sigma**2)
    >>> with pm.Model() as rayleigh:
    ...     y = pm.CustomDist("y", pm.HalfFlat("sigma"), logp=logp, observed=[0.7, 1.9, 1.2])
    >>> @register_information(y)
    ... def _(sigma):
    ...     return [[4 / sigma**2]]
    >>> fisher_information(rayleigh)({"sigma": 2.0})
    array([[3.]])
    """
    op_type = _op_type(distribution)

    def register(formula: Formula) -> Formula:
        REGISTERED.add(op_type)

        @closed_form.register(op_type)
        def terms(op: Any, *parameters: Tensor) -> list[Term]:
            matrix, size = formula(*parameters), len(parameters)
            if any(op.ndims_params) or len(matrix) != size or any(len(row) != size for row in matrix):
                raise RazorError(
                    f"The information registered for {op_type.__name__} must be a {size} x {size} nested list, for "
                    f"its {size} parameters, and those must be scalars."
                )
            return matrix_terms(lambda i, j: matrix[i][j], parameters)

        return formula

    return register
