"""Zero temperature: the cycles of greatest mean, and the limit of the Gibbs measures of ever larger multiples."""

import numpy as np

from skmarkov._typing import Array
from skmarkov.thermo import _graphs, _perron
from skmarkov.thermo.shifts import WordGraph
from skmarkov.thermo.transfer import exact_log_chain

_TIE = 1e-11  # values or entropies this close are equal
_SETTLED = 1e-7
_MAX_DOUBLINGS = 36


def best_cycle(source: Array, target: Array, values: Array) -> tuple[float, Array]:
    """Return the greatest mean of `values` (E,) round a cycle of any graph, and the edges of one such cycle."""
    cycles = []
    for edges, own_source, own_target in _graphs.components(source, target):
        losses = _perron.shortfalls(own_source, own_target, values[edges])
        best_edge = np.lexsort((losses, own_source))[_graphs.row_starts(own_source)[:-1]]
        turn: dict[int, int] = {}
        state = 0
        while state not in turn:
            turn[state] = len(turn)
            state = own_target[best_edge[state]]
        cycles.append(edges[best_edge[list(turn)[turn[state] :]]])
    best = max(cycles, key=lambda cycle: values[cycle].mean())
    return float(values[best].mean()), best


def cold_limit(graph: WordGraph, values: Array) -> tuple[Array, Array]:
    """Return the limit's log probabilities (E,) and log stationary law (S,), on a strongly connected graph.

    The best cycles form components. Those of the greatest entropy share the mass, each under its own Parry measure.
    """
    scale = np.abs(values).max() or 1.0
    tight = np.flatnonzero(_perron.shortfalls(graph.source, graph.target, values) <= _TIE * scale)
    log_probability = np.full(len(values), -np.inf)
    log_probability[tight] = -np.log(np.bincount(graph.source[tight])[graph.source[tight]])
    parts = []
    for edges, source, target in _graphs.components(graph.source[tight], graph.target[tight]):
        entropy, _, log_probability_within, log_law = exact_log_chain(source, target, np.zeros(len(edges)))
        states = np.unique(graph.source[tight[edges]])
        log_probability[np.isin(graph.source, states)] = -np.inf
        log_probability[tight[edges]] = log_probability_within
        parts.append((entropy, states, log_law))
    greatest = max(entropy for entropy, _, _ in parts)
    parts = [part for part in parts if part[0] >= greatest - _TIE]
    shares = _shares(graph, values, scale, [states for _, states, _ in parts]) if len(parts) > 1 else np.ones(1)
    log_stationary = np.full(len(graph.words), -np.inf)
    for share, (_, states, log_law) in zip(shares, parts, strict=True):
        if share > 0:
            log_stationary[states] = np.log(share) + log_law
    return log_probability, log_stationary


def _shares(graph: WordGraph, values: Array, scale: float, parts: list[Array]) -> Array:
    """Halve the temperature until the masses of the tied `parts` have settled. They converge exponentially."""
    before = np.zeros(len(parts))
    for doublings in range(_MAX_DOUBLINGS):
        colder = np.ldexp(values, doublings - np.frexp(scale)[1])  # a power of 2 keeps every tie
        law = np.exp(exact_log_chain(graph.source, graph.target, colder)[3])
        shares = np.array([law[states].sum() for states in parts])
        if max(1 - shares.sum(), *np.abs(shares - before)) < _SETTLED:
            shares[shares < _SETTLED**2] = 0
            return shares / shares.sum()
        before = shares
    raise ValueError("Several ground states tie, and their shares do not settle at any temperature within reach.")
