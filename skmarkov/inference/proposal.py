"""The sampler's proposal: a mixture of Student-t distributions."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from skmarkov._typing import Array
from skmarkov.inference.modes import Mode


def log_sum_exp(logs: Array, axis: int = 0) -> Array:
    """Return log Σ exp, at a fraction of the cost of SciPy's, which would dominate a small fit."""
    top = np.nan_to_num(logs.max(axis, keepdims=True), neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis)) + top.squeeze(axis)


class StudentMixture(NamedTuple):
    """Components with `shares` (c,), `centres` (c, d), scale matrices ``root @ root.T`` (c, d, d) and `dfs` (c,)."""

    shares: Array
    centres: Array
    roots: Array
    dfs: Array

    @classmethod
    def around(cls, shares: Array, centres: Array, roots: Array) -> "StudentMixture":
        """Put at each centre a nearly normal component, and a wide one whose heavy tails bound the weights."""
        return cls(
            np.r_[0.92 * shares, 0.08 * shares],
            np.r_[centres, centres],
            np.r_[1.02 * roots, 1.4 * roots],
            np.repeat([20.0 + 2 * centres.shape[1], 3.0], len(shares)),
        )

    @classmethod
    def at(cls, modes: list[Mode]) -> "StudentMixture":
        """Cover the modes, giving the light ones more than their share, as Laplace's estimate of it is rough."""
        masses = np.exp(0.5 * (np.array([mode.log_mass for mode in modes]) - modes[0].log_mass))
        centres, roots, _ = map(np.array, zip(*modes, strict=True))
        return cls.around(masses / masses.sum(), centres, roots)

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> "StudentMixture":
        """Fit equally weighted points (m, d) by a few EM steps, with as many components as they can support."""
        n_points, size = points.shape
        count = int(np.clip(len(np.unique(points[:, 0])) // (12 * size + 30), 1, 6))
        spread = points.std(0) + 1e-13 * (1 + abs(points[0]))
        seeds = points[rng.choice(n_points, count, replace=False)]
        membership = np.eye(count)[:, (((points[:, None] - seeds) / spread) ** 2).sum(2).argmin(1)]
        for _ in range(1 if count == 1 else 8):
            sizes = membership.sum(1) + 1e-9
            centres = membership @ points / sizes[:, None]
            offsets = points - centres[:, None]
            scatter = (membership[..., None] * offsets).mT @ offsets / sizes[:, None, None]
            # Shrinking to the diagonal keeps a component with few points from being flat.
            diagonal = (np.einsum("cii->ci", scatter) + (spread / (sizes[:, None] + 1)) ** 2)[..., None] * np.eye(size)
            shrinkage = np.minimum(0.1 * size / sizes, 1)[:, None, None] ** 2
            roots = np.linalg.cholesky(scatter + (shrinkage + 1e-10) * diagonal)
            logs = cls(sizes / n_points, centres, roots, np.full(count, 30.0))._components(points)[0]
            membership = np.exp(logs - log_sum_exp(logs))
        return cls.around(sizes / sizes.sum(), centres, roots)

    def _components(self, points: Array) -> tuple[Array, Array]:
        """Return each component's weighted log density and squared distance, both (c, m)."""
        size, dfs = points.shape[1], self.dfs[:, None]
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(self.roots).mT
        distances = np.einsum("cmd,cmd->cm", whitened, whitened)
        constants = gammaln((dfs + size) / 2) - gammaln(dfs / 2) - size / 2 * np.log(np.pi * dfs)
        constants += (np.log(self.shares) - np.linalg.slogdet(self.roots)[1])[:, None]
        return constants - (dfs + size) / 2 * np.log1p(distances / dfs), distances

    def log_density(self, points: Array) -> Array:
        """Return the log density (m,) at points (m, d)."""
        return log_sum_exp(self._components(points)[0])

    def _noise(self, component: Array, scales: Array, rng: np.random.Generator) -> Array:
        noise = scales[:, None] * rng.standard_normal((len(component), self.centres.shape[1]))
        for c, root in enumerate(self.roots):
            noise[component == c] = noise[component == c] @ root.T
        return noise

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw independent points (n_draws, d), grouped by component."""
        component = np.repeat(np.arange(len(self.shares)), rng.multinomial(n_draws, self.shares))
        dfs = self.dfs[component]
        return self.centres[component] + self._noise(component, np.sqrt(dfs / rng.chisquare(dfs)), rng)

    def step(self, points: Array, stride: float, rng: np.random.Generator) -> Array:
        """Move points (m, d) part of the way to fresh draws, reversibly for this mixture; `stride` is in (0, 1].

        A Student-t is a normal with a random scale. We draw the component and that scale given the point, and
        then take an autoregressive step, which leaves the normal invariant.
        """
        logs, distances = self._components(points)
        component = (logs + rng.gumbel(size=logs.shape)).argmax(0)
        dfs, centres = self.dfs[component], self.centres[component]
        scales = np.sqrt((dfs + distances[component, np.arange(len(points))]) / rng.chisquare(dfs + points.shape[1]))
        return centres + np.sqrt(1 - stride**2) * (points - centres) + stride * self._noise(component, scales, rng)
