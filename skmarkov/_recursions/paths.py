"""Compiled loops that pick single paths: random ones, and the best. Shapes and graphs are as in `kernels`."""

from typing import Any

import numpy as np

from skmarkov._compiled import compiled, without_nan
from skmarkov._recursions.simd import load
from skmarkov._typing import Array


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
def draw_backward(
    source: Array,
    first: Array,
    probability: Array,
    laws: tuple,
    logs: bool,
    last: Array,
    later: Array,
    draw: Array,
    uniforms: Array,
) -> Array:
    """Return the states (T, P) of P random paths. Path p follows draw[p], and continues in state later[p]."""
    predicted, filtered = laws
    varies = int(len(probability) > 1)
    paths = np.zeros(uniforms.shape, np.intp)
    for t in range(len(paths) - 1, -1, -1):
        for p in range(len(draw)):
            m, left = draw[p], uniforms[t, p]
            after = later[p] if t + 1 == len(paths) else paths[t + 1, p]
            begin, end = (0, filtered.shape[1]) if last[t] else (first[after], first[after + 1])
            for option in range(begin, end):
                s = option if last[t] else source[option]
                share = filtered[t, s, m]
                if last[t]:
                    share = np.exp(share) if logs else share
                elif logs:
                    share = np.exp(share + probability[t * varies, option, m] - predicted[t + 1, after, m])
                else:
                    share *= probability[t * varies, option, m] / predicted[t + 1, after, m]
                if share > 0:
                    paths[t, p] = s
                    left -= share
                    if left < 0:
                        break
    return paths


@without_nan
def best_forward(
    source: Array | None, first: Array, window: Any, chain: tuple, loss: Array, beta: float, restart: Array, best: Array
) -> None:
    """Fill in best[1:] (T, S), the log weight of the best path to each state, from best[0] of the step before.

    Here row t of the edges' log probabilities (T or 1, E) governs the move into step t.
    """
    probability, start = chain
    n_states = len(window)
    varies = int(len(probability) > 1)
    for t in range(len(loss)):
        leader = -np.inf
        for s in range(n_states if restart[t] else 0):
            leader = max(leader, best[t, s])
        for s in range(n_states):
            top = -np.inf
            for i in range(n_states if source is None else first[s + 1] - first[s]):
                e, origin = (s * n_states + i, i) if source is None else (first[s] + i, source[first[s] + i])
                top = max(top, load(best, (t, origin)) + load(probability, (t * varies, e)))
            if restart[t]:
                top = leader + start[t * (len(start) > 1), s]
            best[t + 1, s] = top - beta * load(loss, (t, window[s], 0))


@compiled
def trace_back(
    source: Array | None, first: Array, window: Any, probability: Array, last: Array, best: Array, path: Array
) -> None:
    """Fill in path[:T] with the states of the best path that goes on to path[T], from the log weights `best` (T, S)."""
    state = path[len(best)]
    n_states = len(window)
    varies = int(len(probability) > 1)
    for t in range(len(best) - 1, -1, -1):
        top, s = -np.inf, state
        for i in range(n_states if source is None or last[t] else first[s + 1] - first[s]):
            if last[t]:
                origin, option = i, best[t, i]
            else:
                e, origin = (s * n_states + i, i) if source is None else (first[s] + i, source[first[s] + i])
                option = load(best, (t, origin)) + load(probability, (t * varies, e))
            if option > top:
                state, top = origin, option
        path[t] = state
