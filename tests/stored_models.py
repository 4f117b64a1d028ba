"""Small fits that between them use every class that a pickle can hold. Run this file to store a new format."""

import gzip
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses, models, parameters, thermo
from skmarkov._storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "stored"


def log_density(x_next, x, slope):
    return stats.norm.logpdf(x_next, slope * x)


def sample(x, rng, slope):
    return rng.normal(slope * x)


def distance(params, symbols, y):
    return abs(y - params["gain"][:, None, None] * symbols)


def repeats(words):
    return words[:, :1] == words[:, 1:]


def echo(params, words):
    return 3 * words[:, 1] + params["echo"][:, None] * words[:, 0]


def runs(params, words):
    return np.outer(params["reward"], np.ptp(words, axis=1) == 0)


class Waiting(losses.Loss):
    def parameters(self, setting):
        self.units_ = parameters.Units.of(setting.values)
        return {"mean": parameters.Positive((len(setting.symbols),), self.units_.spread, dims=("symbol",))}

    def evaluator(self, params):
        mean = params["mean"].T
        return lambda rows: np.nan_to_num(rows[:, :1, :1] / mean + np.log(mean))


class Weather(models.CategoricalChain):
    def describe(self):
        return "the weather"


def fits():
    rng = np.random.default_rng(0)
    z = np.tile(np.repeat([0, 1], 10), 3)
    x, counts, labels = rng.normal(3.0 * z)[:, None], rng.poisson(2 + 8 * z), np.array(["dry", "wet"])[z]
    wide, walk = np.c_[x, rng.normal(x)], np.cumsum(rng.choice([-1, 1], 60))
    kernel = models.Kernel(log_density, {"slope": stats.uniform(-1, 2)}, sample)
    observed = {
        "categorical": ({"order": 2, "reference": 3}, labels),
        "birth-death": ({"model": "birth_death"}, walk),
        "auto": ({}, counts),
        "AR": ({"order": 2, "initial": "stationary"}, x),
        "AR, gaussian": ({"family": "gaussian", "prior": {"scale": stats.gamma(2)}}, x),
        "AR, exact": ({"family": "exact", "fixed": {"intercept": 0, "scale": 1}}, x),
        "VAR": ({}, wide),
        "labels, meanfield": ({"family": "meanfield"}, labels),
        "kernel": ({"model": kernel}, x),
        "subclass": ({"model": Weather(["wet", "dry", "snow"], [("dry", "snow")])}, labels),
        "Dirichlet prior": ({"prior": {"transition": stats.dirichlet([2, 3])}, "initial": "stationary"}, labels),
        "fixed entries": ({"fixed": {"transition": [[0.8, 0.2], [np.nan, np.nan]]}}, labels),
        "long frame": ({"sequence_column": "id"}, pd.DataFrame({"id": np.arange(60) % 3, "sky": labels})),
        "calibrated": ({"alpha": "calibrate"}, x),
    }
    hidden = {
        **{loss: ({"loss": loss}, x) for loss in ("gaussian", "student_t", "squared", "absolute", "huber")},
        "autoregressive": ({"loss": "autoregressive", "initial": "learn"}, x),
        "switching mean": ({"loss": losses.SwitchingMean()}, x),
        "full, vb": ({"loss": losses.Gaussian("full"), "method": "vb"}, wide),
        "columns": (
            {"loss": losses.ByColumns([("a", "poisson", [0]), ("b", "categorical", [1])])},
            np.c_[counts, z],
        ),
        "forbidden": ({"loss": "zero_one", "forbidden": [("dry", "wet", "dry")], "beta": 2}, labels),
        "Ising": ({"loss": "direct", "potential": thermo.Ising()}, z),
        "long range": ({"loss": "direct", "potential": thermo.LongRange(3)}, z),
        "features": ({"loss": "direct", "potential": thermo.Linear(repeats, 2)}, z),
        "finite prior": ({"loss": distance, "prior": {"gain": stats.randint(1, 5)}}, x),
        "observed": ({"loss": losses.Observed(echo, {"echo": stats.uniform(0, 1)}, 2, losses.Gaussian(tied=True))}, x),
        "own potential": ({"loss": "direct", "potential": thermo.Custom(runs, {"reward": stats.norm()}, 3)}, z),
        "subclass": ({"loss": Waiting()}, abs(x)),
        "listed prior": ({"loss": distance, "prior": {"gain": stats.rv_discrete(values=([1, 3], [0.5, 0.5]))}}, x),
        "Wishart prior": (
            {"loss": losses.Gaussian("full"), "prior": {"covariance": stats.invwishart(4, np.eye(2))}},
            wide,
        ),
    }
    load = rng.normal(size=60)
    people = pd.DataFrame({"id": np.arange(60) // 10, "sky": np.where(rng.random(60) < 0.2, "wet", labels)})
    visits = people.assign(years=np.cumsum(rng.uniform(0.2, 1, 60)))
    queue = visits[["years"]].assign(waiting=abs(np.arange(60) % 10 - 5))
    cohort = {"sequence_column": "id"}
    timed = cohort | {"time_column": "years"}
    driven = pd.DataFrame({"level": x[:, 0], "load": load})
    holes = np.where(np.arange(60)[:, None] % 20 == 7, np.nan, x)
    shared = {
        "covariates": (cohort | {"covariates": ["load"]}, people.assign(load=load)),
        "visits": (timed, visits),
        "clusters": (cohort | {"n_clusters": 2}, people),
    }
    observed |= shared | {
        "queue": ({"model": "birth_death", "time_column": "years", "exact": "all"}, queue),
        "tree": ({"order": "auto"}, labels),
        "forecast risk": ({"risk": "forecast"}, labels),
        "words": ({"order": 2}, rng.zipf(1.5, 60).astype(str)),
        "refuted": ({}, np.tile(["dry", "dry", "wet", "wet"], 60)),
        "AR, gaps": ({}, holes),
        "AR, covariates": ({"covariates": ["load"]}, driven),
        "emission": ({"model": losses.Gamma()}, abs(x)),
        "potential": ({"model": thermo.Ising()}, z),
    }
    hidden |= {name: (settings | {"loss": "direct"}, X) for name, (settings, X) in shared.items()}
    hidden |= {
        **{loss: ({"loss": loss}, abs(x)) for loss in ("gamma", "lognormal", "von_mises")},
        "beta": ({"loss": "beta"}, special.expit(x - 1.5)),
        "bernoulli": ({"loss": "bernoulli"}, z[:, None]),
        "multinomial": ({"loss": "multinomial"}, np.c_[counts, counts[::-1]]),
        "zero-inflated": ({"loss": losses.ZeroInflated("negative_binomial")}, counts[:, None]),
        "mixture": ({"loss": losses.Mixture()}, x),
        "distribution": ({"loss": losses.Distribution(stats.laplace, {"loc": stats.norm(0, 5)})}, x),
        "regression": ({"loss": losses.Regression("gaussian", ["load"])}, driven),
        "durations": ({"duration": "negative_binomial"}, x),
        "auto": ({"n_components": "auto"}, x),
    }
    for name, (settings, X) in observed.items():
        yield f"observed {name}", TemperedVBMarkov(random_state=0, **settings).fit(X), X
    gapped = np.where(np.arange(60) % 20 == 7, None, labels)
    yield "observed gaps", TemperedVBMarkov().fit(gapped), labels  # format 1 did not predict across a gap
    for name, (settings, X) in hidden.items():
        yield f"hidden {name}", GibbsPosteriorSFT(min_ess=20, random_state=0, **settings).fit(X), X


def plain(X):
    """Keep pandas's own pickles, which may not last, out of the file."""
    return X.to_dict("list") if isinstance(X, pd.DataFrame) else X


def results(model, X):
    """What a stored model must go on giving. None of it draws random numbers, whose streams may change."""
    means = {f"mean of {name}": model.posterior_[name].mean() for name in model.posterior_}
    methods = ["predict", "predict_proba", "transform", "score_steps"]
    answers = {method: getattr(model, method)(X) for method in methods if hasattr(model, method)}
    return {"risk_bound_": model.risk_bound_, "certificate_": model.certificate_.terms, **means, **answers}


def continued(model, X):
    """What it must give once it has seen `X` again, as more rows of the same sequences."""
    if not hasattr(model, "partial_fit"):
        return {}
    model.partial_fit(X.assign(years=X["years"] + 100) if model.time_column else X)
    means = {f"mean of {name}": model.posterior_[name].mean() for name in model.posterior_}
    return {"n_steps": model.certificate_.n_steps, "elbo_": model.elbo_, "score": model.score(X), **means}


def store():
    with warnings.catch_warnings(action="ignore"):
        entries = {
            name: (pickle.dumps(model), plain(X), results(model, X), continued(model, X)) for name, model, X in fits()
        }
    with gzip.open(FOLDER / f"format_{FORMAT_VERSION}.pickle.gz", "xb") as file:  # never over a released one
        pickle.dump(entries, file)


if __name__ == "__main__":
    import stored_models  # so that the pickles name its functions by this module, not by __main__

    stored_models.store()
