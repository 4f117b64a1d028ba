"""From potentials to Markov chains on a graph of words, for many potentials at once."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from skmarkov import chains
from skmarkov._typing import Array
from skmarkov.thermo import _graphs
from skmarkov.thermo._perron import perron
from skmarkov.thermo.shifts import WordGraph

_MAX_GTH_STATES = 64
_BATCH_ENTRIES = 2**20


class MarkovChains(NamedTuple):
    """The Gibbs measures of several potentials, as Markov chains on one `WordGraph`.

    Attributes
    ----------
    pressure : ndarray of shape (n_potentials,)
    probability : ndarray of shape (n_potentials, n_edges)
        The probability of each edge, given its source.
    stationary : ndarray of shape (n_potentials, n_states)
    """

    pressure: Array
    probability: Array
    stationary: Array


def markov_chains(graph: WordGraph, values: ArrayLike, *, refine: bool = True) -> MarkovChains:
    """Return the pressures and Gibbs measures of locally constant potentials.

    Each result is exact for a potential that differs from the given one by the rounding of its largest values. If a
    very large graph mixes too slowly for that, a ``ConvergenceWarning`` gives the distance.

    Parameters
    ----------
    graph : WordGraph
        Of an irreducible shift, which may be periodic.
    values : array-like of shape (n_potentials, n_edges)
        Each potential on the graph's edges. Finite, and possibly far outside the range of ``exp``.

    Returns
    -------
    MarkovChains

    Examples
    --------
    >>> from skmarkov.thermo import Shift
    >>> markov_chains(Shift.golden_mean().graph(1), [[0, 0, 0], [0, 900, -900]]).probability.round(3)
    array([[0.618, 0.382, 1.   ],
           [0.618, 0.382, 1.   ]])
    """
    pressure, _, log_probability, log_stationary = log_chains(graph, values)
    return MarkovChains(pressure, np.exp(log_probability), np.exp(log_stationary))


def log_chains(graph: WordGraph, values: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """The pressures, and the logarithms of the right Perron vectors, edge probabilities and stationary laws."""
    values = _check_edge_values(graph, values, "values")
    if not (np.abs(values) < 1e290).all():
        raise ValueError("A potential must be finite, and below 1e290 in size. To rule out a word, forbid it.")
    if _graphs.component_labels(graph.source, graph.target).any():
        raise ValueError(
            "The shift is not irreducible, so a potential has no unique Gibbs measure on it. "
            "Forbid fewer words, or keep to one irreducible part."
        )
    pressure, log_right, log_probability = perron(graph.source, graph.target, values)
    return pressure, log_right, log_probability, _log_stationary(graph.source, graph.target, log_probability)


def stationary_laws(graph: WordGraph, probability: ArrayLike) -> Array:
    """Return the stationary laws of Markov chains on a graph of words.

    Parameters
    ----------
    graph : WordGraph
    probability : array-like of shape (n_chains, n_edges)
        The probability of each edge, given its source. Zeros are allowed.

    Returns
    -------
    ndarray of shape (n_chains, n_states)
        Exactly 0 on transient states.

    Raises
    ------
    ValueError
        If a chain has several closed classes, and so several stationary laws.
    """
    probability = _check_edge_values(graph, probability, "probability")
    sums = np.add.reduceat(probability, _graphs.row_starts(graph.source)[:-1], axis=1)
    if not ((probability >= 0).all() and (np.abs(sums - 1) < 1e-6).all()):
        raise ValueError("The probabilities of the edges out of each state must be non-negative and sum to 1.")
    solve = _dense_laws if len(graph.words) <= _MAX_GTH_STATES else _sparse_laws
    return solve(graph, probability) if len(probability) else sums


def _dense_laws(graph: WordGraph, probability: Array) -> Array:
    n_states, laws = len(graph.words), []
    for batch in np.array_split(probability, 1 + len(probability) * n_states**2 // _BATCH_ENTRIES):
        transition = np.zeros((len(batch), n_states, n_states))
        transition[:, graph.source, graph.target] = batch
        laws.append(chains.stationary(transition))
    return np.concatenate(laws)


def _sparse_laws(graph: WordGraph, probability: Array) -> Array:
    by_support = defaultdict(list)
    for draw, support in enumerate(probability > 0):
        by_support[support.tobytes()].append(draw)
    laws = np.zeros((len(probability), len(graph.words)))
    for draws in map(np.array, by_support.values()):
        edges = _closed_class(graph, np.flatnonzero(probability[draws[0]]))
        states, source = np.unique(graph.source[edges], return_inverse=True)
        target = np.searchsorted(states, graph.target[edges])
        laws[np.ix_(draws, states)] = np.exp(_log_stationary(source, target, np.log(probability[np.ix_(draws, edges)])))
    return laws


def _closed_class(graph: WordGraph, edges: Array) -> Array:
    """Those of `edges` that lie in the one component which none of them leaves."""
    labels = _graphs.component_labels(graph.source[edges], graph.target[edges])
    source, target = labels[graph.source[edges]], labels[graph.target[edges]]
    closed = np.setdiff1d(labels, source[source != target])
    if len(closed) > 1:
        raise ValueError("The stationary law is not unique: the chain has several closed classes.")
    return edges[source == closed[0]]


def _log_stationary(source: Array, target: Array, log_probability: Array) -> Array:
    """The stationary law is the Perron vector of the reversed graph."""
    order = np.argsort(target, kind="stable")
    return log_softmax(perron(target[order], source[order], log_probability[:, order])[1], axis=1)


def _check_edge_values(graph: WordGraph, values: ArrayLike, name: str) -> Array:
    values = np.asarray(values, dtype=float)
    if values.ndim != 2 or values.shape[1] != len(graph.source):
        raise ValueError(f"{name} must have shape (m, {len(graph.source)}), a column an edge; got {values.shape}.")
    return values
