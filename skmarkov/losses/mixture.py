"""A loss in which each symbol mixes several laws."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from scipy.special import softmax

from skmarkov._checks import check_count
from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Future, Loss, Setting, weighted_moments
from skmarkov.losses.family import FamilyLoss
from skmarkov.losses.location import LocationScaleLoss
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Parameter, RootSimplex

MAX_COMPONENTS = 20
_BLUR = 0.05  # of a first cut, so that no component starts without some of every row


class Mixture(Loss):
    """Each symbol draws a row from one of several components, with probabilities ``weight`` (n_symbols, n_components).

    The parameters of the components keep their names, and gain a second axis: ``location`` is (n_symbols,
    n_components, n_columns). Within a symbol, interchangeable components are sorted by their first parameter.

    Parameters
    ----------
    loss : str or Loss, default="gaussian"
        The law of a component: any that has a set of parameters for each symbol, and reads no earlier row.
    n_components : int, default=2
    """

    def __init__(self, loss: str | Loss = "gaussian", n_components: int = 2) -> None:
        self.loss = loss
        self.n_components = n_components

    @property
    def likelihood_kind(self) -> str | None:  # type: ignore[override]
        return self.loss_.likelihood_kind

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        size = check_count(self.n_components, "n_components", MAX_COMPONENTS)
        self.loss_ = as_loss(self.loss)
        if not isinstance(self.loss_, FamilyLoss | LocationScaleLoss):
            raise TypeError(
                f"Mixture takes a law of numbers with no lags or covariates, such as 'gaussian'; got {self.loss!r}."
            )
        pairs = np.arange(len(setting.symbols) * size)  # of a symbol and a component, each a symbol to the inner loss
        own = self.loss_.prepare(setting._replace(symbols=pairs, windows=pairs[:, None]))
        self.coords_ = self.loss_.coords_ | {"component": np.arange(size)}
        self.names_ = list(own)
        self.nested_ = [name for name, parameter in own.items() if parameter.dims[:1] == ("symbol",)]
        weight = RootSimplex(np.ones((len(setting.symbols), size), bool), dims=("symbol", "component"))
        return own | {name: _nested(own[name], size) for name in self.nested_} | {"weight": weight}

    def check(self, values: Array) -> None:
        self.loss_.check(values)

    def _flat(self, params: Draws) -> Draws:
        """Return the parameters of the inner loss."""
        own = {name: params[name] for name in self.names_}
        return own | {name: own[name].reshape(len(own[name]), -1, *own[name].shape[3:]) for name in self.nested_}

    def _log_weights(self, params: Draws) -> Array:
        """Return the logarithms (K, C, m) of the weights."""
        with np.errstate(divide="ignore"):
            return np.log(params["weight"].transpose(1, 2, 0))

    def _log_joints(self, params: Draws) -> Evaluator:
        """Return the function from rows to their log densities (T, K, C, m) with each component."""
        evaluate = self.loss_.evaluator(self._flat(params))
        log_weights = self._log_weights(params)
        return lambda rows: log_weights - evaluate(rows).reshape(len(rows), *log_weights.shape)

    def evaluator(self, params: Draws) -> Evaluator:
        log_joints = self._log_joints(params)
        return lambda rows: -log_sum_exp(log_joints(rows), axis=2).take(self.windows_[:, -1], axis=1)

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        if current is None:
            return self._fitted(rows, weights[:, :, None] * _first_cut(rows[:, 0], weights, self.n_components), None)
        shares = softmax(np.maximum(self._log_joints(current)(rows), -1e300), axis=2)
        return self._fitted(rows, weights[:, :, None] * shares, self._flat(current))

    def _fitted(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        """Return the estimate under weights (T, K, C, m) of the components."""
        counts = weights.sum(0).transpose(2, 0, 1) + 1
        own = self.loss_.estimate(rows, weights.reshape(len(rows), -1, weights.shape[3]), current)
        nested = {name: own[name].reshape(*counts.shape, *own[name].shape[2:]) for name in self.nested_ if name in own}
        return own | nested | {"weight": counts / counts.sum(2, keepdims=True)}

    def splitter(self, params: Draws) -> Splitter:
        of_components = self.loss_.splitter(self._flat(params))
        first_weights = self._log_weights(params)

        def split(rows: Array) -> Iterator[Split]:
            log_weights = first_weights
            for *logs, is_mass in of_components(rows):
                joint = [log_weights + part.reshape(len(rows), *first_weights.shape) for part in logs]
                below, above, at = (log_sum_exp(part, axis=2) for part in joint)
                yield Split(below, above, at, is_mass).take((slice(None), self.windows_[:, -1]))
                is_told = np.isfinite(at)[:, :, None]  # a missing value tells nothing of the component
                log_weights = np.where(is_told, joint[-1] - np.nan_to_num(at)[:, :, None], log_weights)

        return split

    def _draw_pairs(self, params: Draws, windows: Array, lanes: Array, rng: np.random.Generator) -> Array:
        """Draw the inner loss's symbol at each of the windows (T, P), of which column p follows draw ``lanes[p]``."""
        symbols = self.windows_[windows, -1]
        edges = params["weight"].cumsum(2)[lanes, symbols, :-1]
        return symbols * self.n_components + (rng.random(windows.shape)[..., None] >= edges).sum(2)

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        lanes = np.arange(windows.shape[1])
        if rng is not None:
            return self.loss_.simulate(self._flat(params), self._draw_pairs(params, windows, lanes, rng), past, rng)
        symbols = self.windows_[windows, -1]
        return np.sum(
            [
                params["weight"][lanes, symbols, c, None]
                * self.loss_.simulate(self._flat(params), symbols * self.n_components + c, past, None)
                for c in range(self.n_components)
            ],
            axis=0,
        )

    def forecast(self, future: Future, past: Array, rng: np.random.Generator) -> Any:
        weight = future.draws["weight"]
        is_symbol = self.windows_[:, -1, None] == np.arange(weight.shape[1])
        laws = np.einsum("hwm,wk,mkc->hkcm", future.laws, is_symbol, weight).reshape(len(future.laws), -1, len(weight))
        paths = self._draw_pairs(future.draws, future.paths, future.lanes, rng)
        return self.loss_.forecast(future._replace(draws=self._flat(future.draws), laws=laws, paths=paths), past, rng)


