"""Losses for one column of labels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmarkov._checks import check_count
from skmarkov._sequences import Sequences
from skmarkov._typing import Array, Draws
from skmarkov.forecast import LabelForecast, Split, Splitter
from skmarkov.losses.base import Evaluator, Future, Loss, Setting, along, draws_last
from skmarkov.parameters import Parameter
from skmarkov.parameters.dirichlet import default_simplex

_PSEUDO_ROWS = 16  # spread over the labels, so that EM can still move a label to a symbol that has not shown it


class LabelLoss(Loss):
    """A loss for one column of labels, given by a table.

    Attributes
    ----------
    labels_ : ndarray of shape (n_labels,)
    escape_ : float
        The loss of a label that training did not show: -log of the chance 1 / (n + 2) left to it.
    """

    likelihood_kind = "mass"

    @abstractmethod
    def _emission(self, params: Draws) -> Array:
        """Return the probability (m, W, n_labels) that each window shows each label."""

    def _table(self, params: Draws) -> Array:
        """Return the loss (m, W, n_labels)."""
        with np.errstate(divide="ignore"):
            return -np.log(self._emission(params))

    def encoding(self, table: Sequences, columns: list[int]) -> list[Array | None]:
        if len(columns) != 1:
            raise ValueError(
                f"{type(self).__name__} reads one column of labels, but got {len(columns)}. Give each column its own "
                "loss with skmarkov.losses.ByColumns, or pass several sequences as a list."
            )
        if table.kinds[columns[0]] == "real" and not table.is_two_valued(columns[0]):
            raise ValueError(
                f"{type(self).__name__} reads labels, but its column holds fractions. Bin them first, for example "
                'with KBinsDiscretizer, or use loss="gaussian".'
            )
        return [table.labels(columns[0])]

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        self.labels_ = self.coords_["outcome"] = np.asarray(setting.labels[0])
        self.escape_ = float(np.log(np.count_nonzero(~np.isnan(setting.values)) + 2))
        return {}

    def evaluator(self, params: Draws) -> Evaluator:
        table = draws_last(self._table(params).swapaxes(1, 2))
        table = np.vstack([table, np.full_like(table[:1], self.escape_), np.zeros_like(table[:1])])
        return lambda rows: table.take(np.fmin(rows[:, 0, 0], len(table) - 1).astype(np.intp), axis=0)

    def splitter(self, params: Draws) -> Splitter:
        table = Split.of_labels(self._emission(params).T, -self.escape_)
        return lambda rows: [table.take(np.nan_to_num(rows[:, 0, 0]).astype(np.intp))]

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        emission = self._emission(params)
        stacked = np.cumsum(emission / emission.sum(-1, keepdims=True))  # row r of the table covers (r, r + 1]
        row = along(np.arange(emission[..., 0].size).reshape(emission.shape[:2]), windows)
        uniforms = np.random.default_rng(rng).uniform(1e-9, 1 - 1e-9, row.shape)
        return (np.searchsorted(stacked, row + uniforms) % emission.shape[-1])[..., None]

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> LabelForecast:
        proba = future.laws.transpose(2, 0, 1) @ self._emission(future.draws)
        chosen = future.lanes[:: max(1, len(future.lanes) // 1000)]
        return LabelForecast(proba[chosen], self.labels_, np.tensordot(future.weights, proba, 1))


class Categorical(LabelLoss):
    """The negative log probability of a label, with parameter ``emission`` (n_symbols, n_labels).

    Parameters
    ----------
    labels : array-like, optional
        All possible labels, in the order of the columns of ``emission``; any other is then an error. By default,
        the sorted labels of the training data, and a new one gets a small probability.
    """

    def __init__(self, labels: Any = None) -> None:
        self.labels = labels

    def encoding(self, table: Sequences, columns: list[int]) -> list[Array | None]:
        found = super().encoding(table, columns)
        if self.labels is None:
            return found
        labels = np.asarray(self.labels)
        if labels.ndim != 1 or len(set(labels.tolist())) < len(labels):
            raise ValueError(f"`labels` must be a list that holds each label once; got {self.labels!r}.")
        return [labels]

    def closed_columns(self) -> list[int]:
        return [] if self.labels is None else [0]

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        super().parameters(setting)
        dims = "symbol", "outcome"  # ArviZ keeps "label" for itself
        return {"emission": default_simplex(np.ones((len(setting.symbols), len(self.labels_)), bool), dims)}

    def label_laws(self) -> dict[str, int]:
        return {"emission": 0}

    def _emission(self, params: Draws) -> Array:
        return self._per_window(params["emission"])

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        counts = expected_counts(rows[:, 0, 0], len(self.labels_), weights)
        counts += min(_PSEUDO_ROWS / len(self.labels_), 1)
        return {"emission": counts / counts.sum(-1, keepdims=True)}


class ZeroOne(LabelLoss):
    """1 where the label differs from the symbol, else 0. Simulations and forecasts are of the symbols, without noise.

    Parameters
    ----------
    observe : callable, optional
        Maps the allowed words, an array (n_words, window) of symbols, to the label (n_words,) that each shows.
        By default the symbols are the labels, and a word shows its last.
    window : int, default=1
    """

    likelihood_kind = "none"
    is_unit_range = True

    def __init__(self, observe: Callable[[Array], Array] | None = None, window: int = 1) -> None:
        self.observe = observe
        self.window = window

    @property
    def n_window(self) -> int:
        return check_count(self.window, "window")

    @property
    def observes_symbols(self) -> bool:  # type: ignore[override]
        return self.observe is None

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        super().parameters(setting)
        words = setting.symbols[setting.windows[:, -self.n_window :]]
        shown = words[:, -1] if self.observe is None else np.asarray(self.observe(words))
        if shown.shape != (len(words),):
            raise ValueError(
                f"`observe` must return one label for each of {len(words)} words; got shape {shown.shape}."
            )
        self.shows_, self.escape_ = shown[:, None] == self.labels_, 1.0
        if not self.shows_.any(1).all():
            missing = shown[~self.shows_.any(1)][0]
            raise ValueError(f"`observe` returns {missing!r}, but the data's labels are {self.labels_.tolist()}.")
        return {}

    def _emission(self, params: Draws) -> Array:
        return self.shows_[None].astype(float)

    def _table(self, params: Draws) -> Array:
        return 1 - self._emission(params)


class Direct(LabelLoss):
    """The labels are the symbols, observed without noise, so that Z is the probability of their cylinder."""

    observes_symbols = True
    is_noiseless = True

    def _emission(self, params: Draws) -> Array:
        return np.eye(len(self.labels_))[None, self.windows_[:, -1]]


def expected_counts(codes: Array, n_labels: int, weights: Array) -> Array:
    """Return how often (m, K, n_labels) each symbol shows each of the `codes` (T,), under weights (T, K, m)."""
    seen = np.flatnonzero(~np.isnan(codes))
    shows = csr_array((np.ones(len(seen)), (codes[seen].astype(np.intp), seen)), (n_labels, len(codes)))
    return np.asarray(shows @ weights.reshape(len(codes), -1)).reshape(-1, *weights.shape[1:]).T
