"""Autoregressions whose parameters switch with the hidden symbol."""

from abc import abstractmethod
from collections.abc import Collection, Iterator

import numpy as np
from scipy import stats

from skmarkov._checks import check_count, check_option
from skmarkov._compiled import compiled
from skmarkov._draws import n_draws
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, draws_last, pooled_variance, weighted_sums
from skmarkov.losses.gaussian import HALF_LOG_2PI
from skmarkov.losses.location import location_parameter, scale_parameter
from skmarkov.parameters import Parameter, Real, Units

MAX_LAGS = 1000


class LinearLoss(Loss):
    """A Gaussian loss around a linear function of the earlier rows, with independent noise in each column.

    A row that lacks some of its lags stays out of the fit. To score it, they are taken as independent draws with the
    centre and spread of the training data.
    """

    likelihood_kind = "density"
    is_quadratic = True
    order: int
    switching: Collection[str]

    @property
    def n_lags(self) -> int:
        return check_count(self.order, "order", MAX_LAGS)

    @abstractmethod
    def _level(self, params: Draws, coef: Array) -> Array:
        """Return the expected value (m, W, D), less the centre, when all lags lie at the centre."""

    def _noise_parameters(self, setting: Setting, may_switch: list[str]) -> dict[str, Parameter]:
        """Return ``coef`` and ``scale``."""
        for name in [self.switching] if isinstance(self.switching, str) else self.switching:
            check_option(name, "Each entry of switching", may_switch)
        self.units_ = units = Units.of(setting.values)
        self.coords_ |= {"lag": np.arange(1, self.order + 1), "lagged column": setting.names}
        width = 0.5 * np.divide.outer(units.spread, units.spread).squeeze()
        shape = len(setting.symbols), self.order, *width.shape
        dims = ("symbol", "lag", "column", "lagged column")[: len(shape)]
        shared = "coef" not in self.switching
        return {
            "coef": Real(shape[shared:], 0.0, width, dims[shared:], units.spread_price * (width.size > 1)),
            "scale": scale_parameter(units, len(setting.symbols), "scale" not in self.switching),
        }

    def _regression(self, params: Draws) -> tuple[Array, Array, Array]:
        """Return the level (m, W, D), the coefficients (m, W, order, D, D) and the scale (m, W, D)."""
        scale = self._per_window(params["scale"], "scale" in self.switching)
        coef = self._per_window(params["coef"], "coef" in self.switching)
        coef = coef.reshape(*scale.shape[:2], self.order, scale.shape[2], scale.shape[2])
        return self._level(params, coef), coef, scale

    def _design(self, rows: Array) -> Array:
        """Return the centred lags and a 1, (T, order * D + 1), in units of the data."""
        lags = (rows[:, 1 : 1 + self.order] - self.units_.centre).reshape(len(rows), -1)
        return np.hstack([lags, np.ones((len(rows), 1))])

    def _maps(self, params: Draws) -> tuple[Array, Array]:
        """Return each column's map (D, order * D + 1, W * m) from the design to its mean, and its scale (D, W * m)."""
        level, coef, scale = self._regression(params)
        n_columns = level.shape[2]
        slopes = coef.transpose(3, 2, 4, 1, 0).reshape(n_columns, -1, level[..., 0].size)
        return np.hstack([slopes, level.T.reshape(n_columns, 1, -1)]), scale.T.reshape(n_columns, -1)

    def splitter(self, params: Draws) -> Splitter:
        maps, scale = self._maps(params)

        def split(rows: Array) -> Iterator[Split]:
            design = self._design(rows)
            for d, values in enumerate((rows[:, 0] - self.units_.centre).T):
                residuals = (values[:, None] - design @ maps[d]).reshape(len(rows), len(self.windows_), -1)
                yield Split.of(stats.norm, residuals, scale=scale[d].reshape(residuals.shape[1:]))

        return split

    def evaluator(self, params: Draws) -> Evaluator:
        maps, scale = self._maps(params)
        slopes = maps[:, :-1]
        white = np.hstack([-maps, np.ones_like(maps[:, :1])]) * (np.sqrt(0.5) / scale[:, None])
        constant = np.log(scale) + HALF_LOG_2PI
        spread = np.tile(self.units_.spread, self.order)

        def of_column(values: Array, design: Array, is_absent: Array, d: int) -> Array:
            losses = np.c_[design, values] @ white[d]
            losses *= losses
            if (short := np.flatnonzero(is_absent.any(1) & ~np.isnan(values))).size:
                inflation = 1 + is_absent[short] * spread**2 @ (slopes[d] / scale[d]) ** 2
                losses[short] = losses[short] / inflation + 0.5 * np.log(inflation)
            losses += constant[d]
            losses[np.isnan(values)] = 0
            return losses

        def evaluate(rows: Array) -> Array:
            design, values = self._design(rows), rows[:, 0] - self.units_.centre
            is_absent = np.isnan(design[:, :-1])
            design[:, :-1][is_absent] = 0
            total = of_column(values[:, 0], design, is_absent, 0)
            for d in range(1, values.shape[1]):
                total += of_column(values[:, d], design, is_absent, d)
            return total.reshape(len(rows), len(self.windows_), n_draws(params))

        return evaluate

    def _least_squares(self, design: Array, values: Array, weights: Array, is_shared: Array) -> tuple[Array, Array]:
        """Regress values (T, D) on the design (T, P) under weights (T, K, m), with some coefficients (P,) shared.

        Return the coefficients (m, K, P, D) and the scale.
        """
        is_complete = ~(np.isnan(design).any(1) | np.isnan(values).any(1))
        both, size, n_symbols = np.hstack([design, values])[is_complete], design.shape[1], weights.shape[1]
        weights = weights[is_complete]
        gram = np.array([[both.T * weight @ both for weight in draw] for draw in weights.T])
        slot = np.where(is_shared, 0, np.arange(n_symbols)[:, None]) * size + np.arange(size)
        spread_out = np.eye(n_symbols * size)[slot]  # (K, P, K * P): from the distinct coefficients to each symbol's
        normal = (spread_out.mT @ gram[..., :size, :size] @ spread_out).sum(1)
        ridge = 1e-6 * np.tile(np.mean(both[:, :size] ** 2, axis=0) + 1e-200 if len(both) else np.ones(size), n_symbols)
        diagonal = np.einsum("mii->mi", normal)
        diagonal += 1e-10 * diagonal + 1e-12 * ridge  # relative to each symbol's own sums, as scales may be far apart
        solution = np.linalg.solve(normal, (spread_out.mT @ gram[..., :size, size:]).sum(1))[:, slot]
        residual = np.concatenate(
            [-solution, np.broadcast_to(np.eye(values.shape[1]), (*gram.shape[:2], *[values.shape[1]] * 2))], axis=2
        )
        scatter = np.maximum((residual * (gram @ residual)).sum(2), 0)
        variance = pooled_variance(scatter, weights.sum(0).T[..., None], "scale" not in self.switching)
        return solution, np.sqrt(variance)

    def _coef(self, slopes: Array) -> Array:
        """Turn slopes (m, K, order * D, D) into the parameter ``coef``."""
        n_columns = slopes.shape[-1]
        coef = slopes.reshape(*slopes.shape[:2], self.order, n_columns, n_columns).mT
        coef = coef[..., 0, 0] if n_columns == 1 else coef
        return coef if "coef" in self.switching else coef[:, 0]

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        level, coef, scale = map(draws_last, self._regression(params))
        values = np.zeros((self.order + len(windows), windows.shape[1], len(self.units_.centre)))
        if rng is not None:
            values[:] = rng.standard_normal(values.shape)
        start = past[len(past) - self.order :, None] - self.units_.centre
        values[: self.order] = np.where(np.isnan(start), self.units_.spread * values[: self.order], start)
        _unroll(values, np.ascontiguousarray(windows), level, coef, scale)
        return values[self.order :] + self.units_.centre


