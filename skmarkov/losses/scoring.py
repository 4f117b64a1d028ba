"""Fisher scoring: a regression of one column for each symbol, under each of several weightings of the rows.

Shapes: T rows, P covariates, K symbols, m weightings.
"""

from typing import Any

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.losses.base import pooled_variance
from skmarkov.parameters.links import LINKS

_ROUNDS = 5
_RIDGE = 0.01  # the precision of each coefficient of a standardised design, before any row
_LEAST_SLOPE = 1e-150
_NUDGE = 0.1  # in the logarithm of a shape or a dispersion
_LONGEST_STEP = 1.5  # the same


class Scoring:
    """The regression of `values` (T,) on a standardised `design` (T, P) under `weights` (m, K, T).

    `loss` names the level and its link, and `unit` is a typical difference on the scale of that link.
    """

    def __init__(
        self, loss: Any, values: Array, design: Array, weights: Array, unit: float, is_switching: bool
    ) -> None:
        self.loss = loss
        self.level, self.kind = loss.regressed
        self.link = LINKS[self.kind]
        self.values = values
        self.design = np.c_[design, np.ones(len(values))]
        self.weights = weights
        self.unit = unit
        self.is_switching = is_switching

    def run(self, others: Draws) -> tuple[Array, Draws]:
        """Return the slopes and the intercept (m, K, P + 1), and the loss's `others` (m, K or 1, 1), improved."""
        pooled = self.values.mean() if len(self.values) else 0.5
        base = self.link.apply(np.array(pooled))
        mean = np.broadcast_to(self._start(pooled), self.weights.shape)
        for _ in range(1 + (not self.is_switching) if self.loss.is_quadratic else _ROUNDS):
            slope = np.maximum(self.link.slope(mean), _LEAST_SLOPE)
            working = self.link.apply(mean) - base + (self.values - mean) / slope
            lines = self._least_squares(working, self.weights * self._precision(mean, others))
            mean = self.link.inverse(base + lines @ self.design.T)
            others = {name: self._improved(name, value, mean) for name, value in others.items()}
        lines[..., -1] += base
        return lines, others

    def _start(self, pooled: float) -> Array:
        """Return the values, moved off the ends of their range."""
        if self.kind == "log":
            return self.values + 0.1 * min(pooled or 1, 1)
        return (self.values + 0.5) / 2 if self.kind == "logit" else self.values

    def _precision(self, mean: Array, others: Draws) -> Array:
        """Return what each row tells of its level, on the scale of the link."""
        if self.kind == "identity":
            scale = np.maximum(others["scale"], 1e-12 * self.unit)  # a start may fit its rows exactly
            return self._influence(mean, scale) / scale**2
        family, arguments = self.loss.law(**{self.level: mean}, **others)
        with np.errstate(all="ignore"):  # a level that ran to the end of its range tells nothing
            return np.nan_to_num(self.link.slope(mean) ** 2 / family.var(**arguments), posinf=0)

    def _influence(self, mean: Array, scale: Array) -> Array | float:
        return 1.0 if self.loss.is_quadratic else self.loss._influence((self.values - mean) / scale)

    def _improved(self, name: str, value: Array, mean: Array) -> Array:
        """Return a better scale, or take a damped Newton step in the logarithm of a shape or a dispersion."""
        if self.kind == "identity":
            scatter = (self.weights * self._influence(mean, value) * (self.values - mean) ** 2).sum(2, keepdims=True)
            variance = pooled_variance(scatter, self.weights.sum(2, keepdims=True), self.loss.tied)
            return np.sqrt(variance + (1e-12 * self.unit) ** 2).reshape(value.shape)
        with np.errstate(all="ignore"):
            trials = ({self.level: mean, name: value * np.exp(nudge)} for nudge in (-_NUDGE, 0, _NUDGE))
            losses = (self.weights * self.loss.loss_of(self.values, **trial) for trial in trials)
            below, at, above = (each.sum(2, keepdims=True) for each in losses)
            step = (below - above) / (2 * _NUDGE) / (1 + abs(below - 2 * at + above) / _NUDGE**2)
        return value * np.exp(np.clip(np.nan_to_num(step), -_LONGEST_STEP, _LONGEST_STEP))

    def _least_squares(self, targets: Array, weights: Array) -> Array:
        """Return the coefficients (m, K, P + 1) for targets and weights (m, K, T)."""
        design = self.design
        gram = np.array([[design.T * weight @ design for weight in draw] for draw in weights])
        diagonal = np.einsum("...ii->...i", gram)
        diagonal += _RIDGE / self.unit**2 + 1e-12 * diagonal
        moments = (weights * targets) @ design
        if self.is_switching:
            return np.linalg.solve(gram, moments[..., None])[..., 0]
        # With the intercepts solved for, what is left of the symbols' equations adds up.
        means = gram[..., -1, :-1] / gram[..., -1, -1:]
        scatter = (gram[..., :-1, :-1] - means[..., None] * gram[..., -1:, :-1]).sum(1)
        slopes = np.linalg.solve(scatter, (moments[..., :-1] - means * moments[..., -1:]).sum(1)[..., None])
        intercepts = moments[..., -1:] / gram[..., -1, -1:] - means @ slopes
        return np.concatenate([np.broadcast_to(slopes.mT, means.shape), intercepts], axis=2)
