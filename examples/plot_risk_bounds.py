"""
How far above the true risk are the bounds?
===========================================

For each of the paper's three chains we simulate paths, fit the tempered posterior, and compute its true risk: the
Rényi divergence from the true chain, averaged over the posterior. The certificate sees only the data. Theorem 2.1 is
told the true parameter. Both hold with 95% confidence, so the line to compare them with is the risk's 95th percentile.
All three fall about as 1/n, and the certificate is the nearer by far.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from skmarkov import TemperedVBMarkov, chains
from skmarkov.bounds.oracle import best_oracle_terms, oracle_bound
from skmarkov.models import BirthDeath


def seven_states(birth):
    return chains.FiniteChain(chains.birth_death_transition(birth, 7))


# title: (settings, the unknown, its true value, its prior, the exact chain, a first row)
PROBLEMS = {
    "Birth–death on 0, …, 6": ({"model": BirthDeath(0, 6)}, "birth", 0.35, stats.uniform(), seven_states, 3),
    "Recurrent birth–death": (
        {"model": BirthDeath(0, None, recurrent=True)},
        "birth",
        0.35,
        stats.uniform(0, 0.5),
        chains.RecurrentBirthDeathChain,
        1,
    ),
    "AR(1)": ({"fixed": {"intercept": 0, "scale": 1}}, "coef", 0.5, stats.uniform(-1, 2), chains.AR1Chain, 0.5),
}
LENGTHS = np.array([20, 100, 500, 2500])
rng = np.random.default_rng(0)


def curves(settings, name, value, prior, as_chain, first, initial, n):
    """Return the 95th percentile of the true risk, the median certificate and Theorem 2.1, in nats a step."""
    fixed = {**settings.get("fixed", {}), name: value}
    known = TemperedVBMarkov(initial=initial, **{**settings, "fixed": fixed}).fit([[first]])
    truth, risks, bounds = as_chain(value), [], []
    for _ in range(60):
        X = known.sample(n + 1, rng)
        fitted = TemperedVBMarkov(initial=initial, **settings).fit(X)
        draws = fitted.posterior_.spread(32)[name].ravel()
        risks.append(as_chain(draws).renyi(truth, n, start=X[0, 0] if initial == "given" else initial).mean() / n)
        bounds.append(fitted.risk_bound_)

    def moments(theta):
        start = first if initial == "given" else initial
        return truth.kl(as_chain(theta), n, start=start), truth.log_ratio_variance(as_chain(theta), n, start=start)

    return np.quantile(risks, 0.95), np.median(bounds), oracle_bound(best_oracle_terms(moments, value, prior)) / n


# %%
# The top row conditions on the first step, so the chain need not be stationary. The bottom row draws it from the
# invariant law and scores it.

fig, axes = plt.subplots(2, 3, figsize=(11, 6.5), sharex=True, sharey=True, layout="constrained")
styles = {"true risk, 95th percentile": "k.-", "certificate": "C0o-", "Theorem 2.1, given the truth": "C1s--"}
for row, initial in zip(axes, ("given", "stationary"), strict=True):
    for ax, (title, problem) in zip(row, PROBLEMS.items(), strict=True):
        lines = np.transpose([curves(*problem, initial, int(n)) for n in LENGTHS])
        for line, (label, style) in zip(lines, styles.items(), strict=True):
            ax.loglog(LENGTHS, line, style, label=label)
        ax.set_title(f"{title}, {initial} start", loc="left", fontsize="medium")
fig.supxlabel("steps")
fig.supylabel("nats a step")
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
plt.show()
