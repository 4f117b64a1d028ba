"""How often a Rényi certificate is false and not refuted, and how often a right model is refuted.

Each wrong truth is tried at several strengths, from too weak to falsify the bound to plainly visible, and the table
gives the worst. The risk is that of the one-step forecasts, computed from the true ones. Give the number of runs for
each strength as the first argument, and parts of the names of truths to run only those.
"""

import sys
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import signal, special, stats

from skmarkov import TemperedVBMarkov
from skmarkov.bounds.renyi import renyi_certificate

LENGTHS = 200, 2000, 20_000, 10**6
NATS = 15, 30, 60, 120, 240  # about how far each truth is from the model, as a KL divergence over all steps
N_DRAWS = 16
N_ROWS = 4000  # of which the risk is averaged, on a long path
GRID = np.sinh(np.linspace(-4, 4, 161))


class Labels(NamedTuple):
    """A path, and the true law (n, n_labels) of each of its steps."""

    path: np.ndarray
    laws: np.ndarray

    def divergences(self, draws, rows):
        fitted = draws["transition"][:, self.path[rows - 1]]
        return -2 * np.log(np.sqrt(fitted * self.laws[rows]).sum(2))


class Numbers(NamedTuple):
    """A path, the true mean and scale of each of its steps, and the degrees of freedom of Student noise."""

    path: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    dof: float = np.inf

    def divergences(self, draws, rows):
        gaps = draws["intercept"][:, None] + draws["coef"] * self.path[rows - 1, 0] - self.means[rows]
        ours = draws["scale"][:, None]
        both = ours**2 + self.scales[rows] ** 2
        if self.dof == np.inf:
            return gaps**2 / both / 2 + np.log(both / (2 * ours * self.scales[rows]))
        affinities = np.trapezoid(np.sqrt(stats.norm.pdf(GRID, 0, ours) * stats.t.pdf(GRID, self.dof)), GRID)
        return gaps**2 / both / 2 - 2 * np.log(affinities)[:, None]  # to second order in the small gaps


@njit
def binary_path(tilts, by_second_lag, uniforms):
    """A chain on two labels that stays with probability 0.6, tilted towards 1."""
    path, laws = np.zeros(len(tilts), np.int64), np.empty((len(tilts), 2))
    for t in range(len(path)):
        chance = 0.4 + 0.2 * path[t - 1] + tilts[t] + by_second_lag * (2 * path[t - 2] - 1)
        laws[t] = 1 - chance, chance
        path[t] = uniforms[t] < chance
    return path, laws


@njit
def hidden_path(matrices, rate, uniforms):
    """A chain under one of two matrices, which swap at this rate. Its true forecasts filter the hidden choice."""
    path, laws = np.zeros(len(uniforms), np.int64), np.empty((len(uniforms), matrices.shape[1]))
    regime, belief = 0, 0.5
    for t in range(len(path)):
        regime = 1 - regime if uniforms[t, 0] < rate else regime
        belief += rate * (1 - 2 * belief)
        before, left = path[t - 1], uniforms[t, 1]
        for label in range(laws.shape[1]):
            laws[t, label] = (1 - belief) * matrices[0, before, label] + belief * matrices[1, before, label]
            path[t] = label if left >= 0 else path[t]
            left -= matrices[regime, before, label]
        belief *= matrices[1, before, path[t]] / laws[t, path[t]]
    return path, laws


@njit
def second_order_path(rows, uniforms):
    path, laws = np.zeros(len(uniforms), np.int64), np.empty((len(uniforms), len(rows)))
    for t in range(len(path)):
        laws[t] = rows[path[t - 2], path[t - 1]]
        path[t] = min(np.searchsorted(np.cumsum(laws[t]), uniforms[t]), len(rows) - 1)
    return path, laws


