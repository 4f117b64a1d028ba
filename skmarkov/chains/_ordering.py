"""The order in which to eliminate the states of a sparse chain, so that few new moves appear.

This is the approximate minimum degree order of Amestoy, Davis and Duff. Eliminating a state joins all its neighbours
to one another. Such a clique is kept as a list of members, a *front*, and not as edges.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skmarkov._compiled import strict
from skmarkov._typing import Array

_MAX_WORK = 5e10  # multiplications: what 5,300 dense states take
_NARROW = 8  # a band of moves that needs no ordering
_HUB = 10  # a state with this many times the root of n_states as neighbours goes last, unexamined


class Plan(NamedTuple):
    """The fronts in order. Front f eliminates the first `n_pivots[f]` of ``members[offsets[f]:offsets[f + 1]]``.

    It takes in ``edges[edge_offsets[f]:edge_offsets[f + 1]]``, and what is left of the fronts that are its
    ``children[child_offsets[f]:child_offsets[f + 1]]``. `rank` is each state's turn.
    """

    members: Array
    offsets: Array
    n_pivots: Array
    edges: Array
    edge_offsets: Array
    children: Array
    child_offsets: Array
    rank: Array


def plan_elimination(sources: Array, ends: Array, n_states: int) -> Plan | None:
    """Return the plan for a graph, or None if it is sparse and would fill in too far."""
    if len(ends) >= n_states**2 / 2:
        states = np.arange(n_states)
        bounds = np.array([[0, n_states], [0, len(ends)], [0, 0]], np.intp)
        return Plan(states, bounds[0], bounds[0, 1:], np.arange(len(ends)), bounds[1], states[:0], bounds[2], states)
    band = np.abs(sources - ends).max()
    fronts = _banded(n_states, band) if band <= _NARROW else _least_degree(sources, ends, n_states)
    members, offsets, n_pivots, parent = fronts
    if not len(members):
        return None
    front = np.arange(len(n_pivots)).repeat(n_pivots)
    pivots = members[offsets[front] + np.arange(n_states) - (np.cumsum(n_pivots) - n_pivots)[front]]
    rank = np.argsort(pivots)
    edges = _grouped(front[np.minimum(rank[sources], rank[ends])], len(n_pivots))
    return Plan(members, offsets, n_pivots, *edges, *_grouped(parent[:-1], len(n_pivots)), rank)


def _banded(n_states: int, band: int) -> tuple[Array, Array, Array, Array]:
    """Return the fronts of states that move at most `band` places, which are best taken as they come."""
    firsts = np.arange(0, n_states, _NARROW)
    sizes = np.minimum(_NARROW + band, n_states - firsts)
    offsets = np.r_[0, np.cumsum(sizes)]
    members = np.arange(offsets[-1]) + (firsts - offsets[:-1]).repeat(sizes)
    return members, offsets, np.minimum(sizes, _NARROW), np.arange(len(firsts)) + 1


def _least_degree(sources: Array, ends: Array, n_states: int) -> tuple[Array, Array, Array, Array]:
    graph = sparse.csr_array((sources != ends, (sources, ends)), shape=(n_states, n_states))
    graph = graph + graph.T
    return _order(graph.indptr.astype(np.intp), graph.indices.astype(np.intp))


def _grouped(group: Array, n_groups: int) -> tuple[Array, Array]:
    order = np.argsort(group, kind="stable")
    return order, np.searchsorted(group[order], np.arange(n_groups + 1))


class _Graph(NamedTuple):
    """What is left to eliminate. State i's slot in `links` holds its neighbours, and its fronts f as ``~f``."""

    starts: Array
    stops: Array
    links: Array
    degree: Array  # -1 once the state is eliminated
    is_hub: Array
    last_front: Array  # the latest that holds each state
    parent: Array  # of each front; -1 until it is taken in
    n_left: Array  # of each front, without its pivots
    outside: Array  # how many of those are not in the front `compared_with`
    compared_with: Array


