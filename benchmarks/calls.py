"""Time every other call that users make, on small and large inputs."""

import warnings
from functools import partial

import numpy as np
from common import duration, hidden_states, regimes, sticky, timed
from sklearn.model_selection import GridSearchCV

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, chains, losses, models, thermo

SIZES = 300, 100_000
Hidden, Observed = partial(GibbsPosteriorSFT, random_state=0), partial(TemperedVBMarkov, random_state=0)


def data(kind, n_steps):
    rng = np.random.default_rng(0)
    z = hidden_states(n_steps, 2, rng)
    makers = {
        "numbers": lambda: 1.5 * regimes(n_steps, 2),
        "columns": lambda: rng.normal(2.0 * z[:, None], size=(n_steps, 3)),
        "counts": lambda: rng.poisson(3 + 6 * z),
        "bits": lambda: z ^ (rng.random(n_steps) < 0.1),
        "labels": lambda: np.array(list("ACGT"))[(2 * z + rng.binomial(3, 0.3, n_steps)) % 4],
        "walk": lambda: np.cumsum(rng.choice([-1, 1], n_steps, p=[0.55, 0.45])),
    }
    return makers[kind]()


def row(name, calls):
    print(f"{name:44}" + "".join(f"{duration(timed(call, 0.3)[0]):>12}" for call in calls), flush=True)


def fits():
    kinds = dict.fromkeys(["gaussian", "student_t", "squared", "absolute", "huber", "autoregressive"], "numbers")
    kinds |= {"poisson": "counts", "categorical": "labels", "zero_one": "bits", "direct": "labels"}
    jobs = {f"hidden, {loss}": (Hidden(loss), kind) for loss, kind in kinds.items()}
    jobs |= {
        "hidden, full covariance": (Hidden(losses.Gaussian("full")), "columns"),
        "hidden, switching mean": (Hidden(losses.SwitchingMean()), "numbers"),
        "hidden, vb": (Hidden(method="vb"), "numbers"),
        "hidden, Ising": (Hidden(potential=thermo.Ising()), "numbers"),
        "direct, long-range potential": (Hidden("direct", potential=thermo.LongRange()), "bits"),
    }
    chains_by_name = {"categorical": ("auto", "labels"), "birth-death": (models.BirthDeath(), "walk")}
    chains_by_name |= {"AR(1)": ("auto", "numbers"), "VAR(1)": ("auto", "columns")}
    for name, (model, kind) in chains_by_name.items():
        for family in "beta", "gaussian", "meanfield", "exact":
            jobs[f"{name}, {family}"] = Observed(family=family, model=model), kind
    jobs |= {"auto on whole numbers": (Observed(), "counts"), "calibrated alpha": (Observed("calibrate"), "numbers")}
    jobs["grid search, 4 alphas by 5 folds"] = GridSearchCV(Observed(), {"alpha": [0.1, 0.3, 0.5, 1]}), "labels"
    for name, (estimator, kind) in jobs.items():
        row(f"fit: {name}", [partial(estimator.fit, data(kind, n_steps)) for n_steps in SIZES])
    spare = Hidden(n_components=3)
    row("fit: a spare state, 300 and 3,000 steps", [partial(spare.fit, data("numbers", n)) for n in (300, 3000)])


def queries():
    for name, make, kind in (
        ("hidden", Hidden, "numbers"),
        ("categorical", Observed, "labels"),
        ("AR(1)", Observed, "numbers"),
    ):
        fitted = [(make().fit(x), x) for x in (data(kind, n_steps) for n_steps in SIZES)]
        for method in "predict", "predict_proba", "transform", "score", "loss_bound":
            if hasattr(fitted[0][0], method):
                row(f"{method}: {name}", [partial(getattr(model, method), x) for model, x in fitted])
        row(f"forecast 10 steps: {name}", [partial(model.forecast, x, 10) for model, x in fitted])
        row(f"sample: {name}", [partial(model.sample, len(x)) for model, x in fitted])


def mathematics():
    draws = [np.random.default_rng(0).dirichlet(np.ones(size), (1000, size)) for size in (3, 30)]
    for function in chains.stationary, chains.spectral_gap, partial(chains.hitting_time, target=0):
        row(
            f"{getattr(function, 'func', function).__name__}: 1,000 chains of 3, 30 states",
            [partial(function, p) for p in draws],
        )
    truths = [chains.FiniteChain(sticky(size)) for size in (3, 30)]
    row(
        "renyi over 10^6 steps: the same",
        [partial(chains.FiniteChain(p).renyi, q, 10**6) for p, q in zip(draws, truths, strict=True)],
    )
    families = [thermo.LongRange(depth) for depth in (4, 16)]
    row(
        "Gibbs measure: depth 4, 16",
        [partial(family.measure, thermo.Shift(2), coupling=0.5, decay=0.5, field=0.1) for family in families],
    )


print(f"{'steps':44}" + "".join(f"{n_steps:12,}" for n_steps in SIZES))
with warnings.catch_warnings(action="ignore"):
    fits()
    queries()
    mathematics()