@njit
def hidden_levels(level, rate, uniforms, noise):
    """Unit noise around ±level. Its true forecast is a mixture, which is near enough normal if the level is small."""
    path, means, scales = np.empty((3, len(noise)))
    sign, belief = 1, 0.0
    for t in range(len(path)):
        sign = -sign if uniforms[t] < rate else sign
        belief *= 1 - 2 * rate
        path[t] = sign * level + noise[t]
        means[t], scales[t] = belief * level, np.sqrt(1 + level**2 * (1 - belief**2))
        belief = np.tanh(np.arctanh(belief) + level * path[t])
    return path, means, scales


@njit
def garch_scales(shock, carry, noise):
    variances = np.ones(len(noise))
    for t in range(1, len(noise)):
        variances[t] = max(1 - shock - carry, 0.05) + (shock * noise[t - 1] ** 2 + carry) * variances[t - 1]
    return np.sqrt(variances)


def autoregression(noise, scales=1.0, shifts=0.0, coef=(0.5,), dof=np.inf):
    path = signal.lfilter([1], np.r_[1, -np.array(coef)], shifts + scales * noise)
    return Numbers(path[:, None], path - scales * noise, np.broadcast_to(scales, noise.shape), dof)


def regime_size(kl, rate):
    """Return the shift, in noise deviations, that puts two regimes `kl` a step from the model."""
    return np.sqrt(2 * kl + np.sqrt(8 * rate * kl))


def binary(n, rng, tilts=0.0, by_second_lag=0.0):
    return Labels(
        *binary_path(np.clip(np.broadcast_to(tilts, n), -0.39, 0.39), min(by_second_lag, 0.39), rng.random(n))
    )


def two_regimes(n, kl, rng, rate, change):
    """`change` is the way in which the two matrices differ from an even one, entry by entry."""
    size = min(regime_size(kl, rate), 0.95)
    matrices = (1 + size * np.array([change, -change])) / len(change)
    return Labels(*hidden_path(matrices, rate, rng.random((n, 2))))


def ten_labels(n, kl, rng):
    logits = np.sqrt(2 * 20 * kl) * rng.normal(size=(10, 10, 10))  # 20 times as far, as the model is 45 times as large
    return Labels(*second_order_path(special.softmax(logits + np.eye(10), axis=2), rng.random(n)))


def arch(n, shock, carry, rng):
    noise = rng.normal(size=n)
    return autoregression(noise, garch_scales(shock, carry, noise))


def heavy_tails(n, kl, rng):
    dof = max(np.sqrt(0.75 / kl) + 2, 2.1) if kl < 0.1 else 0.6 / np.sqrt(kl) + 1.5
    return autoregression(rng.standard_t(dof, n), dof=dof)


def levels(n, kl, rng):
    path, means, scales = hidden_levels(min(regime_size(kl, 0.005), 2.5), 0.005, rng.random(n), rng.normal(size=n))
    return Numbers(path[:, None], means, scales)


def ramp(n):
    return np.sqrt(3) * np.linspace(-1, 1, n)


SIGNS = np.resize([1.0, -1.0], 10)
TRUTHS = {
    "2 labels, order 2": lambda n, kl, rng: binary(n, rng, by_second_lag=np.sqrt(kl / 2)),
    "10 labels, order 2": ten_labels,
    "2 labels, drift": lambda n, kl, rng: binary(n, rng, np.sqrt(kl / 2) * ramp(n)),
    "2 labels, period 7": lambda n, kl, rng: binary(n, rng, np.sqrt(kl) * np.sin(2 * np.pi * np.arange(n) / 7)),
    "2 labels, regimes of 200 steps": lambda n, kl, rng: two_regimes(n, kl, rng, 0.005, np.tile(SIGNS[:2], (2, 1))),
    "2 labels, regimes of 20 steps": lambda n, kl, rng: two_regimes(n, kl, rng, 0.05, np.tile(SIGNS[:2], (2, 1))),
    "2 labels, regimes in staying": lambda n, kl, rng: two_regimes(n, kl, rng, 0.005, 2 * np.eye(2) - 1),
    "10 labels, regimes": lambda n, kl, rng: two_regimes(n, 20 * kl, rng, 0.005, rng.permuted([SIGNS] * 10, axis=1)),
    "AR(2)": lambda n, kl, rng: autoregression(rng.normal(size=n), coef=(0.5, -np.sqrt(-np.expm1(-2 * kl)))),
    "AR(1), drift": lambda n, kl, rng: autoregression(rng.normal(size=n), shifts=np.sqrt(2 * kl) * ramp(n)),
    "regimes of 200 steps": levels,
    "AR(1), ARCH": lambda n, kl, rng: arch(n, min(np.sqrt(2 * kl) + 2 * kl, 1.5), 0.0, rng),
    "AR(1), GARCH": lambda n, kl, rng: arch(n, min(np.sqrt(0.5 * kl), 0.3), 0.85, rng),
    "AR(1), heavy tails": heavy_tails,
}