@strict
def _order(starts: Array, links: Array) -> tuple[Array, Array, Array, Array]:
    """Return the members, offsets, numbers of pivots and parents of the fronts; no members if it is too much work."""
    n_states = len(starts) - 1
    degree = starts[1:] - starts[:-1]
    is_hub = degree > _HUB * np.sqrt(n_states)
    blank = np.full((5, n_states + 1), -1, np.intp)
    graph = _Graph(starts, starts[1:].copy(), links, degree, is_hub, blank[0], blank[1], blank[2], blank[3], blank[4])
    queue = [degree[state] * n_states + state for state in range(n_states) if not is_hub[state]]
    heapq.heapify(queue)
    members, offsets, n_pivots = [0][:0], [0], [0][:0]
    work = float(is_hub.sum()) ** 3 / 3
    while queue and work <= _MAX_WORK:
        queued_degree, pivot = divmod(heapq.heappop(queue), n_states)
        if degree[pivot] > queued_degree:
            heapq.heappush(queue, degree[pivot] * n_states + pivot)
        elif degree[pivot] == queued_degree:
            n_pivots.append(_eliminate(graph, pivot, queue, members, offsets))
            size = float(offsets[-1] - offsets[-2])
            work += (size**3 - (size - n_pivots[-1]) ** 3) / 3

    # A last front takes in the hubs, if any, and every front that is left.
    parent = np.where(graph.parent < 0, len(n_pivots), graph.parent)[: len(n_pivots) + 1]
    for hub in np.flatnonzero(is_hub):
        members.append(int(hub))
    n_pivots.append(len(members) - offsets[-1])
    offsets.append(len(members))
    return np.array(members if work <= _MAX_WORK else members[:0]), np.array(offsets), np.array(n_pivots), parent


@strict
def _eliminate(graph: _Graph, pivot: int, queue: list[int], members: list[int], offsets: list[int]) -> int:
    """Add the front of `pivot`, and return how many states it eliminates."""
    front = len(offsets) - 1
    joined = _join(graph, pivot, front, members, offsets)
    _compare(graph, front, joined)
    members.append(pivot)
    graph.degree[pivot] = -1
    for state in joined:
        if graph.is_hub[state]:
            continue
        beyond = _relink(graph, state, front)
        if beyond > 0:
            degree = beyond + len(joined) - 1
            if degree < graph.degree[state]:  # a rise is noticed when the state comes up
                heapq.heappush(queue, degree * len(graph.degree) + state)
            graph.degree[state] = degree
        else:  # it has only the pivot's neighbours, so it goes at no cost
            members.append(state)
            graph.degree[state] = -1
    n_pivots = len(members) - offsets[-1]
    for state in joined:
        if graph.degree[state] >= 0:
            members.append(state)
    offsets.append(len(members))
    graph.n_left[front] = len(joined) + 1 - n_pivots
    return n_pivots


@strict
def _join(graph: _Graph, pivot: int, front: int, members: list[int], offsets: list[int]) -> list[int]:
    """Return the pivot's neighbours, direct or through its fronts, which the new `front` takes in."""
    joined = [0][:0]
    graph.last_front[pivot] = front
    for link in graph.links[graph.starts[pivot] : graph.stops[pivot]]:
        if link >= 0:
            _admit(graph, link, front, joined)
        else:
            graph.parent[~link] = front
            for place in range(offsets[~link + 1] - graph.n_left[~link], offsets[~link + 1]):
                _admit(graph, members[place], front, joined)
    return joined


@strict
def _admit(graph: _Graph, state: int, front: int, joined: list[int]) -> None:
    if graph.last_front[state] != front:
        graph.last_front[state] = front
        joined.append(state)


@strict
def _compare(graph: _Graph, front: int, joined: list[int]) -> None:
    """Count, for each front that meets the new one, its members outside it. Hubs count as outside."""
    for state in joined:
        if not graph.is_hub[state]:
            for link in graph.links[graph.starts[state] : graph.stops[state]]:
                if link < 0:
                    if graph.compared_with[~link] != front:
                        graph.compared_with[~link] = front
                        graph.outside[~link] = graph.n_left[~link]
                    graph.outside[~link] -= 1


@strict
def _relink(graph: _Graph, state: int, front: int) -> int:
    """Swap the links that the new front covers for one to it. Return a bound on the neighbours beyond it."""
    beyond = 0
    stop = graph.starts[state]
    for link in graph.links[graph.starts[state] : graph.stops[state]]:
        if link >= 0:
            count = 0 if graph.last_front[link] == front else 1
        else:
            count = graph.outside[~link] if graph.parent[~link] < 0 else 0
            if count == 0:
                graph.parent[~link] = front
        if count:
            graph.links[stop] = link
            stop += 1
            beyond += count
    graph.links[stop] = ~front  # there is room, since the link to the pivot is gone
    graph.stops[state] = stop + 1
    return beyond
