"""Compiled loops over time, on a graph given as an edge list.

Shapes: T steps, S states, E edges, W windows (the columns of the loss), M draws. Draws are the innermost axis, so
that the loops over them become vector instructions. An argument `many` is None when M is 1: numba then compiles a
second version of the same source without those loops.
"""

from math import factorial
from typing import Any

import numpy as np
from numba import njit

from skmarkov._typing import Array

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
inlined = njit(inline="always")

# Underflow loses at most 1e-307 of a step's weight. While every predicted probability stays above TINY, that is
# under 1e-167 of the filter, and so under 1e-27 of the next predicted probability.
TINY = 1e-140

_ROUNDER = 1.5 * 2.0**52
_TAYLOR = tuple(1 / factorial(i) for i in range(12, -1, -1))


@compiled
def walk(source: Array, target: Array, probability: Array, state: int, uniforms: Array) -> Array:
    """Return the edges (T,) of a random walk from `state`. Edges are sorted by source."""
    first = np.zeros(source[-1] + 2, np.intp)
    for e in range(len(source)):
        first[source[e] + 1] = e + 1
    edges = np.empty(len(uniforms), np.intp)
    for t in range(len(uniforms)):
        left = uniforms[t]
        edges[t] = first[state]
        for e in range(first[state], first[state + 1]):
            if probability[e] > 0:
                edges[t] = e
                left -= probability[e]
                if left < 0:
                    break
        state = target[edges[t]]
    return edges


@compiled
def relative_weights(loss: Array, beta: float, many: bool | None) -> tuple[Array, Array]:
    """Return exp(-beta * loss) (T, W, M) over its largest window, and the log (T, M) of that divisor."""
    n_steps, n_windows = loss.shape[:2]
    n_draws = 1 if many is None else loss.shape[2]
    weight, shift = np.empty(loss.shape), np.empty((n_steps, n_draws))
    for t in range(n_steps):
        for m in range(n_draws):
            shift[t, m] = -beta * loss[t, 0, m]
        for w in range(1, n_windows):
            for m in range(n_draws):
                shift[t, m] = max(shift[t, m], -beta * loss[t, w, m])
        for w in range(n_windows):
            for m in range(n_draws):
                weight[t, w, m] = -beta * loss[t, w, m] - shift[t, m]
    flat = weight.reshape(-1)
    for i in range(len(flat)):
        flat[i] = _exp(flat[i])
    return weight, shift


@compiled
def scaled_forward(
    graph: tuple, probability: Array, start: Array, weight: Array, restart: Array, laws: tuple, many: bool | None
) -> tuple[Array, bool]:
    """Filter on probabilities; return each step's normaliser (T, M), and whether underflow was harmless.

    `laws` is (predicted, filtered), with room for T + 1 and T steps, or for one each to keep only the last.
    predicted[0] holds the law of the first state on entry.
    """
    predicted, filtered = laws
    n_states, keep = len(start), int(len(predicted) > 1)
    n_draws = 1 if many is None else weight.shape[2]
    norm, inverse, n_tiny = np.empty((len(weight), n_draws)), np.empty(n_draws), 0
    for t in range(len(weight)):
        now, after = np.uintp(t * keep), np.uintp((t + 1) * keep)
        if restart[t]:
            for s in range(n_states):
                for m in range(n_draws):
                    predicted[now, s, m] = start[s, m]
        if many is None:
            n_tiny += _step_one(graph, probability, weight, predicted, filtered, norm, t, now, after)
        else:
            n_tiny += _step_many(graph, probability, weight, predicted, filtered, norm, t, now, after, inverse)
    for s in range(n_states):
        for m in range(n_draws):
            n_tiny += not predicted[-1, s, m] >= TINY
    return norm, n_tiny == 0


@compiled
def total_evidence(norm: Array, shift: Array, many: bool | None) -> Array:
    """Return the sum (M,) over the steps of log(norm) + shift, with one logarithm for all, as norm >= TINY."""
    n_draws = 1 if many is None else norm.shape[1]
    product, total = np.ones(n_draws), np.zeros(n_draws)
    for t in range(len(norm)):
        for m in range(n_draws):
            value = product[m] * norm[t, m]
            product[m] = value * (1 / TINY) if value < TINY else value
            total[m] += shift[t, m] + (np.log(TINY) if value < TINY else 0.0)
    for m in range(n_draws):
        total[m] += np.log(product[m])
    return total


