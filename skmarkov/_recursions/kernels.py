"""Compiled loops over time, on a graph given as an edge list.

Shapes: T steps, S states, E edges, W windows (the columns of the loss), M draws. Draws are the innermost axis, so
that the loops over them become vector instructions. An argument `many` is None when M is 1: numba then compiles a
second version of the same source without those loops.
"""

import numpy as np
from numba import njit

from skmarkov._typing import Array

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

# Underflow loses at most 1e-308 of a step's weight. While every predicted probability stays above TINY, that is
# under 1e-168 of the filter, and so under 1e-28 of the next predicted probability.
TINY = 1e-140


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
def relative_loss(loss: Array, beta: float, many: bool | None) -> tuple[Array, Array]:
    """Split -beta * loss (T, W, M) into a part whose largest window is 0, and the remainder (T, M)."""
    n_steps, n_windows = loss.shape[:2]
    n_draws = 1 if many is None else loss.shape[2]
    relative, least = np.empty(loss.shape), np.empty((n_steps, n_draws))
    for t in range(n_steps):
        for m in range(n_draws):
            least[t, m] = min(loss[t, 0, m], 1e300)
        for w in range(1, n_windows):
            for m in range(n_draws):
                least[t, m] = min(least[t, m], loss[t, w, m])
        for w in range(n_windows):
            for m in range(n_draws):
                relative[t, w, m] = beta * (least[t, m] - loss[t, w, m])
        for m in range(n_draws):
            least[t, m] *= -beta
    return relative, least


@compiled
def scaled_forward(
    graph: tuple, probability: Array, start: Array, weight: Array, restart: Array, laws: tuple, many: bool | None
) -> tuple[Array, bool]:
    """Filter on probabilities; return each step's normaliser (T, M), and whether underflow was harmless.

    `laws` is (predicted, filtered), with room for T + 1 and T steps, or for one each to keep only the last.
    predicted[0] holds the law of the first state on entry.
    """
    source, first, window = graph
    predicted, filtered = laws
    n_steps, n_states, keep = len(weight), len(window), int(len(predicted) > 1)
    n_draws = 1 if many is None else weight.shape[2]
    norm, lowest, inverse = np.zeros((n_steps, n_draws)), np.ones(n_draws), np.empty(n_draws)
    for t in range(n_steps):
        now, after = t * keep, (t + 1) * keep
        if restart[t]:
            for s in range(n_states):
                for m in range(n_draws):
                    predicted[now, s, m] = start[s, m]
        for s in range(n_states):
            w = window[s]
            for m in range(n_draws):
                before = predicted[now, s, m]
                joint = before * weight[t, w, m]
                filtered[now, s, m] = joint
                norm[t, m] += joint
                lowest[m] = min(lowest[m], before)
        for m in range(n_draws):
            inverse[m] = 1 / norm[t, m]
            lowest[m] = lowest[m] if norm[t, m] >= TINY else 0.0
        for s in range(n_states):
            _flow_into(predicted, after, s, filtered, now, source, first, probability, inverse, many)
        for s in range(n_states * keep):
            for m in range(n_draws):
                filtered[now, s, m] *= inverse[m]
    safe = True
    for s in range(n_states):
        for m in range(n_draws):
            safe &= predicted[n_steps * keep, s, m] >= TINY and lowest[m] >= TINY
    return norm, safe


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
                    for m in range(n_draws):
                        used = filtered[t, source[e], m] * probability[e, m] * ratio[m]
                        smoothed[t, source[e], m] += used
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


@njit(inline="always")
def _log_add(a: float, b: float) -> float:
    high, gap = max(a, b), -abs(a - b)
    return high + np.log1p(np.exp(gap)) if gap > -37 else high


@njit(inline="always")
def _flow_into(
    predicted: Array,
    after: int,
    s: int,
    joint: Array,
    now: int,
    source: Array,
    first: Array,
    probability: Array,
    inverse: Array,
    many: bool | None,
) -> None:
    if many is None:
        total = 0.0
        for e in range(first[s], first[s + 1]):
            total += probability[e, 0] * joint[now, source[e], 0]
        predicted[after, s, 0] = total * inverse[0]
    else:
        for m in range(len(inverse)):
            predicted[after, s, m] = 0.0
        for e in range(first[s], first[s + 1]):
            for m in range(len(inverse)):
                predicted[after, s, m] += probability[e, m] * joint[now, source[e], m] * inverse[m]
