"""The quadrature of `Line` and the solve of `Dual` for a single row, compiled by numba, as a sampler's steps need them.

They handle the ordinary case, on panels that were laid beforehand. Wherever they give NaN, the general code decides.
"""

import numba
import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.line import NEGLIGIBLE, OVERSHOOT, TOLERANCE
from pymc_razor.numerics.exponential_family.pieces import CHILDREN, NODES

MOST_STEPS = 60
_compiled = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _heights(table: Array, multipliers: Array, heights: Array) -> tuple[float, float]:
    """Fill in a panel's log integrand. Returns its highest node, and how high a peak between the nodes could be."""
    for node in range(NODES + 2):
        heights[node] = table[0, node]
    for k in range(len(multipliers)):
        for node in range(NODES + 2):
            heights[node] += multipliers[k] * table[1 + k, node]
    top = peak = -np.inf
    for node in range(1, NODES + 1):
        left, here, right = heights[node - 1], heights[node], heights[node + 1]
        top = max(top, here)
        fall = here - min(left, right)
        if here > left and here >= right and 2 < fall < np.inf:
            peak = max(peak, here + OVERSHOOT * fall)
    return top, peak


@_compiled
def moments(panels: Array, links: Array, multipliers: Array) -> Array:
    """ln Z, the means and the raveled covariance in one vector, from the arrays of `Line.laid_out`."""
    count, roots, heights = len(multipliers), int(links[-1, 0]), np.empty(NODES + 2)
    sums, values, centre = np.zeros((1 + count, 1 + count)), np.empty((1 + count, NODES)), np.zeros(count)
    waiting, reaches = np.empty(roots + 16 * CHILDREN, np.int64), np.empty(roots + 16 * CHILDREN)
    result, size, highest, first, last = np.full(1 + count + count**2, np.nan), 0, -np.inf, 0, roots
    level = np.nan
    while True:
        # New panels go onto the stack with the highest on top, so that the others are judged against most of the mass.
        bottom = size
        for panel in range(first, last):
            top, peak = _heights(panels[panel], multipliers, heights)
            highest, reach, place = max(highest, top), max(top, peak), size
            if not reach < np.inf:
                return result
            if reach + links[panel, 1] > highest - NEGLIGIBLE:
                while place > bottom and reaches[place - 1] > reach:
                    waiting[place], reaches[place], place = waiting[place - 1], reaches[place - 1], place - 1
                waiting[place], reaches[place], size = panel, reach, size + 1
        first = last = 0
        if not size:
            break
        size -= 1
        panel, table = waiting[size], panels[waiting[size]]
        if reaches[size] + links[panel, 1] <= highest - NEGLIGIBLE:
            continue
        top, peak = _heights(table, multipliers, heights)
        is_rough = peak > highest - NEGLIGIBLE
        if not is_rough:
            if level != level:
                level = top
                centre[:] = table[1 : 1 + count, 1 + np.argmax(heights[1:-1])]
            for node in range(NODES):
                values[0, node] = np.exp(heights[1 + node] - level)
            mass = sums[0, 0]
            for k in range(1 + count):
                total = odd = even = largest = 0.0
                for node in range(NODES):
                    gap = table[k, 1 + node] - centre[k - 1] if k else 1.0
                    values[k, node], largest = values[0, node] * gap, max(largest, abs(gap))
                    total += values[k, node] * table[-3, node]
                    odd, even = odd + values[k, node] * table[-2, node], even + values[k, node] * table[-1, node]
                mass += total * (k == 0)
                is_rough |= not abs(odd) + abs(even) <= TOLERANCE * mass * largest
        if links[panel, 0] < -1 or (is_rough and links[panel, 0] < 0):
            return result
        if is_rough:
            first, last = int(links[panel, 0]), int(links[panel, 0]) + CHILDREN
            continue
        for i in range(1 + count):
            for j in range(i + 1):
                for node in range(NODES):
                    sums[i, j] += values[i, node] * table[-3, node] * (table[j, 1 + node] - centre[j - 1] if j else 1.0)
    result[0] = level + np.log(sums[0, 0])
    for i in range(count):
        result[1 + i] = centre[i] + sums[1 + i, 0] / sums[0, 0]
        for j in range(i + 1):
            covariance = (sums[1 + i, 1 + j] - sums[1 + i, 0] * sums[1 + j, 0] / sums[0, 0]) / sums[0, 0]
            result[1 + count + i * count + j] = result[1 + count + j * count + i] = covariance
    return result


@_compiled
def inverse(covariance: Array, count: int) -> Array:
    """Of a raveled covariance, by sweeping. It is NaN if the features are nearly dependent."""
    a = covariance.copy()
    for k in range(count):
        pivot = a[k * count + k] if a[k * count + k] > 1e-6 * covariance[k * count + k] else np.nan
        a[k * count + k] = 1.0
        for j in range(count):
            a[k * count + j] /= pivot
        for i in range(count):
            if i != k:
                factor, a[i * count + k] = a[i * count + k], 0.0
                for j in range(count):
                    a[i * count + j] -= factor * a[k * count + j]
    return a


@_compiled
def _gain(row: Array, multipliers: Array, means: Array) -> float:
    gain = -row[0]
    for k in range(len(means)):
        gain += multipliers[k] * means[k]
    return gain


@_compiled
def solve(panels: Array, links: Array, anchors: Array, means: Array) -> Array:
    """The multipliers, by Newton's method from the best of the `anchors`: rows of `moments`, then multipliers."""
    count, best, gain = len(means), 0, -np.inf
    for i in range(len(anchors)):
        own = _gain(anchors[i], anchors[i, -count:], means)
        if own > gain:
            best, gain = i, own
    at, multipliers, step = anchors[best, :-count].copy(), anchors[best, -count:].copy(), np.zeros(count)
    length = decrement = 1.0
    for _ in range(MOST_STEPS):
        if length == 1:
            precision, decrement = inverse(at[1 + count :], count), 0.0
            for i in range(count):
                step[i] = 0.0
                for j in range(count):
                    step[i] += precision[i * count + j] * (means[j] - at[1 + j])
                decrement += step[i] * (means[i] - at[1 + i])
            if not decrement > 1e-12:
                # A last step squares what is left. Means at the edge of the possible need ever longer steps.
                is_settled = np.abs(step).max() < 1e-3 * (1 + np.abs(multipliers).max())
                return multipliers + step * (1.0 if is_settled else np.nan)
        trial = multipliers + length * step
        found = moments(panels, links, trial)
        new = _gain(found, trial, means)
        if new > gain + 1e-4 * length * decrement - 1e-13 * (1 + abs(found[0])):
            at, multipliers, gain, length = found, trial, new, 1.0
        else:
            length /= 3
    return means * np.nan