@compiled
def log_forward(graph: tuple, probability: Array, start: Array, weight: Array, restart: Array, laws: tuple) -> Array:
    """Do what `scaled_forward` does with the logarithms of all arguments and results. Slower, but never underflows."""
    source, first, window = graph
    predicted, filtered = laws
    n_steps, n_states, n_draws, keep = len(weight), len(window), weight.shape[2], int(len(predicted) > 1)
    norm = np.empty((n_steps, n_draws))
    for t in range(n_steps):
        now, after = t * keep, (t + 1) * keep
        for m in range(n_draws):
            total = -np.inf
            for s in range(n_states):
                if restart[t]:
                    predicted[now, s, m] = start[s, m]
                filtered[now, s, m] = predicted[now, s, m] + weight[t, window[s], m]
                total = _log_add(total, filtered[now, s, m])
            norm[t, m] = total
            for s in range(n_states):  # an impossible row is passed over, so that later rows still get a score
                filtered[now, s, m] = filtered[now, s, m] - total if total > -np.inf else predicted[now, s, m]
            for s in range(n_states):
                total = -np.inf
                for e in range(first[s], first[s + 1]):
                    total = _log_add(total, filtered[now, source[e], m] + probability[e, m])
                predicted[after, s, m] = total
    return norm


@compiled
def backward(
    graph: tuple, probability: Array, laws: tuple, logs: bool, last: Array, later: Array, flow: Array, many: bool | None
) -> Array:
    """Return the smoothed laws (T, S, M), and add the expected use of each edge to `flow` (E, M).

    `later` (S, M) is the smoothed law of the step after these; `last` (T,) marks the ends of sequences.
    """
    source, first, _ = graph
    predicted, filtered = laws
    n_steps, n_states = filtered.shape[:2]
    n_draws = 1 if many is None else filtered.shape[2]
    smoothed, ratio = np.zeros((n_steps + 1, n_states, n_draws)), np.empty(n_draws)
    for s in range(n_states):
        for m in range(n_draws):
            smoothed[n_steps, s, m] = later[s, m]
    for t in range(n_steps - 1, -1, -1):
        for s in range(n_states):
            if last[t]:
                for m in range(n_draws):
                    smoothed[t, s, m] = np.exp(filtered[t, s, m]) if logs else filtered[t, s, m]
            elif logs:
                for e in range(first[s], first[s + 1]):
                    for m in range(n_draws):
                        if smoothed[t + 1, s, m] > 0:
                            share = np.exp(filtered[t, source[e], m] + probability[e, m] - predicted[t + 1, s, m])
                            smoothed[t, source[e], m] += share * smoothed[t + 1, s, m]
                            flow[e, m] += share * smoothed[t + 1, s, m]
            else:
                for m in range(n_draws):
                    ratio[m] = smoothed[t + 1, s, m] * (1 / predicted[t + 1, s, m])
                for e in range(first[s], first[s + 1]):
                    origin = source[e]
                    for m in range(n_draws):
                        used = filtered[t, origin, m] * probability[e, m] * ratio[m]
                        smoothed[t, origin, m] += used
                        flow[e, m] += used
    return smoothed[:n_steps]


@compiled
def draw_backward(
    graph: tuple, probability: Array, laws: tuple, logs: bool, last: Array, later: Array, draw: Array, uniforms: Array
) -> Array:
    """Return the states (T, P) of P random paths. Path p follows draw[p], and continues in state later[p]."""
    source, first, _ = graph
    predicted, filtered = laws
    paths = np.zeros(uniforms.shape, np.intp)
    for t in range(len(paths) - 1, -1, -1):
        for p in range(len(draw)):
            m, left = draw[p], uniforms[t, p]
            after = later[p] if t + 1 == len(paths) else paths[t + 1, p]
            begin, end = (0, filtered.shape[1]) if last[t] else (np.intp(first[after]), np.intp(first[after + 1]))
            for option in range(begin, end):
                s = option if last[t] else np.intp(source[option])
                share = filtered[t, s, m]
                if logs:
                    share = np.exp(share if last[t] else share + probability[option, m] - predicted[t + 1, after, m])
                elif not last[t]:
                    share *= probability[option, m] / predicted[t + 1, after, m]
                if share > 0:
                    paths[t, p] = s
                    left -= share
                    if left < 0:
                        break
    return paths