class Intercept(Real):
    """An intercept whose prior is on the level it gives at the data's `middle` (n_columns,), wherever that lies."""

    middle: Array

    def offset(self, draws: Draws) -> Array:
        coef = draws[self.sibling("coef")]
        coef = coef[..., None, None] if len(self.middle) == 1 else coef
        pull = coef.sum(-3) @ self.middle
        if pull.ndim != len(self.shape) + 1:
            pull = pull.mean(1) if pull.ndim == 3 else pull[:, None]
        return np.where(np.isnan(self.fixed), -pull, 0.0)

    def sibling(self, name: str) -> str:
        """Return the full name of another parameter of the same loss."""
        return self.dims[-1].removesuffix("column") + name


class Autoregressive(LinearLoss):
    """A switching autoregression: ``y[t] = intercept + sum(coef[i] @ y[t - 1 - i]) + scale * noise``.

    ``intercept`` and ``scale`` are (n_symbols, n_columns). ``coef`` is (n_symbols, order) for one column, and
    (n_symbols, order, n_columns, n_columns) for several. A parameter that does not switch lacks its first axis.

    Parameters
    ----------
    order : int, default=1
    switching : collection of {"intercept", "coef", "scale"}, default=all
    """

    def __init__(self, order: int = 1, switching: Collection[str] = ("intercept", "coef", "scale")) -> None:
        self.order = order
        self.switching = switching

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        others = self._noise_parameters(setting, ["intercept", "coef", "scale"])
        like, shared = location_parameter(self.units_, len(setting.symbols)), "intercept" not in self.switching
        intercept = Intercept(like.shape[shared:], like.centre, like.width, like.dims[shared:], like.price)
        intercept.middle = self.units_.centre
        return {"intercept": intercept, **others}

    def _level(self, params: Draws, coef: Array) -> Array:
        intercept = self._per_window(params["intercept"], "intercept" in self.switching)
        return intercept + coef.sum(2) @ self.units_.centre - self.units_.centre

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        design, centre = self._design(rows), self.units_.centre
        is_shared = np.r_[["coef" not in self.switching] * (design.shape[1] - 1), "intercept" not in self.switching]
        solution, scale = self._least_squares(design, rows[:, 0] - centre, weights, is_shared)
        intercept = centre + solution[:, :, -1] - np.tile(centre, self.order) @ solution[:, :, :-1]
        intercept = intercept if "intercept" in self.switching else intercept.mean(1)
        return {"intercept": intercept, "coef": self._coef(solution[:, :, :-1]), "scale": scale}


