"""The compiled forward and backward recursions, on a graph given as an edge list.

Shapes: T steps, S states, E edges, W windows (the columns of the loss), M draws.

The edges into state s are ``first[s]:first[s + 1]``, from the states `source`, which is None if each state leads to
all. Their probabilities are (T, E, M), where row t governs the move from step t to t + 1, or (1, E, M) if they never
change; the start laws are (T or 1, S, M) too. State s pays column ``window[s]`` of the loss. For a few states `window`
is a tuple, whose length numba compiles in, so that the loops unroll. A kernel with arguments `draws` and `wide` handles
the draws in ``range(*draws)`` eight at a time, or just one if `wide` is None: see `simd`.
"""

from math import factorial
from typing import Any

import numpy as np
from numba import njit

from skmarkov._compiled import compiled, reordering
from skmarkov._recursions.simd import WIDTH, constant, larger, load, nonzero_or, position, power_of_two, smaller, store
from skmarkov._typing import Array

# Underflow loses at most 1e-307 of a step's weight. While every predicted probability stays above TINY, that is
# under 1e-167 of the filter, and so under 1e-27 of the next predicted probability.
TINY = 1e-140
_STEEPEST = 320.0  # exp of minus this is above TINY

_ROUNDER = 1.5 * 2.0**52
_TAYLOR = tuple(1 / factorial(i) for i in range(11, -1, -1))


@compiled
def scaled_block(
    source: Array | None,
    first: Array,
    window: Any,
    chain: tuple,
    loss: Array,
    beta: float,
    restart: Array,
    laws: tuple,
    factors: tuple,
    scratch: Array,
    zeros: bool | None,
) -> float:
    """Run `scaled_forward` on exp(-beta * loss) (T, W, M), as many steps at a time as fit in `scratch`.

    `factors` gets `norm` and `shift` (T, M): a step's factor of Z is ``norm * exp(shift)``.
    Return the lowest probability met. If `zeros` is not None, exact zeros do not count, and a factor so small that
    it could make one by underflow gives 0.
    """
    n_steps, n_windows, n_draws = loss.shape
    probability, start = chain
    predicted, filtered = laws
    norm, shift = factors
    if zeros is not None and _has_between(probability.reshape(-1), 0.0, TINY):
        return 0.0
    lowest = np.ones(n_draws)
    step = (len(scratch) - WIDTH) // (n_windows * n_draws)
    split = n_draws - n_draws % WIDTH
    for begin in range(0, n_steps, step):
        rows = slice(begin, begin + step)
        size = loss[rows].size
        weight = scratch[:size].reshape(-1, n_windows, n_draws)
        relative_logs(window, loss[rows], beta, weight, shift[rows], (0, split), True)
        for m in range(split, n_draws):
            relative_logs(window, loss[rows], beta, weight, shift[rows], (m, m + 1), None)
        if zeros is not None and _has_between(scratch[:size], -np.inf, -_STEEPEST):
            return 0.0
        exponentiate(scratch[: size + -size % WIDTH])
        moves = probability[begin * (len(probability) > 1) :], start[begin * (len(start) > 1) :]
        kept = begin * (len(predicted) > 1)
        own = predicted[kept:], filtered[kept:]
        results = norm[rows], lowest
        scaled_forward(source, first, window, moves, weight, restart[rows], own, results, (0, split), True, zeros)
        for m in range(split, n_draws):
            scaled_forward(source, first, window, moves, weight, restart[rows], own, results, (m, m + 1), None, zeros)
    least = 1.0
    for m in range(n_draws):
        least = smaller(least, lowest[m])
    return least


@compiled
def _has_between(values: Array, low: float, high: float) -> bool:
    count = 0
    for i in range(len(values)):
        count += (low < values[i]) & (values[i] < high)
    return count > 0


@compiled
def relative_logs(
    window: Any, loss: Array, beta: float, logs: Array, shift: Array, draws: tuple, wide: bool | None
) -> None:
    """Split -beta * loss (T, W, M) into `shift` (T, M), its largest window, and the remaining `logs`."""
    n_windows = len(window) if isinstance(window, tuple) else loss.shape[1]
    for t in range(len(loss)):
        for draw in _each(draws, wide):
            m = position(draw, wide)
            least = constant(1e300, m)
            for w in range(n_windows):
                least = smaller(load(loss, (t, w, m)), least)
            for w in range(n_windows):
                store(logs, (t, w, m), beta * (least - load(loss, (t, w, m))))
            store(shift, (t, m), -beta * least)