@compiled
def best_forward(
    graph: tuple, probability: Array, start: Array, loss: Array, restart: Array, best: Array, came: Array
) -> None:
    """Advance the log weights `best` (S,) of the best paths to each state; note their steps in `came` (T, S)."""
    source, first, window = graph
    before = np.empty(len(best))
    for t in range(len(loss)):
        leader = 0
        for s in range(len(best)):
            before[s] = best[s]
            if restart[t] and best[s] > best[leader]:
                leader = s
        for s in range(len(best)):
            top, origin = -np.inf, np.uintp(leader)
            if restart[t]:
                top = start[s] + before[leader]
            else:
                for e in range(first[s], first[s + 1]):
                    option = before[source[e]] + probability[e]
                    origin = source[e] if option > top else origin
                    top = max(top, option)
            best[s] = top - loss[t, window[s]]
            came[t, s] = origin


@compiled
def trace_back(came: Array, state: int) -> Array:
    """Return the path (T,) that ends in `state`."""
    path = np.empty(len(came), np.intp)
    for t in range(len(came) - 1, -1, -1):
        path[t] = state
        state = came[t, state]
    return path


@inlined
def _log_add(a: float, b: float) -> float:
    high, gap = max(a, b), -abs(a - b)
    return high + np.log1p(np.exp(gap)) if gap > -37 else high


@inlined
def _exp(x: float) -> float:
    """Return exp(x) for x <= 0 within 2 ulp, or 0 below 1e-307 and for NaN. The library's does not vectorise."""
    shifted = x * 1.4426950408889634 + _ROUNDER  # its low bits now hold k, the nearest whole number of doublings
    k = shifted - _ROUNDER
    r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10  # log 2 in two parts
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power if x > -707 else 0.0


@inlined
def _step_one(
    graph: tuple,
    probability: Array,
    weight: Array,
    predicted: Array,
    filtered: Array,
    norm: Array,
    t: int,
    now: Any,
    after: Any,
) -> int:
    """Take a step of one draw, whose sums stay in registers; return how many numbers were below TINY."""
    source, first, window = graph
    total, lowest = 0.0, 1.0
    for s in range(len(window)):
        lowest = min(lowest, predicted[now, s, 0])
        filtered[now, s, 0] = joint = predicted[now, s, 0] * weight[t, window[s], 0]
        total += joint
    norm[t, 0], inverse = total, 1 / total
    for s in range(len(window)):
        inflow = 0.0
        for e in range(first[s], first[s + 1]):
            inflow += probability[e, 0] * filtered[now, source[e], 0]
        predicted[after, s, 0] = inflow * inverse
    if after > now:
        for s in range(len(window)):
            filtered[now, s, 0] *= inverse
    return not (total >= TINY and lowest >= TINY)


@inlined
def _step_many(
    graph: tuple,
    probability: Array,
    weight: Array,
    predicted: Array,
    filtered: Array,
    norm: Array,
    t: int,
    now: Any,
    after: Any,
    inverse: Array,
) -> int:
    """Take the same step for many draws, side by side."""
    source, first, window = graph
    draws, n_tiny = range(len(inverse)), 0
    for m in draws:
        norm[t, m] = 0.0
    for s in range(len(window)):
        w = window[s]
        for m in draws:
            before = predicted[now, s, m]
            filtered[now, s, m] = joint = before * weight[t, w, m]
            norm[t, m] += joint
            n_tiny += before < TINY
    for m in draws:
        inverse[m] = 1 / norm[t, m]
        n_tiny += norm[t, m] < TINY
    for s in range(len(window)):
        for m in draws:
            filtered[now, s, m] *= inverse[m]
            predicted[after, s, m] = 0.0
    for s in range(len(window)):
        for e in range(first[s], first[s + 1]):
            origin = source[e]
            for m in draws:
                predicted[after, s, m] += probability[e, m] * filtered[now, origin, m]
    return n_tiny
