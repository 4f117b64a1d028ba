"""How parameters that have no axis of symbols, such as a user's ``mean_a`` and ``mean_b``, follow a relabelling."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from skmarkov._core.model import JointModel
from skmarkov._typing import Array, Draws
from skmarkov.losses import Custom, Observed
from skmarkov.parameters import Circular, Entrywise

BASES = (0.0, 0.37)  # only at 0 can a sign flip, and only elsewhere does a factor of 0 not hide its partner
_NUDGE = 0.7
_MAX_COORDINATES = 100


def may_echo(model: JointModel) -> bool:
    """Tell whether it is worth looking: some parameter lacks an axis of symbols, or got one only by its length."""
    plain = [model.space[name] for name in _plain_names(model)]
    is_unsure = isinstance(model.loss, Custom | Observed) or any(own.dims[:1] != ("symbol",) for own in plain)
    return is_unsure and 0 < sum(own.size for own in plain) <= _MAX_COORDINATES


def _plain_names(model: JointModel) -> list[str]:
    """Return the free parameters whose entries may trade places."""
    return [name for name, own in model.space.items() if own.size and isinstance(own, Entrywise | Circular)]


class Echoes:
    """Moves each coordinate to the one, with either sign, that does to the new symbols what it did to the old.

    `effects` maps draws and a relabelling to numbers (m, F), and shows what a nudge does. The nudges start where all
    these coordinates equal `base`. The result is a guess, which the caller must check.
    """

    def __init__(self, model: JointModel, effects: Callable[[Draws, Array], Array], base: float) -> None:
        self.model = model
        self.effects = effects
        self.names = _plain_names(model)
        self.axes = np.r_[*(model.space.slices[name] for name in self.names)]
        size = len(self.axes)
        points = np.zeros((2 * size, model.space.size))
        points[:, self.axes] = base + _NUDGE * np.vstack([np.eye(size), -np.eye(size)])
        self.nudged = model.space.constrain(points)
        self.unmoved = effects(self.nudged, np.arange(model.n_symbols))

    def relabel(self, draws: Draws, order: Array) -> Draws:
        """Return the same models with new symbol k in place of old symbol ``order[k]``."""
        space = self.model.space
        size = len(self.axes)
        distances = cdist(self.effects(self.nudged, order)[:size], self.unmoved, "cityblock")
        same, flipped = np.hsplit(distances, 2)
        old, new = linear_sum_assignment(np.minimum(same, flipped) - 1e-9 * np.eye(size))  # in a tie, stay
        signs = np.where(flipped[old, new] < same[old, new] - 1e-9, -1, 1)
        points = space.unconstrain(draws)
        points[:, self.axes[new]] = signs * points[:, self.axes[old]]
        moved = space.constrain(points)
        return self.model.relabel(draws, order) | {name: moved[name] for name in self.names}
