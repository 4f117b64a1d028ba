"""A whole posterior with covariates or in continuous time, against the point estimates of R and statsmodels.

R needs msm and depmixS4, which also supply the real data. Without `Rscript` on the path, only statsmodels is timed.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import duration, timed
from scipy.linalg import expm
from scipy.special import expit
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, datasets, inspection, losses, models

R_PROGRAM = """
suppressMessages({{library(msm); library(depmixS4)}}); data(speed); set.seed(1)
X <- {data}; write.csv(X, "{path}", row.names = FALSE)
Q <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), 0)
PROGRESSIVE <- rbind(c(0, .148, 0, .0171), c(0, 0, .202, .081), c(0, 0, 0, .126), 0)
E <- rbind(c(0, .1, 0, 0), c(.1, 0, .1, 0), c(0, .1, 0, 0), 0)
run <- function() {{ capture.output(m <- {call}); m }}
seconds <- system.time(m <- run())[["elapsed"]]
if (seconds < 5) seconds <- min(seconds, replicate(2, system.time(run())[["elapsed"]]))
cat(seconds, format(as.numeric(logLik(m)), digits = 10))
"""
MSM = "msm(state ~ years, subject = PTNUM, data = X, deathexact = 4, {})"
DEPMIX = "fit(depmix(rt ~ 1, data = X, nstates = 2, transition = ~ Pacc))"
ROLES = {"sequence_column": "PTNUM", "time_column": "years"}
RATES = np.array([[-0.17, 0.13, 0, 0.04], [0.23, -0.61, 0.34, 0.04], [0, 0.13, -0.44, 0.31], [0, 0, 0, 0]])


def in_r(call, data):
    """Return the seconds and log-likelihood of a call on `data`, a frame or an R expression, and that data."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "X.csv"
        if isinstance(data, pd.DataFrame):
            data.to_csv(path, index=False)
            data = f'read.csv("{path}")'
        program = R_PROGRAM.format(data=data, path=path, call=call)
        output = subprocess.run(["Rscript", "-e", program], check=True, capture_output=True, text=True).stdout
        return *map(float, output.split()[-2:]), pd.read_csv(path)


def report(job, peer, seconds, log_likelihood, estimator, X):
    ours, _ = timed(lambda: estimator.fit(X))
    best = inspection.maximum_likelihood(estimator, X).log_likelihood
    print(
        f"{job:32} {duration(ours):>8} {seconds / ours:5.1f} times {peer:12} log L {best:.3f} against "
        f"{log_likelihood:.3f}; converged {estimator.converged_}",
        flush=True,
    )


def responses(n_steps, rng):
    """Two speeds, between which a pay-off switches."""
    pay_off, is_slow = rng.normal(size=n_steps), [False]
    for value, uniform in zip(pay_off[1:], rng.random(n_steps), strict=False):
        is_slow.append(uniform < expit(2.5 + 2 * value if is_slow[-1] else -1 + 1.4 * value))
    # depmixS4 lets a row's covariates govern the move out of it, as we do.
    return pd.DataFrame({"rt": rng.normal(np.where(is_slow, 6.4, 5.5), 0.25), "Pacc": np.roll(pay_off, -1)})


def visits(n_subjects, rng, n_visits=6):
    """A panel that is seen at uneven times, until the visit after death."""
    gaps = rng.uniform(0.5, 2, (n_subjects, n_visits)) * (np.arange(n_visits) > 0)
    grid = np.round(gaps * 365).astype(int)
    edges = expm(RATES * np.arange(grid.max() + 1)[:, None, None] / 365).cumsum(2)
    states = np.zeros(grid.shape, int)
    for visit in range(1, n_visits):
        states[:, visit] = (rng.random((n_subjects, 1)) > edges[grid[:, visit], states[:, visit - 1]]).sum(1)
    subjects = np.arange(n_subjects).repeat(n_visits)
    X = pd.DataFrame(
        {"PTNUM": subjects, "years": grid.cumsum(1).ravel() / 365, "state": np.minimum(states.ravel(), 3) + 1}
    )
    return X[X.groupby("PTNUM")["state"].shift() != 4]


def against_statsmodels():
    X = datasets.load_filardo(as_frame=True).data.reset_index(drop=True)
    inputs = np.c_[np.ones(len(X) - 1), X["leading"][:-1]]
    peer = MarkovAutoregression(X["production"][1:].to_numpy(), 2, 4, switching_ar=False, exog_tvtp=inputs)
    seconds, result = timed(peer.fit)
    ours = GibbsPosteriorSFT(losses.SwitchingMean(4), covariates="leading", random_state=0)
    report("Filardo", "statsmodels", seconds, result.llf, ours, X)


def against_depmix(rng):
    ours = GibbsPosteriorSFT(covariates="Pacc", initial="learn", random_state=0)
    for job, data in ("response times", "speed"), ("one covariate, 20,000 steps", responses(20_000, rng)):
        *peer, X = in_r(DEPMIX, data)
        report(job, "depmixS4", *peer, ours, X[["rt", "Pacc"]])


def against_msm(rng):
    chain = models.CategoricalChain(forbidden=[(1, 3), (3, 1)])
    columns = ["PTNUM", "years", "state"]
    *peer, X = in_r(MSM.format("qmatrix = Q"), "cav")
    report("transplants", "msm", *peer, TemperedVBMarkov(model=chain, exact=4, **ROLES), X[columns])
    *peer, X = in_r(MSM.format("qmatrix = Q, covariates = ~ sex"), "cav")
    ours = TemperedVBMarkov(model=chain, exact=4, covariates="sex", **ROLES)
    report("transplants, by sex", "msm", *peer, ours, X[[*columns, "sex"]])
    *peer, X = in_r(MSM.format("qmatrix = PROGRESSIVE, ematrix = E, obstrue = firstobs"), "cav")
    free = np.nan
    readings = [[free, free, 0, 0], [free, free, free, 0], [0, free, free, 0], [0, 0, 0, 1]]
    barred = [(0, 2), *((i, j) for i in range(4) for j in range(i))]
    fixed = {"emission": readings, "initial": [1, 0, 0, 0]}
    ours = GibbsPosteriorSFT(
        "categorical", n_components=4, forbidden=barred, exact=3, fixed=fixed, random_state=0, **ROLES
    )
    report("transplants, misread", "msm", *peer, ours, X[columns].assign(state=X["state"].mask(X["firstobs"] == 1)))
    call = "msm(state ~ years, subject = PTNUM, data = X, qmatrix = Q, control = list(fnscale = 1e5, reltol = 1e-10))"
    *peer, X = in_r(call, visits(10_000, rng))
    report("10,000 subjects", "msm", *peer, TemperedVBMarkov(model=chain, **ROLES), X)


if __name__ == "__main__":
    against_statsmodels()
    if shutil.which("Rscript"):
        against_depmix(np.random.default_rng(0))
        against_msm(np.random.default_rng(0))
