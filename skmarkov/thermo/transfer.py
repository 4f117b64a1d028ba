"""From potentials to Markov chains on a graph of words, for many potentials at once."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning

from skmarkov._typing import Array
from skmarkov.chains._stationary import stationary_law
from skmarkov.thermo import _graphs, _sensitive
from skmarkov.thermo._perron import perron
from skmarkov.thermo.shifts import WordGraph

_MAX_GTH_STATES = 64
_BATCH_ENTRIES = 2**20
_TOO_SLOW = (
    "mixes so slowly that rounding decides how its mass is shared among its nearly closed parts, so it cannot be "
    "computed to six digits. The pressure is not affected. Scale the potential down, or break the parts' tie."
)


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

    Probabilities have six digits or more however slowly a chain mixes, or else there is a ``ConvergenceWarning``.

    Parameters
    ----------
    graph : WordGraph
        Of an irreducible shift, which may be periodic.
    values : array-like of shape (n_potentials, n_edges)
        Each potential on the graph's edges. Finite, and possibly far outside the range of ``exp``.
    refine : bool, default=True
        If False, skip that check and the work that it may call for. Each result is then exact for a potential that
        differs from the given one by the rounding of its largest values.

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
    values = check_potentials(graph, values)
    pressure, _, log_probability, log_stationary = _log_chains(graph.source, graph.target, values)
    if refine:
        slow = np.flatnonzero(_sensitive.crossing_times(graph.source, graph.target, log_probability) > _sensitive.FAST)
        failed = []
        for draw in slow:
            if refined := _refined(graph.source, graph.target, values[draw], effort=1 / len(slow)):
                _, log_probability[draw], log_stationary[draw] = refined
            else:
                failed.append(int(draw))
        if failed:
            message = f"For {len(failed):,} of the potentials, first number {failed[0]}, the measure {_TOO_SLOW}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return MarkovChains(pressure, np.exp(log_probability), np.exp(log_stationary))


def exact_log_chain(source: Array, target: Array, values: Array) -> tuple[float, Array, Array, Array]:
    """One potential's pressure, and the logs of its right Perron vector, edge probabilities and stationary law."""
    pressure, log_right, log_probability, log_stationary = _log_chains(source, target, values[None])
    if _sensitive.crossing_times(source, target, log_probability)[0] <= _sensitive.FAST:
        return float(pressure[0]), log_right[0], log_probability[0], log_stationary[0]
    if refined := _refined(source, target, values):
        return float(pressure[0]), *refined
    raise ValueError(f"This Gibbs measure {_TOO_SLOW}")


def _log_chains(source: Array, target: Array, values: Array) -> tuple[Array, Array, Array, Array]:
    pressure, log_right, log_probability = perron(source, target, values)
    return pressure, log_right, log_probability, _log_stationary(source, target, log_probability)


def _refined(source: Array, target: Array, values: Array, effort: float = 1.0) -> tuple[Array, Array, Array] | None:
    right = _sensitive.right_vector(source, target, values, effort)
    left = None if right is None else _sensitive.right_vector(*_graphs.reverse(source, target, values), effort)
    if right is None or left is None:
        return None
    onward = values + right[target]
    log_sums = np.logaddexp.reduceat(onward, _graphs.row_starts(source)[:-1])
    return right, onward - log_sums[source], log_softmax(left + right)


def check_potentials(graph: WordGraph, values: ArrayLike) -> Array:
    """Return potentials (m, E) as floats, if each has one Gibbs measure."""
    values = _check_edge_values(graph, values, "values")
    if not (np.abs(values) < 1e290).all():
        raise ValueError("A potential must be finite, and below 1e290 in size. To rule out a word, forbid it.")
    if _graphs.component_labels(graph.source, graph.target).any():
        raise ValueError(
            "The shift is not irreducible, so a potential has no unique Gibbs measure on it. "
            "Forbid fewer words, or keep to one irreducible part."
        )
    return values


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
        Exactly 0 on transient states, and accurate however slowly a chain mixes.

    Raises
    ------
    ValueError
        If a chain has several closed classes, and so several stationary laws.
    """
    probability = _check_edge_values(graph, probability, "probability")
    sums = np.add.reduceat(probability, _graphs.row_starts(graph.source)[:-1], axis=1)
    if not ((probability >= 0).all() and (np.abs(sums - 1) < 1e-6).all()):
        raise ValueError("The probabilities of the edges out of each state must be non-negative and sum to 1.")
    is_quick = np.zeros(len(probability), bool)
    laws = np.empty_like(sums)
    if len(graph.words) > _MAX_GTH_STATES:
        is_quick = _sensitive.forgets_quickly(graph.source, graph.target, probability / sums[:, graph.source])
        laws[is_quick] = _iterated_laws(graph, probability[is_quick])
    others = np.flatnonzero(~is_quick)
    batch_size = 1 + _BATCH_ENTRIES // (len(graph.words) * min(len(graph.words), _MAX_GTH_STATES))
    moves = _sensitive.moves_of(graph.source, graph.target, probability)
    for begin in range(0, len(others), batch_size):
        batch = others[begin : begin + batch_size]
        laws[batch] = stationary_law(moves.weighted(probability[batch]))
    return laws


def _iterated_laws(graph: WordGraph, probability: Array) -> Array:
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
    return edges[source == np.setdiff1d(labels, source[source != target])[0]]


def _log_stationary(source: Array, target: Array, log_probability: Array) -> Array:
    """The stationary law is the Perron vector of the reversed graph."""
    return log_softmax(perron(*_graphs.reverse(source, target, log_probability))[1], axis=1)


def _check_edge_values(graph: WordGraph, values: ArrayLike, name: str) -> Array:
    values = np.asarray(values, dtype=float)
    if values.ndim != 2 or values.shape[1] != len(graph.source):
        raise ValueError(f"{name} must have shape (m, {len(graph.source)}), a column an edge; got {values.shape}.")
    return values
