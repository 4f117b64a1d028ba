"""How often the interval of `inspection.compare` covers the true expected lead, and how wide it is.

Each case simulates leads (n_runs, n_steps). It also gives the values that a lead can take, and for each run their
mean conditional probabilities, from which the truth follows exactly: with the interval's caps, and with none.
"""

from itertools import product

import numpy as np
from scipy import stats

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov
from skmarkov.inspection import Comparison

N_RUNS = 1000
LENGTHS = 20, 200, 2000
GRID = np.sinh(np.linspace(-12, 12, 4001))


def walk(laws, n_steps, n_runs, rng):
    """Paths (n_runs, 2 + n_steps) of order 2, whose law (K, K, K) at step t is ``laws(t / n_steps)``."""
    paths = np.zeros((n_runs, 2 + n_steps), int)
    for t in range(n_steps):
        edges = laws(t / n_steps)[paths[:, t], paths[:, t + 1]].cumsum(1)
        paths[:, t + 2] = (rng.random((n_runs, 1)) > edges[:, :-1]).sum(1)
    return paths


def labels(a, b, laws):
    """Fit two chains to 2,000 steps under the first of `laws`; return the simulator of their leads."""
    size = len(laws(0))
    training = walk(lambda _: laws(0), 2000, 1, np.random.default_rng(0))[0]
    words = np.array(list(product(range(size), repeat=3)))[..., None]
    first, second = (model.set_params(model="categorical").fit(training).score_steps(words)[:, 2] for model in (a, b))
    table = (first - second).reshape(size, size, size)

    def simulate(n_steps, rng):
        paths = walk(laws, n_steps, N_RUNS, rng)
        chances = np.zeros((N_RUNS, *table.shape))
        for t in range(n_steps):
            context = paths[:, t], paths[:, t + 1]
            chances[np.arange(N_RUNS), *context] += laws(t / n_steps)[context] / n_steps
        return table[paths[:, :-2], paths[:, 1:-1], paths[:, 2:]], table.ravel(), chances.reshape(N_RUNS, -1)

    return simulate


def tails(df):
    """A Student-t fit against a Gaussian one, on independent Student-t values."""
    law = stats.t(df)
    training = law.rvs((2000, 1), random_state=0)
    a, b = (GibbsPosteriorSFT(loss, n_components=1, random_state=0).fit(training) for loss in ("student_t", "gaussian"))
    curve = a.score_steps(GRID[:, None]) - b.score_steps(GRID[:, None])

    def simulate(n_steps, rng):
        return np.interp(law.rvs((N_RUNS, n_steps), random_state=rng), GRID, curve), curve, cells(law)

    return simulate


def bursts(n_steps, rng):
    """N(0, 1) against N(0, 2), on data whose deviation doubles after a value beyond 1.5."""
    x = np.zeros((N_RUNS, n_steps + 1))
    for t in range(n_steps):
        x[:, t + 1] = rng.normal(0, 1 + (abs(x[:, t]) > 1.5))
    wild = np.mean(abs(x[:, :-1]) > 1.5, axis=1, keepdims=True)
    chances = (1 - wild) * cells(stats.norm(0, 1)) + wild * cells(stats.norm(0, 2))
    return np.log(2) / 2 - x[:, 1:] ** 2 / 4, np.log(2) / 2 - GRID**2 / 4, chances


def cells(law):
    return law.pdf(GRID) * np.gradient(GRID)


def main():
    early, late = np.random.default_rng(1).dirichlet(np.full(4, 2), (2, 4, 4))
    plain = np.broadcast_to(early[0], (4, 4, 4))
    sticky = np.broadcast_to([[0.998, 0.002], [0.002, 0.998]], (2, 2, 2))
    hasty = TemperedVBMarkov(fixed={"transition": [[0.97, 0.03], [0.03, 0.97]]})
    cases = {
        "order 2 against 1, truth 2": labels(TemperedVBMarkov(order=2), TemperedVBMarkov(), lambda _: early),
        "order 2 against 1, truth 1": labels(TemperedVBMarkov(order=2), TemperedVBMarkov(), lambda _: plain),
        "alpha 1 against 0.5": labels(TemperedVBMarkov(alpha=1), TemperedVBMarkov(), lambda _: plain),
        "drifting truth": labels(TemperedVBMarkov(order=2), TemperedVBMarkov(), lambda t: early + t * (late - early)),
        "one move in 500 steps": labels(TemperedVBMarkov(), hasty, lambda _: sticky),
        "bursts of variance": bursts,
        "Student against Gaussian, t(5)": tails(5),
        "Student against Gaussian, t(3)": tails(3),
    }
    print(f"{'':32} steps  covers  with no cap  normal covers  median width / normal")
    for (name, simulate), n_steps in product(cases.items(), LENGTHS):
        leads, values, chances = simulate(n_steps, np.random.default_rng(n_steps))
        low, high, behind, ahead = np.transpose([run.interval() + run.caps() for run in map(Comparison, leads)])
        truth = chances @ values
        floored = (chances * np.maximum(values, behind[:, None])).sum(1)
        capped = (chances * np.minimum(values, ahead[:, None])).sum(1)
        reach = 1.96 * stats.sem(leads, axis=1)
        covers = np.mean((low <= floored) & (capped <= high))
        covers_plain = np.mean((low <= truth) & (truth <= high))
        normal_covers = np.mean(abs(leads.mean(1) - truth) <= reach)
        ratio = np.median((high - low) / (2 * reach + 1e-12))
        print(f"{name:32} {n_steps:5} {covers:7.1%} {covers_plain:12.1%} {normal_covers:14.1%} {ratio:22.3g}")


if __name__ == "__main__":
    main()
