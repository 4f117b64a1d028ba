"""EM from many points at once. It only has to be roughly right, since Newton's method or a sampler follows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmarkov._core.model import Expectations, JointModel
from skmarkov._core.observations import Observations
from skmarkov._core.seen_types import set_aside_types
from skmarkov._draws import take
from skmarkov._recursions import Recursion
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import find_modes

MARGIN = 15.0  # nats below the best point at which another stops mattering
TIE = 2.0  # nats within which two climbs have reached one height
_DOUBT = 12.0  # nats that a path pays for each row in which it leaves a guess
_LEAST_GAIN_A_ROW = 2e-5
_MAX_STEPS = 100
_CRAWLING = 0.6  # the ratio of one step's gain to the last one's
_LENGTHENING = 1.5
_MAX_STRIDE = 4.0


class Climbers(NamedTuple):
    """Points (m, d) with their log posterior densities (m,), highest first."""

    points: Array
    values: Array

    @classmethod
    def ranked(cls, points: Array, values: Array) -> "Climbers":
        order = np.argsort(-values, kind="stable")
        return cls(points[order], values[order])

    @property
    def best(self) -> float:
        return float(self.values[0])

    def count_within(self, nats: float) -> int:
        """Return how many points are this near the best."""
        return int(np.sum(self.values >= self.best - nats))

    def __or__(self, other: "Climbers") -> "Climbers":
        return self.ranked(np.vstack([self.points, other.points]), np.r_[self.values, other.values])


class _Ascent:
    """Where some climbs stand. Where EM crawls, a climb goes `strides` times as far as EM `aims`, until that fails."""

    def __init__(self, points: Array) -> None:
        self.points = points.copy()
        self.aims = points.copy()
        self.heights = np.full(len(points), -np.inf)
        self.log_partitions = np.full(len(points), -np.inf)
        self.gains = np.full(len(points), np.inf)
        self.strides = np.ones(len(points))

    def offer(self, active: Array, points: Array, heights: Array, log_partitions: Array) -> Array:
        """Move the `active` climbs to their new points if that is a gain, and tell which did."""
        with np.errstate(invalid="ignore"):  # an impossible point gains NaN
            gains = np.maximum(heights - self.heights[active], log_partitions - self.log_partitions[active])
        has_gained = (gains > 0) & (heights > -np.inf)
        moved = active[has_gained]
        failed = active[~has_gained]
        self.gains[failed[self.strides[failed] == 1]] = 0  # the others try again, with a plain step
        self.strides[failed] = 1
        is_crawling = gains[has_gained] > _CRAWLING * self.gains[moved]
        self.strides[moved] = np.where(is_crawling, np.minimum(_LENGTHENING * self.strides[moved], _MAX_STRIDE), 1)
        self.gains[moved] = gains[has_gained]
        self.points[moved] = points[has_gained]
        self.heights[moved] = heights[has_gained]
        self.log_partitions[moved] = log_partitions[has_gained]
        return has_gained

    def next_points(self, active: Array) -> Array:
        return self.aims[active] + (self.strides[active, None] - 1) * (self.aims[active] - self.points[active])


class Climbing:
    """Takes EM steps. `estimated` names the parameters that it has had a step for."""

    def __init__(self, model: JointModel, report: Callable[[str], bool | None]) -> None:
        self.model = model
        self.space = model.space
        self.report = report
        self.estimated: set[str] = set()
        self.is_stopped = False

    def from_guesses(
        self, symbols: Array, data: Observations, rival: float = -np.inf, clusters: Array | None = None
    ) -> Climbers:
        """Fit the guesses, and climb."""
        least_gain = max(0.1, _LEAST_GAIN_A_ROW * len(data.rows))
        return self.climb(self.fit_guesses(symbols, data, clusters), data, rival, least_gain)

    def fit_guesses(self, symbols: Array, data: Observations, clusters: Array | None = None) -> Array:
        """Return a point for each guess (n, m), once it agrees with the shift and with all that is known.

        `clusters` (n, m) guesses each row's cluster too. Either may have one column, which then serves for all.
        """
        model = self.model
        is_wrong = (symbols[:, None] != model.symbol[:, None]).astype(float)
        if clusters is not None:
            is_wrong = is_wrong + data.restart[:, None, None] * (clusters[:, None] != model.dynamics.cluster[:, None])
        doubt = np.multiply(is_wrong, _DOUBT, order="C")
        losses = model.losses(model.centre, data.usable, data.known)(slice(None))
        doubt[np.isinf(losses[:, model.window, 0])] = np.inf
        draws = take(model.centre, [0] * doubt.shape[2])
        trellis = model.dynamics.trellis._replace(window=np.arange(len(model.window)))
        recursion = Recursion(trellis, *model.dynamics.laws(draws), doubt.__getitem__, data.restart, 1.0)
        expected = model.expectations(recursion)
        expected.weights[expected.weights < 0.01] = 0  # a trace of a far regime would swamp a narrow one
        return self._maximise(draws, expected, data, is_first=True)

    def fit_loss(self, symbols: Array, point: Array, axes: Array, data: Observations) -> Array:
        """Return the values of some of a point's coordinates that best fit one guess (n,), by Newton's method."""
        is_own = symbols[:, None] == self.model.dynamics.windows[:, -1]
        total_loss = self.model.loss.weighted_total(data.usable, is_own.astype(float))

        def log_density(values: Array) -> Array:
            points = np.tile(point, (len(values), 1))
            points[:, axes] = values
            with np.errstate(all="ignore"):  # a far-flung step may overflow
                losses = total_loss(self.space.constrain(points)).sum(1)
                heights = self.space.log_density(points) - self.model.beta * losses
            return np.where(heights < np.inf, heights, -np.inf)

        modes = find_modes(log_density, point[None, axes])
        return modes[0].point if modes else point[axes]

    def _maximise(self, draws: Draws, expected: Expectations, data: Observations, is_first: bool = False) -> Array:
        estimate = self.model.dynamics.estimate(expected.flow, expected.first, self.space)
        estimate |= self.model.loss.estimate(data.usable, expected.weights, None if is_first else draws)
        self.estimated |= set(estimate)
        return self.space.unconstrain(draws | estimate)

    def climb(self, points: Array, data: Observations, rival: float = -np.inf, least_gain: float = 0.1) -> Climbers:
        """Take EM steps from each point until it stops gaining, or cannot hope to come near the best or a `rival`.

        EM heeds the prior only roughly, so a gain in log Z counts too: climbs to one mode then end at one height.
        """
        expect = self._expecting(data)
        ascent = _Ascent(points)
        active = np.arange(len(points))
        for step in range(_MAX_STEPS):
            draws = self.space.constrain(points)
            expected = expect(draws)
            heights = expected.log_partition + self.space.log_density(points)
            has_gained = ascent.offer(active, points, heights, expected.log_partition)
            gains = ascent.gains[active]
            with np.errstate(invalid="ignore"):
                lag = max(rival, ascent.heights.max()) - ascent.heights[active]
            goes_on = (gains > least_gain) & (min(_MAX_STEPS - step, 40) * gains > lag - MARGIN / 3)
            if not goes_on.any():
                break
            if has_gained.any():
                ascent.aims[active[has_gained]] = self._maximise(draws, expected, data)[has_gained]
            active = active[goes_on]
            points = ascent.next_points(active)
        self.is_stopped |= bool(self.report("search"))
        return Climbers.ranked(ascent.points, ascent.heights)

    def _expecting(self, data: Observations) -> Callable[[Draws], Expectations]:
        """Return the E step."""
        model = self.model
        rest, seen = set_aside_types(model.dynamics, data) if model.loss.is_noiseless else (data, None)

        def expect(draws: Draws) -> Expectations:
            expected = model.expectations(model.recursion(draws, rest))
            if seen is None:
                return expected
            total, flow, first = seen.uses(draws)
            return Expectations(
                expected.log_partition + total, expected.weights, expected.flow + flow, expected.first + first
            )

        return expect
