"""The sampler's proposal: a mixture of Student-t distributions."""

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import gammaln

from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array
from skmarkov.inference.modes import Mode


class StudentMixture:
    """Two components at each of c `centres` (c, d), with `shares` (c,) and covariances near ``roots @ roots.T``.

    One is nearly normal. The other is wide, and its heavy tails bound the importance weights.
    """

    def __init__(self, shares: Array, centres: Array, roots: Array) -> None:
        count, size = centres.shape
        self.centres, self.roots, self.whitening = centres, roots, np.linalg.inv(roots).mT.copy()
        self.shares = np.r_[0.92 * shares, 0.08 * shares]
        self.widths, self.dfs = np.repeat([[1.02, 1.4], [20.0 + 2 * size, 3.0]], count, axis=1)
        self.constants = gammaln((self.dfs + size) / 2) - gammaln(self.dfs / 2) + np.log(self.shares)
        self.constants -= size / 2 * np.log(np.pi * self.dfs * self.widths**2) + np.tile(np.linalg.slogdet(roots)[1], 2)

    @classmethod
    def at(cls, modes: list[Mode]) -> "StudentMixture":
        """Cover the modes, giving the light ones more than their share, as Laplace's estimate of it is rough."""
        masses = np.exp(0.5 * (np.array([mode.log_mass for mode in modes]) - modes[0].log_mass))
        centres, roots, _ = map(np.array, zip(*modes, strict=True))
        return cls(masses / masses.sum(), centres, roots)

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> "StudentMixture":
        """Fit equally weighted points (m, d) by a few EM steps, with as many centres as they can support."""
        n_points, size = points.shape
        count = int(np.clip(len(np.unique(points[:, 0])) // (6 * size + 30), 1, 8))
        spread = points.std(0) + 1e-13 * (1 + abs(points[0]))
        seeds = points[rng.choice(n_points, count, replace=False)]
        membership = np.eye(count)[:, vq(points / spread, seeds / spread)[0]]
        for _ in range(1 if count == 1 else 8):
            sizes = membership.sum(1) + 1e-9
            centres = membership @ points / sizes[:, None]
            offsets = (
                np.sqrt(weights)[:, None] * (points - at) for weights, at in zip(membership, centres, strict=True)
            )
            scatter = np.array([offset.T @ offset for offset in offsets]) / sizes[:, None, None]
            # Shrinking to the diagonal keeps a component with few points from being flat.
            diagonal = (np.einsum("cii->ci", scatter) + (spread / (sizes[:, None] + 1)) ** 2)[..., None] * np.eye(size)
            shrinkage = np.minimum(0.1 * size / sizes, 1)[:, None, None] ** 2
            mixture = cls(sizes / sizes.sum(), centres, np.linalg.cholesky(scatter + (shrinkage + 1e-10) * diagonal))
            logs = mixture._components(points)[0]
            membership = np.exp(logs - log_sum_exp(logs)).reshape(2, count, -1).sum(0)
        return mixture

    def widened(self, factor: float, other: "StudentMixture", share: float) -> "StudentMixture":
        """Return this mixture made wider by a factor, and with a `share` of another."""
        own, others = (mixture.shares.reshape(2, -1).sum(0) for mixture in (self, other))
        shares = np.r_[(1 - share) * own, share * others]
        return StudentMixture(shares, np.r_[self.centres, other.centres], np.r_[factor * self.roots, other.roots])

    def _components(self, points: Array) -> tuple[Array, Array]:
        """Return each component's weighted log density and squared distance, both (2 c, m)."""
        whitened = ((points - at) @ matrix for at, matrix in zip(self.centres, self.whitening, strict=True))
        distances = (
            np.array([np.einsum("md,md->m", white, white) for white in whitened] * 2) / self.widths[:, None] ** 2
        )
        dfs = self.dfs[:, None]
        return self.constants[:, None] - (dfs + points.shape[1]) / 2 * np.log(1 + distances / dfs), distances

    def log_density(self, points: Array) -> Array:
        """Return the log density (m,) at points (m, d)."""
        return log_sum_exp(self._components(points)[0])

    def _around(self, component: Array, scales: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the centres (m, d) of the components, and normal noise (m, d) in their shape, times `scales`."""
        home = component % len(self.centres)
        noise = (scales * self.widths[component])[:, None] * rng.standard_normal((len(home), self.centres.shape[1]))
        for c, root in enumerate(self.roots):
            noise[home == c] = noise[home == c] @ root.T
        return self.centres[home], noise

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw independent points (n_draws, d), grouped by component."""
        component = np.repeat(np.arange(len(self.shares)), rng.multinomial(n_draws, self.shares))
        dfs = self.dfs[component]
        return np.add(*self._around(component, np.sqrt(dfs / rng.chisquare(dfs)), rng))

    def step(self, points: Array, stride: float, rng: np.random.Generator) -> Array:
        """Move points (m, d) part of the way to fresh draws, reversibly for this mixture; `stride` is in (0, 1].

        A Student-t is a normal with a random scale. We draw the component and that scale given the point, and
        then take an autoregressive step, which leaves the normal invariant.
        """
        logs, distances = self._components(points)
        component = (logs - np.log(rng.exponential(size=logs.shape))).argmax(0)
        dfs, distance = self.dfs[component], distances[component, np.arange(len(points))]
        centres, noise = self._around(component, np.sqrt((dfs + distance) / rng.chisquare(dfs + points.shape[1])), rng)
        return centres + np.sqrt(1 - stride**2) * (points - centres) + stride * noise