class SwitchingMean(LinearLoss):
    """Hamilton's model: the deviations of the data from each step's ``location`` follow an autoregression.

    It reads a window of ``order + 1`` symbols. ``location`` is (n_symbols, n_columns); ``coef`` and ``scale`` are
    as in :class:`Autoregressive`.

    Parameters
    ----------
    order : int, default=1
    switching : collection of {"coef", "scale"}, default=()
        What switches besides the location.
    """

    def __init__(self, order: int = 1, switching: Collection[str] = ()) -> None:
        self.order = order
        self.switching = switching

    @property
    def n_window(self) -> int:
        return self.n_lags + 1

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        others = self._noise_parameters(setting, ["location", "coef", "scale"])
        return {"location": location_parameter(self.units_, len(setting.symbols)), **others}

    def _level(self, params: Draws, coef: Array) -> Array:
        newest_first = (params["location"] - self.units_.centre)[:, self.windows_[:, ::-1][:, : self.n_window]]
        return newest_first[:, :, 0] - np.einsum("mwide,mwie->mwd", coef, newest_first[:, :, 1:])

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        """Take each symbol's mean, and the regression of the deviations from the expected locations on their lags."""
        values = rows[:, 0] - self.units_.centre
        count, total = weighted_sums(weights, values)
        location, fits = total / (count + 1e-9), []
        for m, means in enumerate(location):
            deviations = np.vstack(
                [np.full_like(values[:1], np.nan).repeat(self.order, 0), values - weights[..., m] @ means]
            )
            design = np.hstack([deviations[self.order - lag : -lag] for lag in range(1, self.order + 1)])
            is_shared = np.full(design.shape[1], "coef" not in self.switching)
            fits.append(self._least_squares(design, deviations[self.order :], weights[..., [m]], is_shared))
        slopes, scale = map(np.concatenate, zip(*fits, strict=True))
        return {"location": self.units_.centre + location, "coef": self._coef(slopes), "scale": scale}


@compiled
def _unroll(values: Array, windows: Array, level: Array, coef: Array, scale: Array) -> None:
    """Turn the noise in values (order + T, m, D), after its first rows, into the series. Parameters have draws last."""
    order, n_columns = coef.shape[1:3]
    for t in range(len(windows)):
        for m in range(windows.shape[1]):
            w = windows[t, m]
            for d in range(n_columns):
                value = level[w, d, m] + scale[w, d, m] * values[order + t, m, d]
                for lag in range(order):
                    for e in range(n_columns):
                        value += coef[w, lag, d, e, m] * values[order + t - 1 - lag, m, e]
                values[order + t, m, d] = value