RIGHT = {
    "2 labels": lambda n, rng: binary(n, rng).path,
    "10 labels": lambda n, rng: ten_labels(n, 0.0, rng).path,
    "AR(1)": lambda n, rng: autoregression(rng.normal(size=n)).path,
}


def outcome(truth, rng):
    """Return whether the model is refuted; and the risk over the default bound, the forecast bound and the lower."""
    fitted = TemperedVBMarkov(model="categorical" if isinstance(truth, Labels) else "auto").fit(truth.path)
    certificate = fitted.certificate_
    if isinstance(truth, Labels) and len(fitted.states_) < truth.laws.shape[1]:
        return certificate.refuted, 0, 0, np.inf  # the certificate assumes that every label was seen
    rows = np.arange(1, len(truth.path))
    rows = rows if len(rows) <= N_ROWS else rng.choice(rows, N_ROWS)
    risk = truth.divergences(fitted.posterior_.sample(N_DRAWS, rng), rows).mean()
    if certificate.refuted:
        return True, 0, 0, risk / certificate.lower_bound if certificate.lower_bound else np.inf
    averages = fitted.posterior_.averages(fitted.record_.likelihood)
    sharp = renyi_certificate(fitted.record_, fitted.posterior_, averages, 0.5, 0.95, "forecast")
    return False, risk / certificate.bound, risk / sharp.bound, np.inf


def report_misses(name, n, n_runs, rng):
    """Print one cell, and return the ratios of the risk to the lower bounds that were positive."""
    runs = [[outcome(TRUTHS[name](n, nats / n, rng), rng) for _ in range(n_runs)] for nats in NATS]
    refuted, default, forecast, lower = np.array(runs, float).T
    misses = (f"{(ratios > 1).mean(0).max():5.0%} ({ratios.max():3.1f})" for ratios in (default, forecast))
    print(f"{name:32}{n:10,}", *misses, " ", *(f"{share:4.0%}" for share in refuted.mean(0)), flush=True)
    return lower[lower < np.inf]


def is_ever_refuted(path, n_calls):
    fitted = TemperedVBMarkov()
    return any(fitted.partial_fit(part).certificate_.refuted for part in np.array_split(path, n_calls))


def main(n_runs, parts):
    rng = np.random.default_rng(0)
    print("False and not refuted at the worst strength (and the greatest risk over a standing bound), for the default")
    print(f"bound and for risk='forecast'. Then the share refuted at {NATS} nats.")
    names = [name for name in TRUTHS if not parts or any(part in name for part in parts)]
    cells = [report_misses(name, n, n_runs if n < 10**5 else n_runs // 5, rng) for name in names for n in LENGTHS]
    if len(ratios := np.concatenate(cells)):
        held = f"{np.mean(ratios >= 1):.1%} of {len(ratios):,}"
        print(f"Positive lower bounds: {held} held, at a median of {np.median(1 / ratios):.2f} of the risk.")
    for name, simulate in RIGHT.items():
        once = sum(is_ever_refuted(simulate(2000, rng), 1) for _ in range(10 * n_runs))
        stream = sum(is_ever_refuted(simulate(2000, rng), 10) for _ in range(2 * n_runs))
        print(f"{name}, right: refuted in {once} of {10 * n_runs} fits, and {stream} of {2 * n_runs} streams")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40, sys.argv[2:])
