"""The highest local maximum of a likelihood that can be reached from a posterior's draws."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import diags_array
from sklearn.exceptions import ConvergenceWarning

from skmarkov._draws import n_draws, take
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import ValueAndGradient
from skmarkov.inspection._charts import COLLAPSED, freed, is_vanishing
from skmarkov.models.runs import blocks
from skmarkov.parameters import Covariance, Parameter, ParameterSpace, Positive, Simplex

_MIN_STARTS = 12
_MAX_STARTS = 64
_WORK = 5e5  # rows times parameters times starts
_STARTS_FOR_A_PEAK = 6  # for each distinct peak found, so that a rugged surface gets more
_SAME_HEIGHT = 2e-4  # nats
_STEP = 1e-3  # of finite differences, in posterior standard deviations
_WIDEST_STEP = 1e-6  # in coordinates: a symbol that the posterior leaves unused can become narrow
_LEVEL = 1e-3  # nats for a posterior standard deviation: a steeper point is no peak
_STEEP = 0.05  # and past this, more than 1e-3 nats may be left to gain
_MAX_DIRECT = 20  # coordinates that a search without gradients can manage
_DRAWS_FOR_AN_AXIS = 10  # with fewer, their correlations are noise
_LEAST_WIDTH = 1e-12
_ABYSS = 1e3  # nats below its start at which a search finds an impossible point; infinity would spoil its steps
_SMOOTH_SEARCH = {"method": "L-BFGS-B", "options": {"ftol": 1e-15, "gtol": 1e-4, "maxcor": 50, "maxfun": 1000}}
_DIRECT_SEARCH = {"xatol": np.inf, "fatol": 1e-6, "maxfev": 10_000}


class Surface(NamedTuple):
    """A log-likelihood `height` of `n_rows` rows, and posterior `draws` of its parameters in `space`.

    `gradient` gives the gradient in any chart of those parameters; by default it is differenced.
    """

    space: Mapping[str, Parameter]
    height: Callable[[Draws], Array]
    draws: Draws
    n_rows: int
    gradient: Callable[[ParameterSpace], ValueAndGradient] | None = None


class Peak(NamedTuple):
    """Where a climb ended, as one draw, and the steepest `slope` that is left there."""

    params: Draws
    height: float
    slope: float


def highest_peak(surface: Surface) -> Draws:
    """Return the highest peak found at which no scale has collapsed, as one draw."""
    for peak in sorted(_explore(surface), key=lambda peak: -peak.height):
        if peak.slope > _LEVEL:
            peak = _Chart(surface, peak.params).finish()
        if _has_collapsed(surface, peak):
            continue
        if peak.slope > _STEEP:
            message = "The search ended where the likelihood still rises, so its maximum may be higher, or not exist."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return peak.params
    raise ValueError(
        "The likelihood has no maximum: from every start, a scale shrinks to 0 around rows that a symbol fits "
        "exactly. Use fewer symbols, tie or fix the scales, or use a loss for counts or labels."
    )


def _explore(surface: Surface) -> list[Peak]:
    """Climb from one start after another, until new peaks are rare. Of equal peaks, the first found stands for all."""
    peaks: list[Peak] = []
    for n_tried, start in enumerate(_starts(surface), 1):
        peak = _Chart(surface, start).climb()
        is_new = all(abs(peak.height - other.height) > _SAME_HEIGHT for other in peaks)
        if is_new and not _has_collapsed(surface, peak):
            peaks.append(peak)
        if n_tried >= (_STARTS_FOR_A_PEAK * len(peaks) or _MIN_STARTS):
            break
    return peaks


def _starts(surface: Surface) -> Iterator[Draws]:
    """Yield the likeliest draw and then others, as many as the size of the problem allows."""
    size = sum(parameter.size for parameter in surface.space.values())
    count = int(np.clip(_WORK / (surface.n_rows * size + 1), _MIN_STARTS, _MAX_STARTS))
    rivals = take(surface.draws, slice(_MAX_STARTS))
    for index in [int(np.argmax(surface.height(rivals))), *range(n_draws(rivals))][:count]:
        yield take(rivals, [index])


class _Chart:
    """A surface upside down, in coordinates that are 0 at a `start` and make the posterior about standard."""

    def __init__(self, surface: Surface, start: Draws) -> None:
        self.surface = surface
        self.space = ParameterSpace({name: freed(surface.space[name], start[name][0]) for name in surface.space})
        self.origin = self.space.unconstrain(start)
        self.abyss = _ABYSS - surface.height(self.space.constrain(self.origin))[0]
        self.widths, self.axes = _spread(surface, self.space)
        self.gradient = surface.gradient(self.space) if surface.gradient and self.space.size else None

    def climb(self) -> Peak:
        """Follow the gradient."""
        move = np.zeros(self.space.size)
        if not self.space.size:
            return self._peak(move, 0.0)
        found = minimize(self._depth_and_slope, move, jac=True, callback=self._watch, **_SMOOTH_SEARCH)
        return self._peak(found.x, abs(found.jac).max())

    def finish(self) -> Peak:
        """Climb on where an earlier climb stalled, if need be without the gradient, which a kink or a cliff spoils."""
        peak = self.climb()
        if peak.slope < _LEVEL or self.space.size > _MAX_DIRECT:
            return peak
        simplex = 0.1 * np.eye(self.space.size + 1, self.space.size, -1)
        options = {"initial_simplex": simplex, "adaptive": self.space.size > 2, **_DIRECT_SEARCH}
        found = minimize(lambda move: self._depths(move[None])[0], simplex[0], method="Nelder-Mead", options=options)
        return self._peak(found.x, 0.0 if found.success else np.inf)

    def _watch(self, move: Array) -> None:
        """Stop a climb that has no end."""
        if is_vanishing(self.surface.space, self.space.constrain(self._points(move[None])), COLLAPSED):
            raise StopIteration

    def _points(self, moves: Array) -> Array:
        return self.origin + moves @ self.axes.T

    def _peak(self, move: Array, slope: float) -> Peak:
        return Peak(self.space.constrain(self._points(move[None])), -self._depths(move[None])[0], slope)

    def _depths(self, moves: Array) -> Array:
        with np.errstate(all="ignore"):
            heights = self.surface.height(self.space.constrain(self._points(moves)))
        return np.where(np.isfinite(heights), -heights, self.abyss)

    def _depth_and_slope(self, move: Array) -> tuple[float, Array]:
        if self.gradient is None:
            return self._depths(move[None])[0], _differences(self._depths, move)
        heights, slopes = self.gradient(self._points(move[None]), np.minimum(_STEP * self.widths, _WIDEST_STEP))
        return -heights[0] if np.isfinite(heights[0]) else self.abyss, -slopes[0] @ self.axes


def _differences(function: Callable[[Array], Array], point: Array) -> Array:
    """Return the gradient of a batched function by central differences."""
    slopes = []
    for axes in blocks(np.arange(len(point)), len(point)):
        nudges = _STEP * (axes[:, None] == np.arange(len(point)))
        slopes.append((function(point + nudges) - function(point - nudges)) / (2 * _STEP))
    return np.concatenate(slopes)


def _spread(surface: Surface, space: ParameterSpace) -> tuple[Array, Any]:
    """Return the width (d,) of the draws along each coordinate, and a root (d, d) of their covariance."""
    points = space.unconstrain(surface.draws)
    # A prior can pin a probability or a scale far more tightly than any likelihood does.
    is_ratio = np.concatenate(
        [[isinstance(each, Simplex | Positive | Covariance)] * each.size for each in space.values()]
    )
    least = np.where(is_ratio, 0.5 / np.sqrt(surface.n_rows), _LEAST_WIDTH)
    widths = np.hypot(points.std(0), least)
    if not 0 < _DRAWS_FOR_AN_AXIS * space.size <= len(points):
        return widths, diags_array(widths) if space.size else np.eye(0)
    covariance = np.cov(points.T, ddof=0) + np.diag(least**2 + 1e-14 * widths**2)
    return widths, np.linalg.cholesky(covariance)


def _has_collapsed(surface: Surface, peak: Peak) -> bool:
    share = COLLAPSED if peak.slope < _STEEP else 1.0  # a climb stalls on its way to 0, as its steps must shrink too
    return is_vanishing(surface.space, peak.params, share)
