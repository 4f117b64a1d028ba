"""Simulation-based calibration of the hidden posterior: draw parameters from the prior, simulate, fit, and rank.

If the posterior is right, the rank of the truth among its draws is uniform. Ranks are taken of quantities that do
not depend on how the symbols are labelled. Run `make calibration`, or give the number of runs as an argument.
"""

import sys
import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from skmarkov import GibbsPosteriorSFT, losses

STICKY = {size: 1 + 4 * np.eye(size) for size in (2, 3)}
LOCATION, SCALE = stats.norm(0, 3), stats.lognorm(0.4)
NUMBERS, COUNTS = np.array([[0.5], [1.5], [0.2]]), np.array([[0], [1], [2]])

# name: (loss, symbols, steps, priors, rows that show the kind of data)
SETTINGS = {
    "gaussian": ("gaussian", 2, 200, {"location": LOCATION, "scale": SCALE}, NUMBERS),
    "gaussian, short": ("gaussian", 2, 12, {"location": LOCATION, "scale": SCALE}, NUMBERS),
    "gaussian, overlapping": ("gaussian", 3, 150, {"location": stats.norm(0, 1), "scale": SCALE}, NUMBERS),
    "gaussian, spare state": (
        "gaussian",
        3,
        60,
        {"location": LOCATION, "scale": SCALE, "transition": 0.5 + 20 * np.eye(3)},
        NUMBERS,
    ),
    "full covariance": (
        losses.Gaussian("full"),
        2,
        100,
        {"location": LOCATION, "covariance": stats.invwishart(6, 3 * np.eye(2))},
        np.c_[NUMBERS, -(NUMBERS**2)],
    ),
    "student_t": ("student_t", 2, 100, {"location": LOCATION, "scale": SCALE}, NUMBERS),
    "poisson": ("poisson", 3, 100, {"rate": stats.gamma(2, scale=5)}, COUNTS),
    "categorical": ("categorical", 2, 150, {"emission": 1}, COUNTS),
    "autoregressive": (
        "autoregressive",
        2,
        100,
        {"intercept": LOCATION, "coef": stats.uniform(-0.8, 1.6), "scale": SCALE},
        NUMBERS,
    ),
    "switching mean": (
        losses.SwitchingMean(),
        2,
        100,
        {"location": LOCATION, "coef": stats.uniform(-0.8, 1.6), "scale": SCALE},
        NUMBERS,
    ),
    "direct": ("direct", 3, 40, {}, COUNTS),
}


def quantities(model, draws, X):
    """Return, for each draw, the rate function and the least and greatest over the symbols of each parameter."""
    columns = {"rate function": model.rate_function(draws, X)}
    for name, values in draws.items():
        entries = (
            np.einsum("mkk->mk", values) if name == "transition" else values.reshape(*values.shape[:2], -1)[..., 0]
        )
        columns |= {f"least {name}": entries.min(1), f"greatest {name}": entries.max(1)}
    return columns


def run(name, seed, beta=1.0, min_ess=1000):
    """Return the rank in (0, 1) of each true quantity, and whether the fit converged."""
    loss, size, n_steps, prior, example = SETTINGS[name]
    loss = losses.Categorical([0, 1, 2]) if loss == "categorical" else loss
    rng, prior = np.random.default_rng(seed), {"transition": STICKY[size]} | prior
    model = GibbsPosteriorSFT(loss, n_components=size, prior=prior, method="vb", min_ess=1, random_state=rng)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        truth = model.fit(example).posterior_.prior.sample(1, rng)
        known = GibbsPosteriorSFT(loss, n_components=size, fixed={key: values[0] for key, values in truth.items()})
        X = known.fit(example).sample(n_steps, rng)
        model.set_params(method="auto", beta=beta, min_ess=min_ess).fit(X)
    ours, true = quantities(model, model.posterior_.draws, X), quantities(model, truth, X)
    return {key: model.posterior_.weights @ (ours[key] < true[key]) for key in ours}, model.converged_


def uniformity(runs):
    """Return the Kolmogorov-Smirnov p-value of the worst quantity, times their number; and the 90% coverage."""
    ranks = np.array([list(ranks.values()) for ranks, _ in runs])
    worst = min(stats.kstest(column, "uniform").pvalue for column in ranks.T)
    return min(1.0, worst * ranks.shape[1]), np.mean(abs(ranks - 0.5) < 0.45)


if __name__ == "__main__":
    n_runs, least = int(sys.argv[1]) if sys.argv[1:] else 300, 1.0
    print(f"{'setting':24}{'p-value':>9}{'90% intervals cover':>21}{'converged':>11}")
    for name in SETTINGS:
        runs = Parallel(-1)(delayed(run)(name, seed) for seed in range(n_runs))
        (p_value, coverage), converged = uniformity(runs), np.mean([flag for _, flag in runs])
        print(f"{name:24}{p_value:9.3f}{coverage:21.1%}{converged:11.1%}", flush=True)
        least = min(least, p_value)
    sys.exit(int(least * len(SETTINGS) < 0.01))
