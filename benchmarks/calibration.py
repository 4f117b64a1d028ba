"""Simulation-based calibration of the hidden posterior: draw parameters from the prior, simulate, fit, and rank.

If the posterior is right, the rank of the truth among its draws is uniform. Ranks are taken of quantities that do
not depend on how the symbols are labelled. Run `make calibration`, or give the number of runs, and
then any names of settings, as arguments.
"""

import sys
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from scipy.linalg import expm
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skmarkov import GibbsPosteriorSFT, losses

LOCATION, SCALE = stats.norm(0, 3), stats.lognorm(0.4)
NUMBERS, COUNTS = np.array([[0.5], [1.5], [0.2]]), np.array([[0], [1], [2]])
LEVELS = {"location": LOCATION, "scale": SCALE}
RATE = stats.gamma(2, scale=5)
TIMED = np.c_[NUMBERS, [-1, 0, 1]]

# name: (loss, symbols, steps, priors, rows that show the kind of data)
SETTINGS = {
    "gaussian": ("gaussian", 2, 200, LEVELS, NUMBERS),
    "gaussian, short": ("gaussian", 2, 12, LEVELS, NUMBERS),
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
    "student_t": ("student_t", 2, 100, LEVELS, NUMBERS),
    "poisson": ("poisson", 3, 100, {"rate": RATE}, COUNTS),
    "categorical": (losses.Categorical(range(3)), 2, 150, {"emission": 1}, COUNTS),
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
    "8 states": (
        "gaussian",
        8,
        400,
        LEVELS | {"location": stats.norm(0, 15), "transition": 0.5 + 25 * np.eye(8)},
        NUMBERS,
    ),
    "200 labels": (losses.Categorical(range(200)), 2, 400, {"emission": 0.1, "transition": 1 + 15 * np.eye(2)}, COUNTS),
    "learned prior": ("gaussian", 3, 150, LEVELS | {"transition": None}, NUMBERS),
    "covariate": ("gaussian", 2, 200, LEVELS | {"transition_effect": stats.norm()}, TIMED),
    "continuous time": ("gaussian", 2, 150, LEVELS | {"intensity": stats.gamma(2, scale=0.15)}, TIMED),
    "clusters": ("gaussian", 2, 200, LEVELS, [NUMBERS, NUMBERS]),
    "regression": (losses.Regression("gaussian", [1]), 2, 100, LEVELS | {"effect": stats.norm()}, TIMED),
    "durations": ("gaussian", 2, 150, LEVELS | {"duration_mean": stats.gamma(4, 1, 2)}, NUMBERS),
    "gamma": ("gamma", 2, 100, {"mean": stats.lognorm(1), "shape": stats.lognorm(0.5, scale=3)}, NUMBERS),
    "lognormal": ("lognormal", 2, 100, LEVELS, NUMBERS),
    "beta": ("beta", 2, 100, {"mean": stats.beta(3, 3), "concentration": stats.lognorm(0.4, scale=15)}, NUMBERS / 2),
    "von_mises": ("von_mises", 2, 100, {"concentration": stats.lognorm(0.5, scale=4)}, NUMBERS),
    "bernoulli": ("bernoulli", 2, 150, {}, np.eye(3)),
    "negative_binomial": (
        "negative_binomial",
        2,
        100,
        {"mean": RATE, "dispersion": stats.lognorm(0.5, scale=0.3)},
        COUNTS,
    ),
    "multinomial": ("multinomial", 2, 60, {}, 4 * np.eye(3) + 1),
    "zero-inflated": (losses.ZeroInflated("poisson"), 2, 100, {"rate": RATE, "zero": stats.beta(2, 5)}, COUNTS),
    "mixture": (losses.Mixture(), 2, 100, LEVELS, NUMBERS),
    "distribution": (
        losses.Distribution(stats.weibull_min, {"scale": stats.lognorm(1), "c": stats.lognorm(0.3, scale=2)}),
        2,
        100,
        {},
        NUMBERS,
    ),
}


def quantities(model, draws, X):
    """Return, for each draw, the rate function and the least and greatest over the symbols of each parameter."""
    columns = {"rate function": model.rate_function(draws, X)}
    for name, values in draws.items():
        entries = _label_free(name, values, model.posterior_.prior[name].dims)
        if np.ptp(entries) > 0 or len(entries) == 1:
            columns |= {f"least {name}": entries.min(1), f"greatest {name}": entries.max(1)}
    return columns


def _label_free(name, values, dims):
    """Return one number for each symbol or component, as a set that no relabelling changes."""
    if name in ("transition", "intensity"):
        return np.einsum("...kk->...k", values).reshape(len(values), -1)
    if name == "initial":
        return values.reshape(len(values), -1)
    if name == "transition_effect":
        return values[:, ~np.eye(values.shape[1], dtype=bool), 0]
    count = np.prod(values.shape[1:3]) if "component" in dims else values.shape[1]
    entries = values.reshape(len(values), count, -1)[..., 0]
    return np.cos(entries) if name == "direction" else entries


