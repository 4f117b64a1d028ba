"""How often the bound of risk="forecast" holds, and how tight it is beside the default.

The one-step risk is computed from the true chain. Give the number of runs for each cell as an argument.
"""

import sys
from functools import partial

import numpy as np
from common import sticky
from scipy import signal

from skmarkov import TemperedVBMarkov
from skmarkov.models import CategoricalChain

LENGTHS = 200, 2000, 20_000
N_DRAWS = 200
N_DEFAULT_RUNS = 20  # the default bound varies little, and only its median is wanted


def random_rows(n_labels, concentration):
    return np.random.default_rng(1).dirichlet(np.full(n_labels, concentration), n_labels)


def neighbours(n_labels):
    weights = 8 * np.eye(n_labels) + np.eye(n_labels, k=1) + np.eye(n_labels, k=-1)
    return weights / weights.sum(1, keepdims=True)


def labels(truth, n_steps, rng):
    """Return a path, the settings to fit it with, and the total one-step risk as a function of draws."""
    model = CategoricalChain(range(len(truth)))
    x = TemperedVBMarkov(model=model, fixed={"transition": truth}).fit([0]).sample(n_steps + 1, rng)[:, 0]
    visits = np.bincount(x[:-1], minlength=len(truth))

    def risk(draws):
        affinities = np.sqrt(draws["transition"] * truth).sum(2)
        return -2 * np.log(affinities[:, visits > 0]).mean(0) @ visits[visits > 0]

    return x, {"model": model}, risk


def autoregression(coef, n_steps, rng, mean=100.0, scale=7.0):
    """The same for an autoregression with everything unknown."""
    order = len(coef)
    x = mean + scale * signal.lfilter([1], np.r_[1, -np.array(coef)], rng.normal(size=n_steps + order + 500))[500:]
    regressors = np.c_[np.ones(n_steps), *(x[order - lag : -lag] for lag in range(1, order + 1))]
    root = np.linalg.qr(regressors, mode="r")

    def risk(draws):
        errors = np.c_[draws["intercept"] - mean * (1 - sum(coef)), draws["coef"] - coef] @ root.T
        both = draws["scale"] ** 2 + scale**2
        return np.mean((errors**2).sum(1) / (2 * both) + n_steps * np.log(both / (2 * scale * draws["scale"])))

    return x[:, None], {"order": order}, risk


TRUTHS = {
    "3 labels": partial(labels, np.array([[0.8, 0.15, 0.05], [0.3, 0.4, 0.3], [0.1, 0.2, 0.7]])),
    "3 labels, Dirichlet(1) rows": partial(labels, random_rows(3, 1.0)),
    "10 labels, Dirichlet(2) rows": partial(labels, random_rows(10, 2.0)),
    "10 labels, Dirichlet(0.15) rows": partial(labels, random_rows(10, 0.15)),
    "10 labels, moves to neighbours": partial(labels, neighbours(10)),
    "10 labels, 0.9 to stay": partial(labels, sticky(10)),
    "AR(1), 0.5": partial(autoregression, [0.5]),
    "AR(1), 0.95": partial(autoregression, [0.95]),
    "AR(3), 0.5, -0.3, 0.2": partial(autoregression, [0.5, -0.3, 0.2]),
    "AR(3), 1.6, -0.9, 0.25": partial(autoregression, [1.6, -0.9, 0.25]),
}


def total_bound(X, settings, risk):
    fitted = TemperedVBMarkov(risk=risk, **settings).fit(X)
    return fitted, fitted.risk_bound_ * fitted.certificate_.n_steps


def report(name, n_steps, n_runs, rng):
    risks, bounds, defaults = [], [], []
    for run in range(n_runs):
        X, settings, risk = TRUTHS[name](n_steps, rng)
        fitted, bound = total_bound(X, settings, "forecast")
        risks.append(risk(fitted.posterior_.sample(N_DRAWS, rng)))
        bounds.append(bound)
        if run < N_DEFAULT_RUNS:
            defaults.append(total_bound(X, settings, "path")[1])
    risk = np.quantile(risks, 0.95)
    held = np.mean(np.greater_equal(bounds, risks))
    ratios = f"{np.median(bounds) / risk:9.2f} {np.median(defaults) / risk:8.2f}"
    print(f"{name:32} {n_steps:7,} {held:7.1%} {risk:9.1f} {ratios}", flush=True)


def main(n_runs):
    rng = np.random.default_rng(0)
    print(f"{'median bound / 95% risk':32} {'steps':>7} {'holds':>7} {'risk 95%':>9} {'forecast':>9} {'default':>8}")
    for name in TRUTHS:
        for n_steps in LENGTHS:
            report(name, n_steps, n_runs, rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
