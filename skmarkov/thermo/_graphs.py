"""Connectivity of directed graphs given as edge lists, sorted by source."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from skmarkov._typing import Array


def row_starts(source: Array) -> Array:
    """The first edge out of each state, then the number of edges."""
    return np.searchsorted(source, np.arange(source[-1] + 2))


def reverse(source: Array, target: Array, values: Array) -> tuple[Array, Array, Array]:
    """The graph with every edge turned round, and its `values` (..., E)."""
    order = np.argsort(target, kind="stable")
    return target[order], source[order], values[..., order]


def matrix(source: Array, target: Array, weights: Array) -> sparse.csr_array:
    """The weighted adjacency matrix of a graph in which every state has a way out."""
    starts = row_starts(source)
    result = sparse.csr_array((weights, target, starts), shape=(len(starts) - 1,) * 2, copy=True)
    result.sum_duplicates()
    return result


def component_labels(source: Array, target: Array) -> Array:
    """The strongly connected component of each state, numbered from 0."""
    return csgraph.connected_components(matrix(source, target, np.ones(len(source))), connection="strong")[1]


def components(source: Array, target: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Each strongly connected component with a cycle: its edges, and their sources and targets numbered from 0."""
    labels = component_labels(source, target)
    inner = np.flatnonzero(labels[source] == labels[target])
    inner = inner[np.argsort(labels[source[inner]], kind="stable")]
    for edges in np.split(inner, np.flatnonzero(np.diff(labels[source[inner]])) + 1):
        states = np.unique(source[edges])
        yield edges, np.searchsorted(states, source[edges]), np.searchsorted(states, target[edges])


def period(source: Array, target: Array) -> int:
    """The greatest common divisor of the cycle lengths of a strongly connected graph."""
    level = np.full(source[-1] + 1, -1)
    level[0] = 0
    while (frontier := (level[source] >= 0) & (level[target] < 0)).any():
        level[target[frontier]] = level[source[frontier]] + 1
    return int(np.gcd.reduce(level[source] + 1 - level[target]))
