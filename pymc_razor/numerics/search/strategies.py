"""The strategies by which peaks are looked for, in the order in which they are used."""

from collections.abc import Callable

from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.far_peaks import follow_the_data
from pymc_razor.numerics.search.modes import Search, find_modes


def climb_from_prior(task: SearchTask, found: Search) -> Search:
    """Climb from the hints, from the prior's own draws and from draws of the search density."""
    return find_modes(task.target, task.search_density, task.hints, task.budget, task.rng, task.clues.draws)


STRATEGIES: list[Callable[[SearchTask, Search], Search]] = [climb_from_prior, follow_the_data]
"""Each takes what the earlier ones found, and returns all that is known after its own search."""


def search(task: SearchTask) -> Search:
    """The peaks that all the strategies find between them."""
    found = Search((), False, task.search_density.centre)
    for strategy in STRATEGIES:
        found = strategy(task, found)
    return found
