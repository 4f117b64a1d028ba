"""A model with its training data, as the target of inference."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skmarkov._typing import Array, Draws
from skmarkov.models.base import ChainModel, Likelihood
from skmarkov.models.runs import Runs


class ChainTarget:
    """The prior of a fitted `model` times its likelihood to the power `alpha`; see `inference.target.Target`."""

    def __init__(self, model: ChainModel, alpha: float) -> None:
        self.model = model
        self.alpha = alpha
        self.space = model.space_
        self.coords: Mapping[str, Any] = model.coords_
        self.likelihood: Any = Likelihood(model, model.statistics_)
        self.is_smooth = model.is_smooth
        self.is_natural = model.is_beta_exact()
        self.n_starts = model.n_starts

    def __call__(self, points: Array) -> Array:
        size = max(32, 2**23 // max(points.shape[1], 32) ** 2)
        if len(points) > size:
            return np.concatenate([self(points[start : start + size]) for start in range(0, len(points), size)])
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values = self.alpha * self.likelihood(self.space.constrain(points)) + self.space.log_density(points)
        return np.where(values < np.inf, values, -np.inf)

    def guesses(self, size: int, rng: np.random.Generator) -> Array:
        """Return coordinates (size, d) spread roughly like the target."""
        return self.model.guesses(self.alpha, size, rng)

    def closed_form(self, or_near: bool) -> tuple[Any, Likelihood] | None:
        """Return the target as a conjugate law, or perhaps one near it; and the likelihood that makes that exact."""
        if (law := self.model.conjugate(self.alpha)) is not None:
            return law, self.likelihood
        if or_near and (law := self.model.approximation(self.alpha)) is not None:
            return law, Likelihood(self.model, law.statistics)
        return None


class StepDensities:
    """The log densities of the steps of `runs` that a model judges, in time order."""

    def __init__(self, model: ChainModel, runs: Runs) -> None:
        self.model = model
        self.runs = runs
        self.rows = model.judged_rows(runs)

    def __len__(self) -> int:
        return len(self.rows)

    def __call__(self, draws: Draws, n_steps: int) -> Iterator[Array]:
        """Return blocks (n, m) of the first `n_steps`."""
        return self.model.step_densities(draws, self.runs, self.rows[:n_steps])
