"""Metropolis steps for a sum of terms, in many chains and many blocks of coordinates at once.

The terms are those of the data and then those of the prior. A block holds the coordinates that share the same terms of
the data, such as one symbol's location and scale. Blocks with no term in common move in the same stage, and each is
accepted by itself.
"""

import numpy as np
from scipy.special import gammaln

from skmarkov._typing import Array
from skmarkov.inference.separable import Stencil, Terms
from skmarkov.parameters import ParameterSpace

_FEW_ROWS = 8  # below this many, a draw from the prior has a fair chance
_ALIKE = 0.5  # the log ratio of two numbers of rows within which the guide still serves
_DRAWS_FOR_A_COORDINATE = 30  # before a block's own draws replace its curvature
_ACCEPTANCE = 0.3
_NEWTON_STEPS = 3
_LARGE = 20  # coordinates in a block
_PAIRS = 12  # of opposite points, over which a large block's gradient is averaged
_SHORT_STRIDE = 0.5  # of one step in three, which frees a chain from where the guide is too thin


class Blocks:
    """A Student-t guide for each block, and the moves that it shapes.

    The guide starts as the normal approximation of `terms` near `point` (d,), whose terms of the data rest on `use`
    (n_data_terms,) rows each. `generic` are the same terms under weights that leave none of them constant.
    """

    def __init__(
        self, space: ParameterSpace, generic: Terms, terms: Terms, point: Array, use: Array, rng: np.random.Generator
    ) -> None:
        self.space = space
        self.rng = rng
        stencil = Stencil(generic, point, rng)
        self._partition(stencil.pattern, len(use))
        self.use = use @ self.of_data
        self.dfs = 6.0 + 2 * self.sizes
        self.strides = np.ones(len(self.sizes))
        self.root = np.zeros((space.size, space.size))
        self.whitening = np.zeros_like(self.root)
        self._approximate(stencil, terms, point)

    def _partition(self, pattern: Array, n_data_terms: int) -> None:
        """Find the blocks and the stages, from the terms (d, G) that each coordinate enters."""
        block = np.unique(pattern[:, :n_data_terms], axis=0, return_inverse=True)[1].ravel()
        self.block = block
        self.members = np.eye(block.max() + 1)[block]
        self.sizes = self.members.sum(0)
        self.enters = pattern.T @ self.members > 0  # (G, blocks)
        self.of_data = self.enters[:n_data_terms]
        self.of_prior = self.enters & (np.arange(len(self.enters)) >= n_data_terms)[:, None]
        self.has_own_prior = ~self.of_prior[self.of_prior.sum(1) > 1].any(0)
        self.stages: list[Array] = []
        for b, entered in enumerate(self.enters.T):
            stage = next((stage for stage in self.stages if not self.enters[entered][:, stage].any()), None)
            if stage is None:
                self.stages.append(stage := np.zeros(len(self.sizes), bool))
            stage[b] = True

    def _approximate(self, stencil: Stencil, terms: Terms, point: Array) -> None:
        """Shape the guides by the curvature, and centre them by Newton's method for as long as that leads higher."""
        stencil.measure_widths(terms, point)
        curvature = np.nan_to_num(stencil.curvature(terms, point), posinf=0, neginf=0)
        for b in range(len(self.sizes)):
            own = self.block == b
            widths = stencil.widths[own]
            sizes, axes = np.linalg.eigh(curvature[np.ix_(own, own)])
            least = np.maximum(widths**2 @ axes**2 / 4, 1e-9)  # no direction is much wider than the prior
            self._shape(own, widths[:, None] * axes / np.sqrt(np.maximum(abs(sizes), least)))
        self.centre = point
        for _ in range(_NEWTON_STEPS):
            step = self.root @ (self.root.T @ stencil.gradient(terms, self.centre))
            before, after = terms(np.array([self.centre, self.centre + step])) @ self.enters
            self.centre = np.where((after > before)[self.block], self.centre + step, self.centre)
        if self.sizes.max() > _LARGE:  # its mean is far from its mode, and its draws will be too few to show where
            offsets = self.rng.standard_normal((_PAIRS, len(point))) @ self.root.T
            slopes = [stencil.gradient(terms, self.centre + offset) for offset in np.r_[offsets, -offsets]]
            step = np.clip(np.nan_to_num(self.root.T @ np.mean(slopes, axis=0)), -1, 1)
            self.centre = self.centre + (self.sizes > _LARGE)[self.block] * (self.root @ step)

    def _shape(self, own: Array, root: Array) -> None:
        self.root[np.ix_(own, own)] = root
        self.whitening[np.ix_(own, own)] = np.linalg.inv(root)

    def learn(self, points: Array, use: Array) -> None:
        """Refit the guides of the small blocks to draws (N, d), whose terms had `use` (N, n_data_terms) rows."""
        for b in np.flatnonzero(self.sizes * _DRAWS_FOR_A_COORDINATE <= len(points)):
            own = self.block == b
            old = self.root[np.ix_(own, own)]
            self.centre[own] = points[:, own].mean(0)
            self.use[b] = use.mean(0) @ self.of_data[:, b]
            white = (points[:, own] - self.centre[own]) @ self.whitening[np.ix_(own, own)].T
            self._shape(own, old @ np.linalg.cholesky(white.T @ white / len(points) + 1e-4 * np.eye(len(old))))

    def _log_kernels(self, white: Array) -> Array:
        return -(self.dfs + self.sizes) / 2 * np.log1p(white**2 @ self.members / self.dfs)

    def log_density(self, points: Array) -> Array:
        """Return the log density (m,) of all the guides together."""
        constants = gammaln((self.dfs + self.sizes) / 2) - gammaln(self.dfs / 2)
        constants -= self.sizes / 2 * np.log(np.pi * self.dfs)
        kernels = self._log_kernels((points - self.centre) @ self.whitening.T)
        return (kernels + constants).sum(1) - np.linalg.slogdet(self.root)[1]

    def draw(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw points (n_draws, d) from the guides."""
        scales = np.sqrt(self.dfs / rng.chisquare(self.dfs, (n_draws, len(self.dfs))))
        return self.centre + (scales[:, self.block] * rng.standard_normal((n_draws, len(self.centre)))) @ self.root.T

    def widening(self, use: Array) -> Array:
        """Return how much wider than its guide each block (m, blocks) is on `use` (m, n_data_terms) rows."""
        return np.sqrt((self.use + 1) / (use @ self.of_data + 1))

    def jitter(self, points: Array, use: Array, share: float) -> tuple[Array, Array]:
        """Add normal noise of this share of each block's width; return the points (m, d) and its log density (m,)."""
        noise = self.rng.standard_normal(points.shape)
        scales = share * self.widening(use)[:, self.block]
        log_density = -(noise**2 / 2 + np.log(scales * np.sqrt(2 * np.pi))).sum(1) - np.linalg.slogdet(self.root)[1]
        return points + (scales * noise) @ self.root.T, log_density

    def move(self, points: Array, terms: Terms, use: Array, n_moves: int, adapts: bool) -> Array:
        """Move points (m, d) so as to keep the density that is the exponential of the sum of `terms`."""
        current = terms(points)
        for stage in self.stages * n_moves:
            is_guided, is_fresh = self._kinds(use)
            candidates, correction = self._propose(points, use, is_guided, is_fresh)
            candidates = np.where(stage[self.block], candidates, points)
            proposed = terms(candidates)
            changes = np.fmax(proposed - current, -1e300)
            gains = changes @ self.enters + correction - is_fresh * (changes @ self.of_prior)
            is_accepted = stage & (gains > -self.rng.standard_exponential(gains.shape)) & (gains < np.inf)
            is_accepted &= (changes == -1e300) @ self.enters == 0
            points = np.where(is_accepted[:, self.block], candidates, points)
            current = np.where(is_accepted @ self.enters.T, proposed, current)
            if adapts:
                excess = stage * (is_guided * (is_accepted - _ACCEPTANCE)).mean(0)
                self.strides = np.clip(self.strides * np.exp(excess), 0.02, 1)
        return points

    def _kinds(self, use: Array) -> tuple[Array, Array]:
        """Choose which blocks (m, blocks) follow their guide, and which draw from the prior. The rest walk."""
        n_rows = use @ self.of_data
        luck = self.rng.random(n_rows.shape)
        is_fresh = self.has_own_prior & (luck < np.where(n_rows == 0, 1.0, 0.3 * (n_rows < _FEW_ROWS)))
        is_alike = abs(np.log((self.use + 1) / (n_rows + 1))) < _ALIKE
        walks = np.where(self.sizes > _LARGE, 0.05, 0.2)  # a random walk hardly moves a large block
        return ~is_fresh & (luck > np.where(is_alike, walks, 0.8)), is_fresh

    def _propose(self, points: Array, use: Array, is_guided: Array, is_fresh: Array) -> tuple[Array, Array]:
        """Return candidates (m, d), and the log ratio (m, blocks) of the guide's density before to that after."""
        white = (points - self.centre) @ self.whitening.T
        # A Student-t is a normal with a random scale. Given that scale, an autoregressive step keeps the normal.
        chi_squares = self.rng.chisquare(self.dfs + self.sizes, is_guided.shape)
        strides = self.strides * np.where(self.rng.random(is_guided.shape) < 1 / 3, _SHORT_STRIDE, 1.0)
        guided = strides * np.sqrt((self.dfs + white**2 @ self.members) / chi_squares)
        walked = 2.4 / np.sqrt(self.sizes) * self.widening(use) * 0.15 ** self.rng.random(is_guided.shape)
        kept = np.where(is_guided, np.sqrt(1 - strides**2), 1.0)
        noise = np.where(is_guided, guided, walked)[:, self.block] * self.rng.standard_normal(points.shape)
        moved = kept[:, self.block] * white + noise
        candidates = points + (moved - white) @ self.root.T
        if is_fresh.any():
            candidates = np.where(is_fresh[:, self.block], self.space.draw(len(points), self.rng), candidates)
        return candidates, is_guided * (self._log_kernels(white) - self._log_kernels(moved))
