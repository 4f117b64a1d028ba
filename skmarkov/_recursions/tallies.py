"""Compiled sums along drawn paths (n, P). Graphs are as in `kernels`."""

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array


@compiled
def count_steps(source: Array, first: Array, restart: Array, states: Array) -> tuple[Array, Array]:
    """Return how often each path takes each edge (E, P), and begins a sequence in each state (S, P)."""
    n_states = len(first) - 1
    is_dense = len(source) == n_states**2
    flow = np.zeros((len(source), states.shape[1]))
    begins = np.zeros((n_states, states.shape[1]))
    for t in range(len(states)):
        for p in range(states.shape[1]):
            state = states[t, p]
            if restart[t]:
                begins[state, p] += 1
                continue
            edge = first[state] + is_dense * states[t - 1, p]
            while not is_dense and edge + 1 < first[state + 1] and source[edge] != states[t - 1, p]:
                edge += 1
            flow[edge, p] += 1
    return flow, begins


@compiled
def count_codes(codes: Array, n_codes: int, states: Array, group: Array, n_groups: int) -> Array:
    """Return how often (P, groups, codes) each path meets each code (n,) in a `group` (S,) of states; -1 is none."""
    counts = np.zeros((states.shape[1], n_groups, n_codes))
    for t in range(len(states)):
        for p in range(states.shape[1] if codes[t] >= 0 else 0):
            counts[p, group[states[t, p]], codes[t]] += 1
    return counts


@compiled
def group_moments(values: Array, states: Array, group: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """Return the count (P, G), mean (P, G, D) and scatter (P, G, D, D) of values (n, D) in each path's groups."""
    n_paths, size = states.shape[1], values.shape[1]
    counts = np.zeros((n_paths, n_groups))
    origins = np.zeros((n_paths, n_groups, size))  # a group's first row, so that its sums do not cancel
    sums = np.zeros((n_paths, n_groups, size))
    scatter = np.zeros((n_paths, n_groups, size, size))
    offset = np.empty(size)
    for t in range(len(states)):
        for p in range(n_paths):
            g = group[states[t, p]]
            for i in range(size):
                if counts[p, g] == 0:
                    origins[p, g, i] = values[t, i]
                offset[i] = values[t, i] - origins[p, g, i]
                sums[p, g, i] += offset[i]
                for j in range(i + 1):
                    scatter[p, g, i, j] += offset[i] * offset[j]
            counts[p, g] += 1
    for p in range(n_paths):
        for g in range(n_groups):
            for i in range(size):
                offset[i] = sums[p, g, i] / max(counts[p, g], 1)
                origins[p, g, i] += offset[i]
                for j in range(i + 1):
                    scatter[p, g, i, j] -= sums[p, g, i] * offset[j]
                    scatter[p, g, j, i] = scatter[p, g, i, j]
    return counts, origins, scatter


@compiled
def add_own_losses(losses: Array, windows: Array, weights: Array, totals: Array) -> None:
    """Add to totals (P, W) the losses (T, W, P) of each path's own windows (T, P), times their weights (T, P)."""
    for t in range(len(losses)):
        for p in range(len(totals)):
            if weights[t, p] > 0:
                totals[p, windows[t, p]] += weights[t, p] * losses[t, windows[t, p], p]
