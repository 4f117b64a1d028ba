"""The Gaussian loss, with independent or correlated columns."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import stats

from skmarkov._checks import check_option
from skmarkov._compiled import compiled
from skmarkov._recursions.simd import WIDTH, constant, load, position, store
from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Setting, along, draws_last, pooled_variance, weighted_scatter
from skmarkov.losses.location import LocationScaleLoss
from skmarkov.parameters import Covariance, Parameter

HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Gaussian(LocationScaleLoss):
    """The negative log density of a normal distribution. Missing columns are integrated out.

    Its parameters are ``location`` (n_symbols, n_columns), and either ``scale`` (n_symbols, n_columns) or
    ``covariance`` (n_symbols, n_columns, n_columns).

    Parameters
    ----------
    covariance : {"diag", "full"}, default="diag"
        Whether the columns are independent given the symbol, or correlated.
    tied : bool, default=False
        Whether the symbols share one ``scale`` or ``covariance``, which then lacks its first axis.
    """

    is_quadratic = True

    def __init__(self, covariance: str = "diag", tied: bool = False) -> None:
        self.covariance = covariance
        self.tied = tied

    @property
    def regressed(self) -> tuple[str, str] | None:  # type: ignore[override]
        return super().regressed if self.covariance == "diag" else None

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        check_option(self.covariance, "covariance", ["diag", "full"])
        parameters = super().parameters(setting)
        if self.covariance == "full":
            scale, self.coords_["other column"] = parameters.pop("scale"), setting.names
            shape, dims = (*scale.shape, scale.shape[-1]), (*scale.dims, "other column")
            parameters["covariance"] = Covariance(
                shape, self.units_.spread / 2, self.units_.resolution, dims, scale.price
            )
        return parameters

    def evaluator(self, params: Draws) -> Evaluator:
        location = self._per_window(params["location"])
        if self.covariance == "full":
            return _correlated(location, self._per_window(params["covariance"], not self.tied))
        scale = draws_last(self._scale(params))
        terms = draws_last(location), np.sqrt(0.5) / scale, np.log(scale) + HALF_LOG_2PI
        return lambda rows: _independent(np.array(rows[:, 0], order="C"), *terms, True if len(location) > 1 else None)

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        if self.covariance == "diag":
            return super().estimate(rows, weights, current)
        location, scatter, count = self._moments(rows, weights, current)
        centres = location.reshape(-1, location.shape[-1])
        matrices = weighted_scatter(rows[:, 0], weights.mT.reshape(len(rows), -1), centres).reshape(*location.shape, -1)
        variance = scatter / (count + 1e-9)
        total = count.max(-1)[..., None, None]
        np.einsum("...ii->...i", matrices)[:] = variance * total[..., 0]  # missing values would shrink it
        return {"location": location, "covariance": pooled_variance(matrices, total, self.tied)}

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        if self.covariance == "diag" or rng is None:
            return super().simulate(params, windows, past, rng)
        values = along(self._per_window(params["location"]), windows)
        roots, noise = (
            self._per_window(np.linalg.cholesky(params["covariance"]), not self.tied),
            self._noise(values.shape, rng),
        )
        for d in range(values.shape[-1]):
            values += along(roots[..., d], windows) * noise[..., d, None]
        return values

    def splitter(self, params: Draws) -> Splitter:
        if self.covariance == "diag":
            return super().splitter(params)
        location = self._per_window(params["location"])
        covariance = self._per_window(params["covariance"], not self.tied)

        def split(rows: Array) -> Iterator[Split]:
            return map(self._split, *_innovations(rows[:, 0], location, covariance))

        return split

    def _split(self, residuals: Array, scale: Array) -> Split:
        return Split.of(stats.norm, residuals, scale=scale)

    def _penalty(self, residuals: Array) -> Array:
        return 0.5 * residuals**2 + HALF_LOG_2PI

    def _noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape)


@compiled
def _independent(values: Array, location: Array, inverse: Array, constant: Array, many: bool | None) -> Array:
    """Return the losses (T, W, m) of values (T, D). The other arrays are (W, D, m); `many` is None if m is 1."""
    n_draws = 1 if many is None else location.shape[2]
    losses = np.empty((len(values), len(location), n_draws))
    for d in range(values.shape[1]):
        for w in range(len(location)):
            for t in range(len(values)):
                value = values[t, d]
                for m in range(n_draws):
                    loss = ((value - location[w, d, m]) * inverse[w, d, m]) ** 2 + constant[w, d, m]
                    losses[t, w, m] = (losses[t, w, m] if d else 0.0) + (0.0 if np.isnan(value) else loss)
    return losses


def _innovations(values: Array, location: Array, covariance: Array) -> tuple[Array, Array]:
    """Return the residuals and scales, each (D, T, W, m), of values (T, D) given those before them in their row."""
    residuals = np.full((*values.T.shape, *location.shape[1::-1]), np.nan)
    scales = np.ones_like(residuals)
    patterns, which = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    for i, is_seen in enumerate(patterns):
        root = np.linalg.cholesky(covariance[..., is_seen, :][..., is_seen])
        scale = np.einsum("mwii->mwi", root)[..., None]
        offsets = values[which == i][:, is_seen].T - location[..., is_seen, None]
        cells = np.ix_(is_seen, which == i)
        residuals[cells] = (scale * np.linalg.solve(root, offsets)).transpose(2, 3, 1, 0)
        scales[cells] = scale.transpose(2, 3, 1, 0)
    return residuals, scales


def _correlated(location: Array, covariance: Array) -> Evaluator:
    """Return the evaluator for locations (m, W, D) and covariances (m, W, D, D)."""
    shape = location.shape[1::-1]
    count = shape[0] * shape[1]
    lanes = np.arange(count + -count % WIDTH) % count  # every (window, draw), repeated up to whole vectors

    def in_lanes(values: Array) -> Array:
        """Turn (m, W, P) into (vectors, P, WIDTH)."""
        return values[lanes % shape[1], lanes // shape[1]].reshape(-1, WIDTH, values.shape[2]).mT.copy()

    @lru_cache(maxsize=max(1, 2**24 // covariance.size))
    def marginal(pattern: bytes) -> tuple[Array, Array, Array]:
        is_seen = np.frombuffer(pattern, bool)
        root = np.linalg.cholesky(covariance if is_seen.all() else covariance[..., is_seen, :][..., is_seen])
        diagonal = np.einsum("...ii->...i", root)
        constant = (np.log(diagonal) + HALF_LOG_2PI).sum(-1, keepdims=True)
        np.reciprocal(diagonal, out=diagonal)
        return (
            in_lanes(location[..., is_seen]),
            in_lanes(root[..., *np.tril_indices(is_seen.sum())]),
            in_lanes(constant),
        )

    def of_pattern(values: Array, is_seen: Array) -> Array:
        return _whitened(values.compress(is_seen, axis=1), *marginal(is_seen.tobytes()))[:, :count].reshape(-1, *shape)

    def evaluate(rows: Array) -> Array:
        values, is_seen = rows[:, 0], ~np.isnan(rows[:, 0])
        if is_seen.all():
            return of_pattern(values, is_seen[0])
        losses = np.zeros((len(values), *shape))
        patterns, which = np.unique(is_seen, axis=0, return_inverse=True)
        for i in np.flatnonzero(patterns.any(1)):
            losses[which == i] = of_pattern(values[which == i], patterns[i])
        return losses

    return evaluate


@compiled
def _whitened(values: Array, location: Array, root: Array, offset: Array) -> Array:
    """Return the losses (T, lanes) of values (T, D), by forward substitution.

    `root` holds the rows of each Cholesky factor in turn, with the reciprocals of its diagonal.
    """
    losses, white = np.empty((len(values), len(root) * WIDTH)), np.empty((values.shape[1], 4, WIDTH))
    m, last = position(0, True), len(values) - 1
    for vector in range(len(root)):
        for t in range(0, len(values), 4):  # four rows at once, as each is one long chain of dependent steps
            rows, entry = (t, min(t + 1, last), min(t + 2, last), min(t + 3, last)), 0
            for j in range(values.shape[1]):
                centre = load(location, (vector, j, m))
                a, b = values[rows[0], j] - centre, values[rows[1], j] - centre
                c, d = values[rows[2], j] - centre, values[rows[3], j] - centre
                for i in range(j):
                    factor = load(root, (vector, entry + i, m))
                    a, b = a - factor * load(white, (i, 0, m)), b - factor * load(white, (i, 1, m))
                    c, d = c - factor * load(white, (i, 2, m)), d - factor * load(white, (i, 3, m))
                factor, entry = load(root, (vector, entry + j, m)), entry + j + 1
                for r, residual in enumerate((a, b, c, d)):
                    store(white, (j, r, m), residual * factor)
            for r in range(4):
                total = constant(0.0, m)
                for j in range(values.shape[1]):
                    total += load(white, (j, r, m)) * load(white, (j, r, m))
                store(losses, (rows[r], position(vector * WIDTH, True)), load(offset, (vector, 0, m)) + 0.5 * total)
    return losses
