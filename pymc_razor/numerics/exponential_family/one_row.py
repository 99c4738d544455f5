"""The quadrature of `Line` and the solve of `Dual` for a single row, compiled by numba, as a sampler's steps need them.

They handle the ordinary case, on panels that were laid beforehand. Wherever they give NaN, the general code decides.
"""

import numba
import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.dual import RULE_STEPS
from pymc_razor.numerics.exponential_family.line import NEGLIGIBLE, OVERSHOOT, TOLERANCE
from pymc_razor.numerics.exponential_family.pieces import CHILDREN, NODES

MOST_STEPS = 60
REACH = 64.0
_compiled = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _exp(x: float) -> float:
    """To 13 digits up to `REACH` from zero, and level beyond. Unlike a call of the C library, it is vectorised."""
    y = (x if x > -REACH else -REACH) / 512
    y = y if y < REACH / 512 else REACH / 512
    high = 1 / 720 + y * (1 / 5040 + y * (1 / 40320 + y * (1 / 362880 + y / 3628800)))
    return (1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * high)))))) ** 512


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
            if top > level + REACH:
                return result
            for node in range(NODES):
                values[0, node] = _exp(heights[1 + node] - level)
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
def _newton_step(at: Array, means: Array, step: Array) -> float:
    """Fill in the step towards `means` from where `moments` gave `at`. Returns its squared length in deviations."""
    count = len(means)
    precision, decrement = inverse(at[1 + count : 1 + count + count**2], count), 0.0
    for i in range(count):
        step[i] = 0.0
        for j in range(count):
            step[i] += precision[i * count + j] * (means[j] - at[1 + j])
        decrement += step[i] * (means[i] - at[1 + i])
    return decrement


@_compiled
def _steps_on_rule(rule: Array, anchor: Array, means: Array) -> Array:
    """The change of an anchor's multipliers that gives the `means`, as far as its row of `Dual.anchor_rules` shows."""
    count, size = len(means), rule.shape[1]
    at, total, step, weights = anchor.copy(), np.zeros(count), np.empty(count), np.empty(size)
    for _ in range(RULE_STEPS):
        decrement = _newton_step(at, means, step)
        total += step / max(np.sqrt(decrement), 1.0)
        if not decrement > 1e-10:
            break
        for node in range(size):
            weights[node] = rule[0, node]
        for k in range(count):
            for node in range(size):
                weights[node] += total[k] * rule[1 + k, node]
        mass = 0.0
        for node in range(size):
            weights[node] = _exp(weights[node])
            mass += weights[node]
        for i in range(count):
            for j in range(i + 1):
                first = second = 0.0
                for node in range(size):
                    first += weights[node] * rule[1 + i, node]
                    second += weights[node] * rule[1 + i, node] * rule[1 + j, node]
                at[1 + i] = anchor[1 + i] + first / mass
                covariance = (second - first * (at[1 + j] - anchor[1 + j])) / mass
                at[1 + count + i * count + j] = at[1 + count + j * count + i] = covariance
    return total


@_compiled
def solve(panels: Array, links: Array, anchors: Array, rules: Array, means: Array) -> Array:
    """The `moments` and the multipliers, as in a row of the `anchors`, by Newton's method from the best of those."""
    count, best, gain = len(means), 0, -np.inf
    for i in range(len(anchors)):
        own = -anchors[i, 0]
        for k in range(count):
            own += anchors[i, k - count] * means[k]
        if own > gain:
            best, gain = i, own
    at, multipliers = anchors[best, :-count], anchors[best, -count:]
    step, length, decrement = _steps_on_rule(rules[best], at, means), 1.0, 0.0
    for _ in range(MOST_STEPS):
        trial = multipliers + length * step
        found = moments(panels, links, trial)
        new = (trial * means).sum() - found[0]
        if new > gain + 1e-4 * length * decrement - 1e-13 * (1 + abs(found[0])):
            at, multipliers, gain = found, trial, new
        elif decrement:
            length /= 3
            continue
        is_last, length, decrement = 0 < decrement < 1e-12, 1.0, _newton_step(at, means, step)
        if is_last or not decrement > 1e-16:
            # A last step squares what is left. Means at the edge of the possible need ever longer steps.
            if not np.abs(step).max() < 1e-3 * (1 + np.abs(multipliers).max()):
                break
            result = np.concatenate((at, multipliers + step))
            result[0], result[1 : 1 + count] = at[0] + (step * means).sum(), means
            return result
    return np.full(anchors.shape[1], np.nan)
