"""A member of a model that fits the data well, taken from a countable list at a known price."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from skmarkov._draws import take
from skmarkov._typing import Array, Draws
from skmarkov.inference.modes import find_modes
from skmarkov.models.base import ObservedModel
from skmarkov.models.linear import System, padded_root
from skmarkov.models.moments import triangle

_N_LEVELS = 24  # a grid's spacing is 2 ** -k, for some k below this
_N_GUESSES = 64
_MAX_CLIMBED = 64  # coordinates; past this many, the mean of the model's guesses will do


class Anchor(NamedTuple):
    """One `draw` of the parameters, and its `score`: the log-likelihood of all steps less the nats that name it."""

    draw: Draws
    score: float


def autoregression_anchor(model: Any) -> Anchor | None:
    """Round the least-squares fit of each column on the context and on the columns before it."""
    moments = model.certifiable(model.statistics_)
    side = len(model.scaling_.centre)
    if moments.n_steps <= len(moments.steps):
        return None
    root = triangle(padded_root(moments, len(moments.steps))) / np.sqrt(moments.n_steps)
    maps = linalg.solve_triangular(root, np.eye(len(root))[:, -side:])
    noise = abs(np.diag(root)[-side:])
    slopes = maps / np.diag(maps[-side:])
    is_coded = np.arange(len(root))[:, None] < np.arange(len(root) - side, len(root))
    best = int(np.log2(moments.n_steps / 12) / 2)  # the level that balances rounding against price, for tame data
    anchors = []
    for level in np.unique(np.clip(best + np.array([0, 1, 3, 6]), 0, _N_LEVELS - 1)):
        log_noise, noise_price = _rounded(np.log(noise), 2.0**-level)
        rounded, prices = _rounded(slopes, 2.0**-level * np.exp(np.minimum(log_noise, 0)))
        draw = _as_draw(model, np.where(is_coded, rounded, slopes) / np.exp(log_noise))
        price = noise_price.sum() + prices[is_coded].sum() + model.units_.spread_price + model.units_.centre_price
        anchors.append(Anchor(draw, float(model.log_likelihood(draw, moments)[0] - price - np.log(_N_LEVELS))))
        if anchors[-1].score < anchors[0].score:
            break
    return max(anchors, key=lambda anchor: anchor.score)


def _as_draw(model: Any, maps: Array) -> Draws:
    """Return the parameters under which `maps` (k + D, D) turn rows (1, window) into standard normal residuals."""
    side = maps.shape[1]
    inverse = np.linalg.inv(maps[-side:])
    system = System(-(maps[:-side] @ inverse)[None], inverse.T[None])
    return model.scaling_.draws(system.weights, system.noise_root @ system.noise_root.mT)


def general_anchor(model: ObservedModel, near: Array | None = None) -> Anchor | None:
    """Round the coordinates of the likeliest parameters, or ones `near` them, for a model that is adapted."""
    space = model.space_
    statistics = model.certifiable(model.statistics_)

    def log_likelihood(points: Array) -> Array:
        with np.errstate(all="ignore"):
            values = model.log_likelihood(space.constrain(points), statistics)
        return np.where(values < np.inf, values, -np.inf)

    if (atoms := space.atoms()) is not None:
        points, prices = atoms[0], -atoms[1]
    else:
        point = _likeliest(model, log_likelihood) if near is None else near
        points, prices = _rounded(point, 2.0 ** -np.arange(_N_LEVELS)[:, None])
        prices = prices.sum(1) + np.log(_N_LEVELS)
    scores = log_likelihood(points) - prices - model.price()
    best = int(scores.argmax())
    return Anchor(take(space.constrain(points), [best]), float(scores[best])) if scores[best] > -np.inf else None


def _likeliest(model: ObservedModel, log_likelihood: Any) -> Array:
    guesses = model.guesses(1.0, _N_GUESSES * model.n_starts, np.random.default_rng(0))
    if model.space_.size > _MAX_CLIMBED:
        return guesses.mean(0)
    starts = guesses[np.argsort(-log_likelihood(guesses))[: model.n_starts]]
    modes = find_modes(lambda points: log_likelihood(points) - np.log1p(points**2).sum(1), starts)
    return max(modes, key=lambda mode: mode.value).point if modes else starts[0]


def _rounded(values: Array, spacing: Any) -> tuple[Array, Array]:
    """Round to multiples of `spacing`. Each price is minus the log of the cell's mass under Cauchy's law."""
    rounded = np.round(values / spacing) * spacing
    return rounded, -np.log(np.arctan2(spacing, 1 + rounded**2 - spacing**2 / 4) / np.pi)