def prior_of(model, example):
    """Return the prior that a fit would use, without the fit."""
    return model._set_up(model._read(example, reset=True), None)[0].space


def with_covariate(truth, n_steps, rng):
    """Simulate two symbols whose odds of moving follow a covariate of mean 0, in a second column."""
    covariate = np.resize([-1.0, 0.0, 1.0, 0.0], n_steps)
    leaves = logit(truth["transition"][[0, 1], [1, 0]]) + np.outer(
        covariate, truth["transition_effect"][[0, 1], [1, 0], 0]
    )
    states = [rng.choice(2, p=truth["initial"])]
    for chances in expit(leaves[:-1]):
        states.append(states[-1] ^ (rng.random() < chances[states[-1]]))
    return np.c_[rng.normal(truth["location"][states, 0], truth["scale"][states, 0]), covariate]


def with_times(truth, n_steps, rng):
    """Simulate symbols that move in continuous time, seen at the uneven times in a second column."""
    gaps = rng.uniform(0.2, 1.8, n_steps)
    states = [rng.choice(2, p=truth["initial"])]
    for gap in gaps[1:]:
        states.append(rng.choice(2, p=expm(gap * truth["intensity"])[states[-1]]))
    return np.c_[rng.normal(truth["location"][states, 0], truth["scale"][states, 0]), gaps.cumsum()]


def of_types(truth, n_steps, rng):
    """Simulate ten sequences, each of one of two types."""
    known = GibbsPosteriorSFT(n_clusters=2, fixed=truth).fit([NUMBERS, NUMBERS])
    return [known.sample(n_steps // 10, rng) for _ in range(10)]


def with_input(truth, n_steps, rng):
    """Simulate two symbols whose levels follow the input in a second column."""
    inputs = rng.normal(size=n_steps)
    states = [rng.choice(2, p=truth["initial"])]
    for _ in inputs[1:]:
        states.append(rng.choice(2, p=truth["transition"][states[-1]]))
    levels = truth["location"][states, 0] + truth["effect"][states, 0, 0] * inputs
    return np.c_[rng.normal(levels, truth["scale"][states, 0]), inputs]


def run(name, seed, beta=1.0, min_ess=1000):
    """Return the rank in (0, 1) of each true quantity, and whether the fit converged."""
    loss, size, n_steps, prior, example = SETTINGS[name]
    options, simulate = OPTIONS.get(name, ({}, None))
    rng = np.random.default_rng(seed)
    moves = {} if "time_column" in options or "duration" in options else {"transition": 1 + 4 * np.eye(size)}
    make = partial(GibbsPosteriorSFT, loss, n_components=size, **options)
    model = make(prior=moves | prior, beta=beta, min_ess=min_ess, random_state=rng)
    truth = prior_of(clone(model), example).sample(1, rng)
    values = {key: entries[0] for key, entries in truth.items()}
    X = simulate(values, n_steps, rng) if simulate else make(fixed=values).fit(example).sample(n_steps, rng)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X)
    ours, true = quantities(model, model.posterior_.draws, X), quantities(model, truth, X)
    return {key: model.posterior_.weights @ (ours[key] < true[key]) for key in ours}, model.converged_


# name: (the estimator's further settings, and a simulator where it has none of its own)
OPTIONS = {
    "covariate": ({"covariates": [1], "initial": "learn"}, with_covariate),
    "continuous time": ({"time_column": 1, "initial": "learn"}, with_times),
    "clusters": ({"n_clusters": 2}, of_types),
    "regression": ({"initial": "learn"}, with_input),
    "durations": ({"duration": "negative_binomial"}, None),
}


def uniformity(runs):
    """Return the Kolmogorov-Smirnov p-value of the worst quantity, times their number; and the 90% coverage."""
    ranks = np.array([list(ranks.values()) for ranks, _ in runs])
    worst = min(stats.kstest(column, "uniform").pvalue for column in ranks.T)
    return min(1.0, worst * ranks.shape[1]), np.mean(abs(ranks - 0.5) < 0.45)


if __name__ == "__main__":
    import calibration  # so that workers import the settings, since some do not pickle

    n_runs, least = int(sys.argv[1]) if sys.argv[1:] else 300, 1.0
    print(f"{'setting':24}{'p-value':>9}{'90% intervals cover':>21}{'converged':>11}")
    for name in sys.argv[2:] or SETTINGS:
        runs = Parallel(-1)(delayed(calibration.run)(name, seed) for seed in range(n_runs))
        (p_value, coverage), converged = uniformity(runs), np.mean([flag for _, flag in runs])
        print(f"{name:24}{p_value:9.3f}{coverage:21.1%}{converged:11.1%}", flush=True)
        least = min(least, p_value)
    sys.exit(int(least * len(SETTINGS) < 0.01))
