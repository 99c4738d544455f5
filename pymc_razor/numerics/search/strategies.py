"""The strategies by which peaks are looked for, in the order in which they are used."""

from collections.abc import Callable

from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.discrete import with_discrete_held
from pymc_razor.numerics.search.far_peaks import follow_the_data
from pymc_razor.numerics.search.many_dimensions import climb_lightly
from pymc_razor.numerics.search.modes import Search, find_modes
from pymc_razor.numerics.search.structure import climb_components, follow_symmetries
from pymc_razor.numerics.search.sweeping import scan_coordinates


def climb_from_prior(task: SearchTask, found: Search) -> Search:
    """Climb from the hints, from the prior's own draws and from draws of the search density."""
    return find_modes(task, found, task.clues.draws)


STRATEGIES: list[Callable[[SearchTask, Search], Search]] = [
    climb_from_prior,
    climb_lightly,
    follow_the_data,
    climb_components,
    scan_coordinates,
    follow_symmetries,
]
"""Each takes what the earlier ones found, and returns all that is known after its own search.

They see only continuous coordinates. Discrete ones are held at several values in turn.
"""


def search(task: SearchTask) -> Search:
    """The peaks that all the strategies find between them."""
    if task.target.discrete_axes:
        return with_discrete_held(task, search)
    found = Search((), task.search_density.centre, is_lumpy=bool(task.target.lumpy))
    for strategy in STRATEGIES:
        found = strategy(task, found)
    return found
