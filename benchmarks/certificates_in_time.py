"""How often the certificates of chains with covariates and in continuous time are true, and how tight they are.

Every risk is that of the one-step forecasts, computed from the true chain. Give the number of runs as an argument.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import expit, logit, roots_legendre

from skmarkov import TemperedVBMarkov

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import multistate as truth

N_DRAWS = 100
NODES, WEIGHTS = roots_legendre(20)


def with_covariates(n_rows, rng):
    frame = truth.switches(n_rows, rng)
    fitted = TemperedVBMarkov(model="categorical", covariates="dose").fit(frame)
    draws = fitted.posterior_.sample(N_DRAWS, rng)
    states, doses = frame["state"].to_numpy()[:-1], frame["dose"].to_numpy()[:-1]
    effects = draws["transition_effect"][:, states, 1 - states, 0] * (doses - frame["dose"].mean())
    ours = expit(logit(draws["transition"][:, states, 1 - states]) + effects)
    theirs = truth.chance_of_switching(doses)
    return fitted, -2 * np.log(np.sqrt(ours * theirs) + np.sqrt((1 - ours) * (1 - theirs))).sum(1).mean()


def illness_law(state, span, falling_ill, dying):
    """Return the chances of being well and ill at the next visit, and then of dying at each node before it."""
    times = span * np.append((NODES + 1) / 2, 1)
    well = np.exp(-falling_ill * times) * (state == "well")
    ill = np.exp(-dying * times)
    if state == "well":
        ill = falling_ill * (well - ill) / (dying - falling_ill)
    return np.concatenate([well[..., -1:], ill[..., -1:], dying * ill[..., :-1] * WEIGHTS * span / 2], axis=-1)


def with_deaths(n_rows, rng):
    visits = truth.cohort(n_rows // 4, rng)
    fitted = TemperedVBMarkov(model=truth.ILLNESS, exact="dead", **truth.ROLES).fit(visits)
    rates = fitted.posterior_.sample(N_DRAWS, rng)["intensity"]
    left = visits[visits.duplicated("patient", keep="last")]
    steps = Counter((state, truth.next_visit(time, state) - time) for time, state in left[["time", "state"]].to_numpy())
    risk = 0.0
    for step, count in steps.items():
        ours = illness_law(*step, rates[:, 0, 1:2], rates[:, 1, 2:])
        risk -= 2 * count * np.log(np.sqrt(ours * illness_law(*step, truth.FALLING_ILL, truth.DYING)).sum(1)).mean()
    return fitted, risk


def whole_history(n_rows, rng):
    history = truth.histories(n_rows, rng)
    fitted = TemperedVBMarkov(model="categorical", exact="all", time_column="time").fit(history)
    rates = np.maximum(fitted.posterior_.sample(N_DRAWS, rng)["intensity"], 0)
    affinities = np.sqrt(rates * truth.LEAVING[:, None] / 2).sum(2) * 2 / (rates.sum(2) + truth.LEAVING)
    return fitted, -2 * np.log(affinities).mean(0)[history["state"].to_numpy()[:-1]].sum()


def main(n_runs):
    rng = np.random.default_rng(0)
    print(f"{'95% certificates':20}{'rows':>7}{'held':>8}{'refuted':>9}{'bound / 95th percentile of the risk':>38}")
    for run in with_covariates, with_deaths, whole_history:
        for n_rows in 200, 2000:
            fits, risks = zip(*(run(n_rows, rng) for _ in range(n_runs)), strict=True)
            bounds = np.array([each.risk_bound_ * each.certificate_.n_steps for each in fits])
            held, refuted = np.mean(bounds >= risks), np.mean([each.certificate_.refuted for each in fits])
            ratio = np.median(bounds) / np.quantile(risks, 0.95)
            print(f"{run.__name__:20}{n_rows:7,}{held:8.0%}{refuted:9.0%}{ratio:38.1f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
