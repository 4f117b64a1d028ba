"""Sequences of several types, each with its own transitions and start."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from skmarkov._core.dynamics.base import Dynamics
from skmarkov._core.observations import Observations
from skmarkov._recursions import Course, Trellis
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Distributed, Parameter, ParameterSpace, RootSimplex
from skmarkov.parameters.dirichlet import default_simplex
from skmarkov.parameters.generator import Generator

_OWN = ("transition", "intensity", "initial")  # each cluster's; the effects of covariates, and durations, are shared


class Clustered(Dynamics):
    """Each sequence draws one of `n_clusters` copies of the `inner` transitions, by ``cluster_share``, and keeps it.

    The states are those of the first copy, then those of the second, and so on. To evaluate the copies, the clusters
    are folded into the draws: cluster c of draw i becomes draw ``i * n_clusters + c``.
    """

    is_markov = False

    def __init__(self, inner: Dynamics, n_clusters: int) -> None:
        super().__init__(inner.shift, inner.order, True, inner.windows.shape[1], inner.states.shape[1])
        self.inner = inner
        self.n_clusters = n_clusters
        self.varies = inner.varies
        source, first, window = inner.trellis
        target = np.arange(len(window)).repeat(np.diff(first))
        offsets = len(window) * np.arange(n_clusters)[:, None]
        self.trellis = Trellis.of((offsets + source).ravel(), (offsets + target).ravel(), np.tile(window, n_clusters))
        self.states = np.tile(inner.states, (n_clusters, 1))
        self.edge = np.tile(inner.edge, n_clusters)
        self.cluster = np.arange(n_clusters).repeat(len(window))

    @cached_property
    def _inner_parameters(self) -> dict[str, Parameter]:
        return self.inner.parameters()

    def parameters(self) -> dict[str, Parameter]:
        inner = self._inner_parameters
        stacked = {name: _stacked(inner[name], self.n_clusters) for name in inner if name in _OWN}
        return inner | stacked | {"cluster_share": RootSimplex(np.ones(self.n_clusters, bool), dims=("cluster",))}

    def narrowed(self, space: ParameterSpace) -> dict[str, Parameter]:
        # A move is impossible only if it is so in every cluster.
        pooled: Any = {name: SimpleNamespace(fixed=space[name].fixed.sum(0)) for name in _OWN if name in space}
        return self.inner.narrowed(pooled)

    def coords(self) -> dict[str, Any]:
        return self.inner.coords() | {"cluster": np.arange(self.n_clusters)}

    def folded(self, draws: Draws) -> Draws:
        """Return the inner parameters, with the clusters among the draws."""
        return {
            name: draws[name].reshape(-1, *own.shape) if name in _OWN else draws[name].repeat(self.n_clusters, axis=0)
            for name, own in self._inner_parameters.items()
        }

    def _unfolded(self, values: Array) -> Array:
        """Turn (m * C, ...) into (m, C, ...)."""
        return values.reshape(-1, self.n_clusters, *values.shape[1:])

    def _own(self, folded: Draws) -> Draws:
        return {name: self._unfolded(values) for name, values in folded.items() if name in _OWN}

    def _side_by_side(self, laws: Array) -> Array:
        """Turn the inner laws (..., E, m * C) of folded draws into those of the whole trellis, (..., C * E, m)."""
        by_cluster = np.moveaxis(laws.reshape(*laws.shape[:-1], -1, self.n_clusters), -1, -3)
        return np.ascontiguousarray(by_cluster).reshape(*laws.shape[:-2], -1, by_cluster.shape[-1])

    def _folded_uses(self, uses: Array) -> Array:
        """Undo `_side_by_side` for (C * E, m)."""
        return np.moveaxis(uses.reshape(self.n_clusters, -1, uses.shape[1]), 0, -1).reshape(
            -1, self.n_clusters * uses.shape[1]
        )

    def _chains(self, draws: Draws) -> tuple[Array, None]:
        """Average the clusters, which tells what is possible and what each symbol is like."""
        by_cluster = self._unfolded(self.inner.edge_probability(self.folded(draws)))
        return np.einsum("mc,mce->me", draws["cluster_share"], by_cluster), None

    def moves(self, draws: Draws) -> Array:
        return self._side_by_side(self.inner.moves(self.folded(draws)))

    def laws(self, draws: Draws) -> tuple[Array, Array]:
        moves, start = self.inner.laws(self.folded(draws))
        return self._side_by_side(moves), self._side_by_side(start * draws["cluster_share"].ravel())

    def course(self, draws: Draws, data: Observations) -> Course | None:
        course = self.inner.course(self.folded(draws), data)
        return None if course is None else Course(lambda rows: self._side_by_side(course.edges(rows)))

    def at(self, draws: Draws, covariates: Array) -> Draws:
        for_each = covariates.repeat(self.n_clusters, axis=0) if covariates.ndim == 2 else covariates
        return draws | self._own(self.inner.at(self.folded(draws), for_each))

    def matrix(self, draws: Draws, elapsed: float | None = None) -> Array:
        return self._unfolded(self.inner.matrix(self.folded(draws), elapsed))

    def counts(self, flow: Array, first: Array) -> Draws:
        own = self.inner.counts(self._folded_uses(flow), self._folded_uses(first))
        return self._own(own) | {"cluster_share": first.reshape(self.n_clusters, -1, first.shape[1]).sum(1).T}

    def estimate(self, flow: Array, first: Array, parameters: Any) -> Draws:
        own = self.inner.estimate(self._folded_uses(flow), self._folded_uses(first), self._inner_parameters)
        n_sequences = self.counts(flow, first)["cluster_share"]
        shared = {name: self._unfolded(values).mean(1) for name, values in own.items()}
        return shared | self._own(own) | {"cluster_share": parameters["cluster_share"].mean_given(n_sequences)}

    def relabel(self, draws: Draws, order: Array) -> Draws:
        moved = self.inner.relabel(self.folded(draws), order)
        return {name: values[:: self.n_clusters] for name, values in moved.items()} | self._own(moved)


def _stacked(parameter: Any, count: int) -> Parameter:
    """Return `count` copies of a default parameter, along a first axis of clusters."""
    shape = count, *parameter.shape
    dims = "cluster", *parameter.dims
    if isinstance(parameter, Generator):
        inner: Any = parameter.rates
        rates = Distributed(shape, inner.distribution, inner.domain, dims)
        rates.price = inner.price
        return Generator(np.broadcast_to(parameter.allowed, shape), rates)
    stays = getattr(parameter, "stays", None)
    allowed = np.broadcast_to(np.isnan(parameter.fixed), shape)
    return default_simplex(allowed, dims, None if stays is None else np.broadcast_to(stays, shape).copy())
