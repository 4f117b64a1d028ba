"""A loss with extra zeros."""

from collections.abc import Iterator

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.forecast import Split, Splitter
from skmarkov.losses.base import Evaluator, Loss, Setting, along, weighted_sums
from skmarkov.losses.family import DIMS, FamilyLoss, per_column
from skmarkov.losses.location import LocationScaleLoss
from skmarkov.losses.registry import as_loss
from skmarkov.parameters import Parameter
from skmarkov.parameters.bounded import Interval


class ZeroInflated(Loss):
    """Each value is exactly 0 with probability ``zero`` (n_symbols, n_columns), and otherwise follows another loss.

    That loss keeps the names of its parameters. A loss for counts still gives zeros of its own.

    Parameters
    ----------
    loss : str or Loss
        A law of independent columns, such as ``"gamma"``, ``"poisson"`` or ``"negative_binomial"``.
    """

    def __init__(self, loss: str | Loss) -> None:
        self.loss = loss

    @property
    def _counts(self) -> bool:
        return self.loss_.likelihood_kind == "mass"

    @property
    def likelihood_kind(self) -> str:  # type: ignore[override]
        return "mass" if self._counts else "a density with a probability at 0"

    def parameters(self, setting: Setting) -> dict[str, Parameter]:
        self.loss_ = as_loss(self.loss)
        is_independent = isinstance(self.loss_, FamilyLoss | LocationScaleLoss)
        if not is_independent or getattr(self.loss_, "covariance", "diag") != "diag":
            raise TypeError(
                f"ZeroInflated takes a law of independent numbers, like 'gamma', with no inputs; got {self.loss!r}."
            )
        own = self.loss_.prepare(setting._replace(values=_without_zeros(setting.values)))
        return own | {"zero": Interval(per_column(setting), 0.0, 1.0, DIMS)}

    def check(self, values: Array) -> None:
        self.loss_.check(_without_zeros(values))

    def _chance_of_zero(self, params: Draws) -> Array:
        """Return the probability (m, K, D) of a 0 from either source."""
        zero = params["zero"]
        if not (self._counts and isinstance(self.loss_, FamilyLoss)):
            return zero
        own = {name: params[name] for name in self.loss_.names_}
        return zero + (1 - zero) * np.exp(-self.loss_.loss_of(np.zeros(1), **own))

    def evaluator(self, params: Draws) -> Evaluator:
        of_others = self.loss_.evaluator(params)
        with np.errstate(divide="ignore"):
            at_zero = -np.log(self._per_window(self._chance_of_zero(params))).T
            elsewhere = -np.log1p(-self._per_window(params["zero"])).T
        costs = np.stack([at_zero, elsewhere, np.zeros_like(at_zero)], axis=1)  # (D, 3, W, m)

        def evaluate(rows: Array) -> Array:
            losses = of_others(_without_zeros(rows))
            for values, cost in zip(rows[:, 0].T, costs, strict=True):
                losses += cost[np.where(np.isnan(values), 2, values != 0)]
            return losses

        return evaluate

    def estimate(self, rows: Array, weights: Array, current: Draws | None) -> Draws:
        count, n_zeros = weighted_sums(weights, np.where(np.isnan(rows[:, 0]), np.nan, rows[:, 0] == 0))
        if not self._counts:
            return self.loss_.estimate(_without_zeros(rows), weights, current) | {"zero": (n_zeros + 0.5) / (count + 1)}
        # The share (m, K, D) of the zeros that are extra ones
        extra = np.full(count.shape, 0.5) if current is None else current["zero"] / self._chance_of_zero(current)
        columns = [
            self.loss_.estimate(rows[..., [d]], weights * (1 - (rows[:, :1, [d]] == 0) * extra[..., d].T), None)
            for d in range(rows.shape[2])
        ]
        own = {name: np.concatenate([column[name] for column in columns], axis=-1) for name in columns[0]}
        return own | {"zero": (extra * n_zeros + 0.5) / (count + 1)}

    def splitter(self, params: Draws) -> Splitter:
        of_others = self.loss_.splitter(params)
        zeros = self._per_window(params["zero"]).T
        chances = self._per_window(self._chance_of_zero(params)).T

        def split(rows: Array) -> Iterator[Split]:
            for other, values, zero, chance in zip(of_others(rows), rows[:, 0].T, zeros, chances, strict=True):
                yield _inflated(other, values[:, None, None], zero, chance)

        return split

    def simulate(self, params: Draws, windows: Array, past: Array, rng: np.random.Generator | None) -> Array:
        values = self.loss_.simulate(params, windows, past, rng)
        zero = along(self._per_window(params["zero"]), windows)
        return values * (1 - zero) if rng is None else values * (rng.random(zero.shape) >= zero)


def _without_zeros(values: Array) -> Array:
    return np.where(values == 0, np.nan, values)


def _inflated(other: Split, values: Array, zero: Array, chance: Array) -> Split:
    """Add a mass `zero` at 0 to a split, which makes the whole probability there `chance`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = np.log1p(-zero)
        below = np.logaddexp(rest + other.below, np.log(zero * (values > 0)))
        above = np.logaddexp(rest + other.above, np.log(zero * (values < 0)))
        at = np.where(values == 0, np.log(chance), rest + other.at)
    return Split(below, above, at, other.is_mass | (values.ravel() == 0))
