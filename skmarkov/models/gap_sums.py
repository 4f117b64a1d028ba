"""Sums over the labels that missing rows may have held, by the forward and backward recursions.

A stretch is summed layer by layer. The nodes of a layer are the contexts that agree with the rows seen, so a step costs
the number of labels to the power of the missing rows in its window. A `table` has a row for every context.
"""

import numpy as np

from skmarkov._compiled import compiled, reordering
from skmarkov._typing import Array

MAX_TABLE = 2**20  # entries, past which gaps are not summed over
_MOST_NODES = 2**23  # of one stretch, all of which are held in memory


def affordable(work: Array, budget: float) -> Array:
    """Tell which stretches to sum. Those that cost the same are kept or dropped together, whatever their labels."""
    costs, index = np.unique(work, return_inverse=True)
    return (np.cumsum(costs * np.bincount(index)) <= budget)[index]


@compiled
def work_of(codes: Array, starts: Array, stops: Array, order: int, n_labels: int) -> Array:
    """Return the number of products that each stretch takes; infinite if its nodes are too many."""
    work = np.zeros(len(starts))
    for i in range(len(starts)):
        stretch = codes[starts[i] : stops[i]]
        layers = _layers(stretch, order, n_labels)
        for t in range(len(stretch)):
            work[i] += (layers[t + 1] - layers[t]) * (n_labels if stretch[t] < 0 else 1)
        if layers[-1] > _MOST_NODES:
            work[i] = np.inf
    return work


@compiled
def _layers(stretch: Array, order: int, n_labels: int) -> Array:
    """Number the nodes: those before row t are ``layers[t]:layers[t + 1]``."""
    layers = np.zeros(len(stretch) + 2, np.int64)
    layers[1] = width = 1
    for t in range(len(stretch)):
        if t >= order and stretch[t - order] < 0:
            width //= n_labels
        if stretch[t] < 0:
            width *= n_labels
        layers[t + 2] = layers[t + 1] + width
    return layers


@compiled
def _options(code: int, n_labels: int) -> tuple[int, int]:
    """Return the first label that a row may hold, and their number."""
    return (0, n_labels) if code < 0 else (code, 1)


@reordering
def _forward(stretch: Array, order: int, table: Array) -> tuple[Array, Array, Array, Array]:
    """Return the layers, each node's context and filtered probability, and the chance of each row given the past.

    The first `order` rows are given. If some of them are missing, all their labels are as likely.
    """
    n_labels = table.shape[1]
    layers = _layers(stretch, order, n_labels)
    contexts = np.zeros(layers[-1], np.int64)
    beliefs = np.zeros(layers[-1])
    chances = np.zeros(len(stretch))
    beliefs[0] = 1.0
    for t in range(len(stretch)):
        first, n_options = _options(stretch[t], n_labels)
        n_stems = (layers[t + 2] - layers[t + 1]) // n_options
        for node in range(layers[t], layers[t + 1]):
            child = layers[t + 1] + (node - layers[t]) % n_stems * n_options
            if node - layers[t] < n_stems:
                stem = contexts[node] * n_labels % len(table) + first
                for option in range(n_options):
                    contexts[child + option] = stem + option
            children = beliefs[child : child + n_options]
            row = table[contexts[node], first : first + n_options]
            belief = beliefs[node]
            for option in range(n_options):
                children[option] += belief * (row[option] if t >= order else 1 / n_options)
        layer = beliefs[layers[t + 1] : layers[t + 2]]
        chances[t] = layer.sum()
        if chances[t] == 0:
            break
        layer /= chances[t]
    return layers, contexts, beliefs, chances


@compiled
def log_likelihoods(codes: Array, starts: Array, stops: Array, order: int, tables: Array) -> Array:
    """Return the log-likelihood (m, n_stretches) of each stretch under each of the `tables`."""
    logs = np.zeros((len(tables), len(starts)))
    for m in range(len(tables)):
        for i in range(len(starts)):
            for chance in _forward(codes[starts[i] : stops[i]], order, tables[m])[3]:
                logs[m, i] += np.log(chance)
    return logs


@compiled
def filter_rows(
    codes: Array, starts: Array, stops: Array, order: int, table: Array, chances: Array, laws: Array
) -> None:
    """Write each row's chance, and unless `laws` is empty the law of the row after it, for the stretches' rows in turn.

    Both stay 0 after a row that is impossible.
    """
    position = 0
    for i in range(len(starts)):
        layers, contexts, beliefs, own = _forward(codes[starts[i] : stops[i]], order, table)
        for t in range(len(own)):
            chances[position] = own[t]
            for node in range(layers[t + 1], layers[t + 2] if len(laws) else 0):
                for label in range(table.shape[1]):
                    laws[position, label] += beliefs[node] * table[contexts[node], label]
            position += 1


@reordering
def expected_steps(
    codes: Array, starts: Array, stops: Array, counts: Array, order: int, table: Array
) -> tuple[Array, Array]:
    """Return how often each word is expected within the stretches, and each row's sum of squared scores.

    A step's score is its expected word less the law of its row: all of it if the step is seen, 0 if nothing tells.
    """
    n_labels = table.shape[1]
    expected = np.zeros(table.shape)
    squares = np.zeros(len(table))
    purities = (table * table).sum(1)
    for i in range(len(starts)):
        stretch = codes[starts[i] : stops[i]]
        layers, contexts, beliefs, chances = _forward(stretch, order, table)
        futures = np.ones(len(beliefs))
        for t in range(len(stretch) - 1, order - 1, -1):
            first, n_options = _options(stretch[t], n_labels)
            n_stems = (layers[t + 2] - layers[t + 1]) // n_options
            for node in range(layers[t], layers[t + 1]):
                child = layers[t + 1] + (node - layers[t]) % n_stems * n_options
                children = futures[child : child + n_options]
                row = table[contexts[node], first : first + n_options]
                words = expected[contexts[node], first : first + n_options]
                share = beliefs[node] / chances[t]
                total = square = overlap = 0.0
                for option in range(n_options):
                    flow = row[option] * children[option]
                    words[option] += counts[i] * share * flow
                    total += flow
                    square += flow * flow
                    overlap += flow * row[option]
                futures[node] = total / chances[t]
                spread = square - 2 * total * overlap + total * total * purities[contexts[node]]
                squares[contexts[node]] += counts[i] * share * share * spread
    return expected, squares
