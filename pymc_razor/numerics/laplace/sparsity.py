"""Which outputs of a function depend on which inputs, found from its values alone."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pymc_razor.array_types import Array

# Each round of the search cuts a block of inputs into this many.
BRANCHES = 8
# Numbers in one batch of trials: 32 MB.
LARGEST_BATCH = 2**22


class TooDense(Exception):
    """Some output depends on more inputs than was allowed."""


def colour_columns(pattern: sparse.csr_array) -> Array:
    """A colour for each column, such that no two columns of one colour have an entry in the same row.

    All the columns of one colour can be changed at once, and each row still shows the effect of only one.
    """
    count = pattern.shape[1]
    widest = np.diff(pattern.indptr).max(initial=0)
    if widest > count / 2:
        return np.arange(count)
    entries, colours = pattern.tocoo(), np.full(count, -1)
    # Long columns come first, and so get colours of their own. Ties are broken at random, which keeps rounds few.
    rank = np.argsort(np.lexsort([np.random.default_rng(0).random(count), -np.bincount(entries.col, minlength=count)]))
    rows, columns = entries.row, entries.col
    while (is_open := colours < 0).any():
        colour, row, column = colours.max() + 1, rows, columns
        while is_open.any():
            first = np.full(pattern.shape[0], count)
            np.minimum.at(first, row, rank[column])
            wins = is_open & (np.bincount(column[first[row] < rank[column]], minlength=count) == 0)
            is_taken = np.bincount(row[wins[column]], minlength=pattern.shape[0]) > 0
            colours[wins] = colour
            is_open &= ~wins & (np.bincount(column[is_taken[row]], minlength=count) == 0)
            row, column = row[is_open[column]], column[is_open[column]]
        rows, columns = rows[colours[columns] < 0], columns[colours[columns] < 0]
    return colours


def find_pattern(
    changes: Callable[[Array], Array], outputs: int, inputs: int, most_per_row: float = np.inf
) -> sparse.csr_array:
    """The boolean matrix that has an entry wherever an output depends on an input.

    Blocks of inputs are cut finer and finer, and blocks that no output shares are tried together. So the number of
    trials grows only as the logarithm of the number of inputs.

    Parameters
    ----------
    changes
        Takes masks of shape (trial, input), and says for each trial which outputs change if those inputs do.
    most_per_row
        `TooDense` is raised as soon as an output is seen to depend on more inputs than this.
    """
    width = BRANCHES ** int(np.ceil(np.log(max(inputs, 2)) / np.log(BRANCHES) - 1e-9))
    pattern = sparse.csr_array(np.ones((outputs, 1), bool))
    while width > 1:
        width //= BRANCHES
        colours, blocks, entries = colour_columns(pattern), np.arange(inputs) // width, pattern.tocoo()
        trial_of = colours[blocks // BRANCHES] * BRANCHES + blocks % BRANCHES
        trials, found = np.unique(trial_of), []
        for some in np.array_split(trials, min(len(trials), 1 + len(trials) * (outputs + inputs) // LARGEST_BATCH)):
            for trial, changed in zip(some, changes(some[:, None] == trial_of), strict=True):
                hit = (colours[entries.col] == trial // BRANCHES) & changed[entries.row]
                found.append([entries.row[hit], entries.col[hit] * BRANCHES + trial % BRANCHES])
        rows, columns = np.hstack(found)
        real = columns <= blocks[-1]
        pattern = sparse.csr_array((real[real], (rows[real], columns[real])), shape=(outputs, blocks[-1] + 1))
        if np.diff(pattern.indptr).max(initial=0) > most_per_row:
            raise TooDense
    return pattern


def differs(new: Array, old: Array) -> Array:
    """Where two arrays differ by more than rounding could make them."""
    return ~((new == old) | (np.abs(new - old) < 1e-12 * np.abs(old)) | (np.isnan(new) & np.isnan(old)))
