"""The Gaussian autoregression of order 1."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfc, gamma, roots_hermitenorm

from skmarkov._checks import check_number
from skmarkov._typing import Array
from skmarkov.chains._powers import extend
from skmarkov.chains._validation import check_counts, require
from skmarkov.chains.base import Chain, Drift


class SquareDrift(NamedTuple):
    r"""A drift condition on the steps of :math:`M_t = ((X_t - \text{mean}) / \text{scale})^2`.

    Attributes
    ----------
    margin, level : ndarray of shape (...)
        :math:`E[M_1 - M_0 \mid X_0] \le -\text{margin}` wherever :math:`M_0 > \text{level}`.
    rate, bound : ndarray of shape (...)
        :math:`E[\exp(\text{rate} \, (M_1 - M_0)) \mid X_0] \le \text{bound}` everywhere.
    """

    margin: Array
    level: Array
    rate: Array
    bound: Array


class AR1Chain(Chain):
    """Chains ``X[t] = intercept + coef * X[t - 1] + scale * noise[t]``, with standard Gaussian noise.

    In the methods, ``start`` is ``"stationary"``, values of shape (...), or a frozen ``scipy.stats.norm``. A
    comparison takes time in proportion to ``log(n_steps)``.

    Parameters
    ----------
    coef : array-like of shape (...)
        In [-1, 1]; strictly inside for anything that involves the stationary law.
    intercept : array-like of shape (...), default=0
        The constant term.
    scale : array-like of shape (...), default=1
        The standard deviation of the noise.

    Examples
    --------
    >>> AR1Chain([0.4, 0.5, 0.6]).renyi(AR1Chain(0.5), 1000, start=0.0).round(2)
    array([3.12, 0.  , 3.57])
    """

    def __init__(self, coef: ArrayLike, intercept: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        parameters = (np.asarray(value, dtype=np.float64) for value in (coef, intercept, scale))
        self.coef, self.intercept, self.scale = np.broadcast_arrays(*parameters)
        require(np.abs(self.coef) <= 1, self.coef, "coef must lie in [-1, 1]")
        require(np.isfinite(self.intercept), self.intercept, "intercept must be finite")
        require(np.isfinite(self.scale) & (self.scale > 0), self.scale, "scale must be positive and finite")

    def stationary(self) -> tuple[Array, Array]:
        """Return the stationary law, which is Gaussian.

        Returns
        -------
        mean, std : ndarray of shape (...)
            Its mean and standard deviation.
        """
        require(np.abs(self.coef) < 1, self.coef, "A stationary law needs coef strictly between -1 and 1")
        return self.intercept / (1 - self.coef), self.scale / np.sqrt((1 - self.coef) * (1 + self.coef))

    def geometric_rate(self) -> Array:
        """Return the factor a step by which the start is forgotten.

        Returns
        -------
        ndarray of shape (...)
            ``abs(coef)``, which is 1 minus the spectral gap.
        """
        return np.abs(self.coef)

    def drift(self, power: float = 2.0) -> Drift:
        """Return a drift condition of ``V(x) = 1 + abs((x - mean) / scale) ** power``, for any stationary chain.

        Parameters
        ----------
        power : float, default=2
            At least 1.

        Returns
        -------
        Drift
            Its decay is ``(1 - abs(coef)) / 2``.
        """
        check_number(power, "power", 1, closed="left")
        mean, gap = self.stationary()[0], 1 - self.geometric_rate()
        noise_moment = 2 ** (power / 2) * gamma((power + 1) / 2) / np.sqrt(np.pi)
        offset = gap + noise_moment * gap ** (1 - power)  # by convexity, E V(X_1) <= (1 - gap) V(x) + offset
        return Drift.from_contraction(lambda x: 1 + np.abs((np.asarray(x) - mean) / self.scale) ** power, gap, offset)

    def square_drift(self) -> SquareDrift:
        """Return the constants of Hajek's drift condition for the squared state, for any stationary chain.

        Returns
        -------
        SquareDrift
            With g = ``1 - coef**2``, a step has the mean ``1 - g * M``. At the rate g / 4, its exponential has the
            greatest mean at M = 0.
        """
        gap = (self.scale / self.stationary()[1]) ** 2
        return SquareDrift(np.ones_like(gap), 2 / gap, gap / 4, (1 - gap / 2) ** -0.5)

    def alpha_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the exact α-mixing coefficients.

        By Borell's inequality the most dependent events are half-lines, which gives
        ``arcsin(rho_mixing(lag)) / (2 * pi)``.

        Parameters
        ----------
        lags : int or array-like of int
            Non-negative lags.
        start : "stationary", array-like or frozen scipy.stats.norm, default="stationary"
            A coefficient is the largest over all times. Only a start wider than the stationary law raises it.

        Returns
        -------
        ndarray of shape ``(..., *lags.shape)``
            At most ``rho_mixing(lag) / 4``.
        """
        return np.arcsin(self.rho_mixing(lags, start=start)) / (2 * np.pi)

    def beta_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the β-mixing coefficients, by quadrature, to about 9 digits.

        Parameters
        ----------
        lags : int or array-like of int
            Non-negative lags.
        start : "stationary", array-like or frozen scipy.stats.norm, default="stationary"
            A coefficient is the largest over all times. Only a start wider than the stationary law raises it.

        Returns
        -------
        ndarray of shape ``(..., *lags.shape)``
            The total variation distance between the law of (X[0], X[lag]) and the product of its margins.
        """
        correlation = self.rho_mixing(lags, start=start)
        rho = np.clip(correlation, 1e-5, 1 - 1e-16)
        # In the sum u and difference v of the pair, the product is the denser where v**2 / (1 - rho) exceeds
        # u**2 / (1 + rho) + margin.
        margin = -(np.log1p(-(rho**2))) / rho
        distance = _hyperbola_mass(1 / (1 + rho), 1 / (1 - rho), margin) - _hyperbola_mass(1.0, 1.0, margin)
        return np.select([correlation == 1, correlation < 1e-5], [1.0, correlation / np.pi], distance)[()]

    def rho_mixing(self, lags: ArrayLike, *, start: Any = "stationary") -> Array:
        """Return the exact ρ-mixing coefficients.

        Parameters
        ----------
        lags, start
            As in :meth:`alpha_mixing`.

        Returns
        -------
        ndarray of shape ``(..., *lags.shape)``
            The largest correlation of X[t] and X[t + lag], which is ``abs(coef) ** lag`` in the long run.
        """
        lags = check_counts(lags, "lags")
        law = self._start(start)
        widest = np.maximum((0 if law is None else law.std) / self.stationary()[1], 1)
        widest, rate = (np.reshape(value, np.shape(value) + (1,) * lags.ndim) for value in (widest, np.abs(self.coef)))
        return widest * rate**lags / np.sqrt(1 + (widest**2 - 1) * rate ** (2 * lags))

    def _absolute_moments(self, other: Self, power: float, n_steps: int, start: Any) -> tuple[Array, Array]:
        first, step = self._moves(other, start)
        law = _Gaussian(0.0, 0.0, first.std**2)
        gaps, spreads = np.empty((2, n_steps, *np.broadcast(step.lead, first.std).shape))
        for time in range(n_steps):
            gaps[time] = step.tilt * law.intercept + step.lead
            spreads[time] = step.tilt * np.sqrt(law.noise)
            law = law.then(_Gaussian(step.coef, step.intercept, step.std**2))
        steps = np.moveaxis(log_ratio_moment(step.ratio, gaps, spreads, power), 0, -1)
        return steps, log_ratio_moment(first.ratio, first.lead, 0.0, power)

    def _read_start(self, start: Any) -> "_Start":
        is_law = hasattr(start, "dist")
        if is_law and start.dist.name != "norm":
            raise ValueError(f"The law of the start must be a scipy.stats.norm; got a {start.dist.name}.")
        mean, std = (start.mean(), start.std()) if is_law else (start, 0.0)
        values = np.asarray(mean, dtype=np.float64)
        require(np.isfinite(values), values, "start must be finite")
        return _Start(values, np.asarray(std))

    def _moves(self, other: Self, start: Any) -> tuple["_Move", "_Move"]:
        """Return the draw of the first state and of a later one, measured from the mean first state.

        That origin keeps data far from 0 from cancelling.
        """
        if start is None:
            (origin, std), (other_mean, other_std) = self.stationary(), other.stationary()
            first = _Move(0.0, 0.0, std, std / other_std, 0.0, (origin - other_mean) / other_std)
        else:
            origin = start.mean
            first = _Move(0.0, 0.0, start.std, 1.0, 0.0, 0.0)
        tilt = (self.coef - other.coef) / other.scale
        lead = (self.intercept - other.intercept) / other.scale + tilt * origin
        intercept = self.intercept + (self.coef - 1) * origin
        return first, _Move(self.coef, intercept, self.scale, self.scale / other.scale, tilt, lead)

    def _log_affinity(self, other: Self, n_steps: int, order: float, start: Any) -> Array:
        first, step = self._moves(other, start)
        path = extend(first.weighted(order), step.weighted(order), n_steps, _join_weighted)
        return np.zeros_like(step.lead) - path.cost.constant

    def _moments(self, other: Self, baseline: Self, n_steps: int, start: Any) -> tuple[Array, Array]:
        first, step = map(_Move.moments, self._moves(other, start), self._moves(baseline, start))
        path, batch = extend(first, step, n_steps, _join_moments), np.zeros_like(step.mean.constant)
        return batch + path.mean.constant, batch + path.variance.constant

    def _kl(self, other: Self, n_steps: int, start: Any) -> Array:
        return self._moments(other, self, n_steps, start)[0]

    def _variance(self, other: Self, baseline: Self, n_steps: int, start: Any) -> Array:
        return self._moments(other, baseline, n_steps, start)[1]

    def _kl_rate(self, other: Self, start: Any) -> Array:
        mean, std = self.stationary()
        return self._moves(other, _Start(mean, std))[1].kl().after(_Gaussian(0.0, 0.0, std**2)).constant


Number = Array | float


def log_ratio_moment(ratio: Number, gap: Number, gap_std: Number, power: float) -> Array:
    """Return the mean of ``abs(log ratio) ** power`` for one Gaussian draw, compared with a second chain's.

    In units of the second chain's noise, this noise is `ratio`, and this mean is ahead by N(`gap`, `gap_std` ** 2).
    """
    check_number(power, "power", 2, closed="left")
    nodes, weights = _normal_quadrature()
    ratio, gap, gap_std = (np.expand_dims(value, -1) for value in (ratio, gap, gap_std))
    total = np.zeros(())
    for node, weight in zip(nodes, weights, strict=True):
        log_ratios = ((ratio * nodes + gap + gap_std * node) ** 2 - nodes**2) / 2 - np.log(ratio)
        total = total + weight * (np.abs(log_ratios) ** power @ weights)
    return total


class _Start(NamedTuple):
    mean: Array
    std: Array


class _Gaussian(NamedTuple):
    """The law of the last state of a stretch of path, given its first state x: N(coef * x + intercept, noise)."""

    coef: Number
    intercept: Number
    noise: Number

    def then(self, tail: "_Gaussian") -> "_Gaussian":
        return _Gaussian(
            tail.coef * self.coef, tail.coef * self.intercept + tail.intercept, tail.coef**2 * self.noise + tail.noise
        )


class _Quadratic:
    """The polynomial square * x**2 + linear * x + constant."""

    def __init__(self, square: Number, linear: Number, constant: Number) -> None:
        self.square, self.linear, self.constant = np.asarray(square), np.asarray(linear), np.asarray(constant)

    def __add__(self, other: "_Quadratic | Number") -> "_Quadratic":
        other = other if isinstance(other, _Quadratic) else _Quadratic(0.0, 0.0, other)
        return _Quadratic(self.square + other.square, self.linear + other.linear, self.constant + other.constant)

    def __mul__(self, factor: Number) -> "_Quadratic":
        return _Quadratic(self.square * factor, self.linear * factor, self.constant * factor)

    def times(self, other: "_Quadratic") -> "_Quadratic":
        """Multiply two polynomials of degree 1."""
        linear = self.linear * other.constant + self.constant * other.linear
        return _Quadratic(self.linear * other.linear, linear, self.constant * other.constant)

    def derivative(self) -> "_Quadratic":
        return _Quadratic(0.0, 2 * self.square, self.linear)

    def after(self, law: _Gaussian) -> "_Quadratic":
        """Return the expected value at the last state of a stretch, as a polynomial in its first."""
        return _Quadratic(
            self.square * law.coef**2,
            (2 * self.square * law.intercept + self.linear) * law.coef,
            self.square * (law.intercept**2 + law.noise) + self.linear * law.intercept + self.constant,
        )


class _Weighted(NamedTuple):
    """The integral of p**order * q**(1 - order) over a stretch: exp(-cost(x)) times a law of its last state."""

    law: _Gaussian
    cost: _Quadratic


class _Moments(NamedTuple):
    """A stretch of path and its log ratio r, given its first state. Its last state has the error e."""

    law: _Gaussian
    mean: _Quadratic
    variance: _Quadratic
    with_error: _Quadratic  # Cov(r, e), of degree 1
    with_squared_error: Number  # Cov(r, e**2)


class _Move(NamedTuple):
    """One draw from N(coef * x + intercept, std**2), compared with the second chain's.

    In units of the second chain's noise, this noise is `ratio` and this mean is ahead by tilt * x + lead.
    """

    coef: Number
    intercept: Number
    std: Number
    ratio: Number
    tilt: Number
    lead: Number

    @property
    def gap(self) -> _Quadratic:
        return _Quadratic(0.0, self.tilt, self.lead)

    def weighted(self, order: float) -> _Weighted:
        blend = order + (1 - order) * self.ratio**2
        pull = (1 - order) * self.ratio * self.std / blend
        law = _Gaussian(self.coef - pull * self.tilt, self.intercept - pull * self.lead, self.std**2 / blend)
        mismatch = np.log(blend) / 2 - (1 - order) * np.log(self.ratio)
        return _Weighted(law, self.gap.times(self.gap) * (order * (1 - order) / (2 * blend)) + mismatch)

    def kl(self) -> _Quadratic:
        return self.gap.times(self.gap) * 0.5 + ((self.ratio**2 - 1) / 2 - np.log(self.ratio))

    def moments(self, baseline: "_Move") -> _Moments:
        """With noise w, this log ratio less the baseline's is its mean + slope * w + excess * (w**2 - 1) / 2."""
        slope, excess = self.gap * self.ratio + baseline.gap * -baseline.ratio, self.ratio**2 - baseline.ratio**2
        return _Moments(
            law=_Gaussian(self.coef, self.intercept, self.std**2),
            mean=self.kl() + baseline.kl() * -1,
            variance=slope.times(slope) + excess**2 / 2,
            with_error=slope * self.std,
            with_squared_error=excess * self.std**2,
        )