@compiled
def exponentiate(logs: Array) -> None:
    """Replace each x <= 0 by exp(x) within 1e-14, or by 0 below 1e-307. The length is a multiple of WIDTH."""
    for i in range(0, len(logs), WIDTH):
        at = (position(i, True),)
        x = larger(load(logs, at), -709.0)
        rounded = x * 1.4426950408889634 + _ROUNDER  # its low bits now hold k, the nearest whole number of doublings
        k = rounded - _ROUNDER
        rest = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10  # log 2 in two parts
        series = constant(0.0, at[0])
        for coefficient in _TAYLOR:
            series = series * rest + coefficient
        store(logs, at, series * power_of_two(rounded))


@reordering
def scaled_forward(
    source: Array | None,
    first: Array,
    window: Any,
    chain: tuple,
    weight: Array,
    restart: Array,
    laws: tuple,
    results: tuple,
    draws: tuple,
    wide: bool | None,
    zeros: bool | None,
) -> None:
    """Filter on probabilities, under the `chain` (edge probabilities, start laws) and weights (T, W, M).

    `laws` is (predicted, filtered), with room for T + 1 and T steps, or for one each to keep only the last
    prediction; predicted[0] holds the law of the first state on entry. `results` gets each step's normaliser (T, M),
    and the lowest normaliser or predicted probability (M,).
    """
    probability, start = chain
    predicted, filtered = laws
    norm, lowest = results
    n_states = len(window)
    keep = int(len(predicted) > 1)
    varies = int(len(probability) > 1)
    for t in range(len(weight)):
        now, after = t * keep, (t + 1) * keep
        for draw in _each(draws, wide):
            m = position(draw, wide)
            total, low = constant(0.0, m), load(lowest, (m,))
            for s in range(n_states if restart[t] else 0):
                store(predicted, (now, s, m), load(start, (t * (len(start) > 1), s, m)))
            for s in range(n_states):
                before = load(predicted, (now, s, m))
                joint = before * load(weight, (t, window[s], m))
                store(filtered, (now, s, m), joint)
                total = total + joint
                low = smaller(before if zeros is None else nonzero_or(joint, nonzero_or(before, 1.0)), low)
            inverse = 1.0 / total
            for s in range(n_states):
                inflow = constant(0.0, m)
                for i in range(n_states if source is None else first[s + 1] - first[s]):
                    e, origin = (s * n_states + i, i) if source is None else (first[s] + i, source[first[s] + i])
                    inflow += load(probability, (t * varies, e, m)) * load(filtered, (now, origin, m))
                store(predicted, (after, s, m), inflow * inverse)
            for s in range(n_states * keep):
                store(filtered, (now, s, m), load(filtered, (now, s, m)) * inverse)
            store(norm, (t, m), total)
            store(lowest, (m,), smaller(total, low))


@compiled
def scaled_backward(
    source: Array | None,
    first: Array,
    window: Any,
    probability: Array,
    laws: tuple,
    last: Array,
    results: tuple,
    draws: tuple,
    wide: bool | None,
) -> None:
    """Smooth; `last` (T,) marks the ends of sequences.

    `results` is (smoothed, flow). The first is (T + 1, S, M): zeros, and then the smoothed law of the next step. The
    expected use of each edge is added to the second, (T, E, M) by step or (1, E, M) in total, unless that is empty.
    """
    predicted, filtered = laws
    smoothed, flow = results
    n_states = len(window)
    varies = int(len(probability) > 1)
    by_step = int(len(flow) > 1)
    for t in range(len(last) - 1, -1, -1):
        for draw in _each(draws, wide):
            m = position(draw, wide)
            for s in range(n_states):
                if last[t]:
                    store(smoothed, (t, s, m), load(filtered, (t, s, m)))
                    continue
                ratio = load(smoothed, (t + 1, s, m)) * (1.0 / larger(load(predicted, (t + 1, s, m)), 1e-300))
                for i in range(n_states if source is None else first[s + 1] - first[s]):
                    e, origin = (s * n_states + i, i) if source is None else (first[s] + i, source[first[s] + i])
                    used = load(filtered, (t, origin, m)) * load(probability, (t * varies, e, m)) * ratio
                    store(smoothed, (t, origin, m), load(smoothed, (t, origin, m)) + used)
                    if len(flow):
                        store(flow, (t * by_step, e, m), load(flow, (t * by_step, e, m)) + used)