def _nested(parameter: Parameter, size: int) -> Parameter:
    """Return a parameter with its first axis divided into symbols, and `size` components of each."""
    nested = copy(parameter)
    nested.shape = (parameter.shape[0] // size, size, *parameter.shape[1:])
    nested.dims = ("symbol", "component", *parameter.dims[1:])
    for name, value in vars(parameter).items():
        if isinstance(value, np.ndarray) and value.shape == parameter.shape:
            setattr(nested, name, value.reshape(nested.shape))
    return nested


def _first_cut(values: Array, weights: Array, size: int) -> Array:
    """Share each symbol's rows (T, D) equally among its components, along their main axis: (T, K, C, m)."""
    points = np.nan_to_num(values - np.ma.masked_invalid(values).mean(0).filled(0))
    points /= points.std(0) + 1e-300
    flat = weights.reshape(len(weights), -1)
    places = points @ np.linalg.eigh(weighted_moments(points, flat)[2])[1][..., -1].T
    order = np.argsort(places, axis=0)
    mass = np.take_along_axis(flat, order, axis=0).cumsum(0)
    ranks = np.empty_like(mass)
    np.put_along_axis(ranks, order, mass / (mass[-1] + 1e-300), axis=0)
    component = np.minimum(ranks * size, size - 1).astype(np.intp).reshape(weights.shape)
    return (1 - _BLUR) * (component[:, :, None] == np.arange(size)[:, None]) + _BLUR / size
