"""A chain on finitely many nodes whose edges emit labels: how models with states forecast and simulate."""

from typing import NamedTuple

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._recursions import walk
from skmarkov._typing import Array
from skmarkov.models.base import Outlook

MAX_PROBABILITIES = 20_000_000  # in one array of probabilities


class Graph(NamedTuple):
    """Edges sorted by `source`, each of which leads to `target` and emits ``labels[emitted]``."""

    source: Array
    target: Array
    emitted: Array
    labels: Array

    def n_draws(self, horizon: int) -> int:
        """Return how many posterior draws a forecast can afford."""
        check_entries(horizon, len(self.labels), "Shorten the horizon.")
        return int(np.clip(MAX_PROBABILITIES // max(len(self.source), horizon * len(self.labels)), 4, 2048))

    def forecast(self, draws: Array, mean: Array, start: Array, horizon: int) -> Outlook:
        """Return the laws of the labels from a start law and the edges' probabilities: draws (m, E) and mean (1, E)."""
        laws = np.zeros((len(draws) + 2, horizon, len(self.labels)))
        _propagate(self.source, self.target, self.emitted, np.vstack([draws, draws.mean(0), mean]), start, laws)
        # The last two laws measure how far the draws' mean is off, which is all of the Monte Carlo error at first.
        proba = np.maximum(laws[:-2].mean(0) - laws[-2] + laws[-1], laws[:-2].mean(0) / 2)
        return Outlook(laws[:-2], proba / proba.sum(1, keepdims=True), self.labels)

    def simulate(self, probability: Array, node: int, n_steps: int, rng: np.random.Generator) -> Array:
        """Return the labels (n_steps, 1) along a walk from `node`, with edge probabilities (E,)."""
        edges = walk(self.source, self.target, np.ascontiguousarray(probability), int(node), rng.random(n_steps))
        return self.labels[self.emitted[edges], None]


def check_entries(n_rows: int, n_labels: int, advice: str) -> None:
    """Refuse a table of probabilities that is too large, before it is allocated."""
    if n_rows * n_labels > MAX_PROBABILITIES:
        raise ValueError(
            f"A table of {n_rows:,} by {n_labels:,} probabilities is past the limit of {MAX_PROBABILITIES:,}. {advice}"
        )


@compiled
def _propagate(source: Array, target: Array, emitted: Array, probability: Array, start: Array, laws: Array) -> None:
    now, later = np.empty(len(start)), np.empty(len(start))
    for m in range(len(laws)):
        for node in range(len(start)):
            later[node] = start[node]
        for t in range(laws.shape[1]):
            for node in range(len(start)):
                now[node], later[node] = later[node], 0.0
            for e in range(len(source)):
                flow = now[source[e]] * probability[m, e]
                later[target[e]] += flow
                laws[m, t, emitted[e]] += flow