def _join_weighted(head: _Weighted, tail: _Weighted) -> _Weighted:
    """Integrate out the state between two stretches, by completing the square."""
    (coef, intercept, noise), cost = head.law, tail.cost
    stiffness = 2 * cost.square * noise
    shrink = 1 / (1 + stiffness)
    middle = _Gaussian(shrink * coef, shrink * (intercept - noise * cost.linear), shrink * noise)
    constant = cost.constant + (np.log1p(stiffness) - shrink * noise * cost.linear**2) / 2
    smoothed = _Quadratic(shrink * cost.square, shrink * cost.linear, constant)
    return _Weighted(middle.then(tail.law), head.cost + smoothed.after(_Gaussian(coef, intercept, 0.0)))


def _join_moments(head: _Moments, tail: _Moments) -> _Moments:
    """Join two stretches. The tail's mean departs from its own by slope * e + curve * (e**2 - noise)."""
    noise, coef = head.law.noise, tail.law.coef
    slope, curve = tail.mean.derivative().after(head.law), tail.mean.square
    with_error = head.with_error + slope * noise
    with_squared_error = head.with_squared_error + 2 * curve * noise**2
    spread = slope.times(head.with_error + with_error) + curve * (head.with_squared_error + with_squared_error)
    crossed = 2 * coef * tail.with_error.linear * noise
    return _Moments(
        law=head.law.then(tail.law),
        mean=head.mean + tail.mean.after(head.law),
        variance=head.variance + tail.variance.after(head.law) + spread,
        with_error=with_error * coef + tail.with_error.after(head.law),
        with_squared_error=coef**2 * with_squared_error + crossed + tail.with_squared_error,
    )


@cache
def _normal_quadrature() -> tuple[Array, Array]:
    nodes, weights = roots_hermitenorm(100)
    return nodes, weights / weights.sum()


def _hyperbola_mass(across: Number, along: Number, margin: Array) -> Array:
    """Return P(along * v**2 > across * u**2 + margin) for independent standard Gaussian u and v.

    With u = width * sinh(t) the integrand is smooth, so the midpoint rule converges geometrically.
    """
    width, n_nodes = np.sqrt(margin / across), 64
    spacing = np.arcsinh(9 / width) / n_nodes
    total = np.zeros_like(spacing)
    for node in np.arange(n_nodes) + 0.5:
        sinh, cosh = np.sinh(node * spacing), np.cosh(node * spacing)
        total += np.exp(-((width * sinh) ** 2) / 2) * cosh * erfc(np.sqrt(margin / (2 * along)) * cosh)
    return total * width * spacing * np.sqrt(2 / np.pi)