@compiled
def total_evidence(norm: Array, shift: Array) -> Array:
    """Return the sum (M,) over the steps of log(norm) + shift, with one logarithm for all, as norm >= TINY."""
    product, total = np.ones(norm.shape[1]), np.zeros(norm.shape[1])
    for t in range(len(norm)):
        for m in range(len(total)):
            value = product[m] * norm[t, m]
            is_low, is_high = value < TINY, value > 1 / TINY  # a move with a density can take it above 1
            product[m] = value * (1 / TINY if is_low else TINY if is_high else 1.0)
            total[m] += shift[t, m] + (np.log(TINY) if is_low else -np.log(TINY) if is_high else 0.0)
    for m in range(len(total)):
        total[m] += np.log(product[m])
    return total


@compiled
def log_forward(
    source: Array, first: Array, window: Array, chain: tuple, weight: Array, restart: Array, laws: tuple
) -> Array:
    """Filter on logarithms, which is slower but never underflows; return the log normalisers (T, M)."""
    probability, start = chain
    predicted, filtered = laws
    n_steps, _, n_draws = weight.shape
    n_states = len(window)
    keep = int(len(predicted) > 1)
    varies = int(len(probability) > 1)
    norm = np.empty((n_steps, n_draws))
    for t in range(n_steps):
        now, after = t * keep, (t + 1) * keep
        for m in range(n_draws):
            total = -np.inf
            for s in range(n_states):
                if restart[t]:
                    predicted[now, s, m] = start[t * (len(start) > 1), s, m]
                filtered[now, s, m] = predicted[now, s, m] + weight[t, window[s], m]
                total = _log_add(total, filtered[now, s, m])
            norm[t, m] = total
            for s in range(n_states):  # an impossible row is passed over, so that later rows still get a score
                filtered[now, s, m] = filtered[now, s, m] - total if total > -np.inf else predicted[now, s, m]
            for s in range(n_states):
                total = -np.inf
                for e in range(first[s], first[s + 1]):
                    total = _log_add(total, filtered[now, source[e], m] + probability[t * varies, e, m])
                predicted[after, s, m] = total
    return norm


@compiled
def log_backward(source: Array, first: Array, probability: Array, laws: tuple, last: Array, results: tuple) -> None:
    """Smooth as `scaled_backward` does, from log probabilities and the laws of `log_forward`."""
    predicted, filtered = laws
    smoothed, flow = results
    varies = int(len(probability) > 1)
    by_step = int(len(flow) > 1)
    for t in range(len(last) - 1, -1, -1):
        for s in range(len(first) - 1):
            for m in range(smoothed.shape[2]):
                if last[t]:
                    smoothed[t, s, m] = np.exp(filtered[t, s, m])
                elif smoothed[t + 1, s, m] > 0:
                    for e in range(first[s], first[s + 1]):
                        joint = filtered[t, source[e], m] + probability[t * varies, e, m]
                        share = np.exp(joint - predicted[t + 1, s, m])
                        smoothed[t, source[e], m] += share * smoothed[t + 1, s, m]
                        if len(flow):
                            flow[t * by_step, e, m] += share * smoothed[t + 1, s, m]


@njit(inline="always")
def _log_add(a: float, b: float) -> float:
    high, gap = max(a, b), -abs(a - b)
    return high + np.log1p(np.exp(gap)) if gap > -37 else high


@compiled
def _each(draws: tuple, wide: bool | None) -> range:
    """Return the first draw of each group; one draw is known to be alone, which spares it the loop."""
    return range(draws[0], draws[0] + 1) if wide is None else range(draws[0], draws[1], WIDTH)
