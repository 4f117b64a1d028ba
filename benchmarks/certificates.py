"""How often the certificates and intervals of TemperedVBMarkov are right, and how tight they are.

Every risk is computed exactly from the true chain. Give the number of runs for each row as an argument; the default
of 500 takes several minutes on one core.
"""

import sys
from functools import partial

import numpy as np
from scipy import signal, special, stats

from skmarkov import TemperedVBMarkov
from skmarkov.chains import AR1Chain, FiniteChain, RecurrentBirthDeathChain, birth_death_transition
from skmarkov.models import BirthDeath, CategoricalChain

LENGTHS = 20, 200, 2000, 20_000
KNOWN_NOISE = {"intercept": 0, "scale": 1}
THREE_STATES = np.array([[0.8, 0.15, 0.05], [0.3, 0.4, 0.3], [0.1, 0.2, 0.7]])
NODES, WEIGHTS = special.roots_hermitenorm(10)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def seven_states(birth):
    return FiniteChain(birth_death_transition(birth, 7))


# name: (settings of the fit, the unknown, its true value, the exact chain at a value, rows that show the kind of data)
PROBLEMS = {
    "birth-death on 0..6": ({"model": BirthDeath(0, 6)}, "birth", 0.35, seven_states, [3]),
    "recurrent birth-death": ({"model": BirthDeath(0, None, True)}, "birth", 0.35, RecurrentBirthDeathChain, [3]),
    "AR(1), known noise": ({"fixed": KNOWN_NOISE}, "coef", 0.5, AR1Chain, [[0.5]]),
    "3 labels": ({"model": CategoricalChain([0, 1, 2])}, "transition", THREE_STATES, FiniteChain, [0]),
}


def nats(fitted):
    return fitted.risk_bound_ * fitted.certificate_.n_steps


def weighted_values(fitted, name, rng):
    """Return a quadrature rule for one number, or draws of a matrix."""
    if name == "transition":
        return fitted.posterior_.sample(100, rng)[name], np.full(100, 0.01)
    law = fitted.posterior_[name]
    return law.loc + law.scale * stats.beta.ppf(stats.norm.cdf(NODES), law.a, law.b), WEIGHTS


def well_specified(problem, initial, n_steps, rng):
    settings, name, truth, as_chain, rows = PROBLEMS[problem]
    fixed = {**settings.get("fixed", {}), name: truth}
    known = TemperedVBMarkov(initial=initial, **{**settings, "fixed": fixed}).fit(rows)
    while True:
        X = known.sample(n_steps + 1, rng)
        fitted = TemperedVBMarkov(initial=initial, **settings).fit(X)
        values, weights = weighted_values(fitted, name, rng)
        start = X[0, 0] if initial == "given" else "stationary"
        yield nats(fitted), weights @ as_chain(values).renyi(as_chain(truth), n_steps, start=start)


def autoregression(noise, coef):
    return signal.lfilter([1], np.r_[1, -np.asarray(coef)], noise)[:, None]


def unknown_noise(n_steps, rng):
    """AR(1) with everything unknown, judged by its one-step forecasts."""
    while True:
        x = autoregression(rng.normal(size=n_steps + 1), [0.5])
        fitted = TemperedVBMarkov().fit(x)
        draws = fitted.posterior_.sample(200, rng)
        slope, shift, both = draws["coef"][:, 0] - 0.5, draws["intercept"], draws["scale"] ** 2 + 1
        squares = shift**2 + 2 * shift * slope * x[:-1].mean() + slope**2 * (x[:-1] ** 2).mean()
        yield nats(fitted), n_steps * np.mean(squares / both / 2 + np.log(both / 2 / draws["scale"]))


def rare_labels(n_steps, rng):
    """Independent labels from Zipf's law, most of which are never seen."""
    law = 1 / np.arange(1, 100_001) / np.sum(1 / np.arange(1, 100_001))
    while True:
        x = rng.choice(len(law), n_steps + 1, p=law)
        fitted = TemperedVBMarkov(model="categorical").fit(x)
        affinities = np.sqrt(fitted.posterior_.sample(10, rng)["transition"] * law[fitted.states_]).sum(2)
        yield nats(fitted), -2 * np.log(affinities).mean(0)[np.searchsorted(fitted.states_, x[:-1])].sum()


def long_memory(memory, order=2):
    """Return the rows of a chain on two labels in which the oldest label of the context tilts the next by `memory`."""
    first = np.tile([0.6, 0.4], 2 ** (order - 1)) + memory * np.repeat([1, -1], 2 ** (order - 1))
    return np.c_[first, 1 - first]


def on_words(rows, order):
    """Return chains on two labels, of this order or less, as chains on words of `order` labels."""
    size = 2**order
    rows = np.concatenate([rows] * (size // rows.shape[-2]), axis=-2)
    return FiniteChain(np.tile(rows, size // 2) * np.tile(np.eye(size // 2).repeat(2, axis=1), (2, 1)))


def simulator(rows, order):
    return TemperedVBMarkov(order=order, model=CategoricalChain(range(rows.shape[1])), fixed={"transition": rows}).fit(
        [0]
    )


def order_search(is_naive, rng, n_steps=6000):
    """Choose among the orders 1 to 5 by the ELBO, when the fifth lag matters so little that 1 mostly wins."""
    rows = long_memory(0.075, 5)
    known, search = simulator(rows, 5), {"model": CategoricalChain([0, 1]), "reference": 5, "confidence": 0.99}
    while True:
        X = known.sample(n_steps + 5, rng)
        best = max((TemperedVBMarkov(order=k, **search).fit(X) for k in range(1, 6)), key=lambda each: each.elbo_)
        if is_naive:
            best.set_params(reference=None, confidence=0.95).fit(X)
        fitted, start = on_words(best.posterior_.sample(10, rng)["transition"], 5), X[:5, 0] @ [16, 8, 4, 2, 1]
        yield nats(best), fitted.renyi(on_words(rows, 5), n_steps, start=start).mean()


def auto_model(is_naive, rng, n_steps=6000):
    """A walk whose birth probability varies so little that model="auto" mostly takes it for constant."""
    tilt = 0.07 * np.array([0, 1, -1, 1, -1, 1, 0])[:, None] * (np.eye(7, k=1) - np.eye(7, k=-1))
    truth = birth_death_transition(0.5, 7) + tilt
    known = simulator(truth, 1)
    while True:
        X = known.sample(n_steps + 1, rng)
        fitted = TemperedVBMarkov().fit(X)
        is_walk = isinstance(fitted.model_, BirthDeath)
        if is_naive and is_walk:
            fitted = TemperedVBMarkov(model=fitted.model_).fit(X)
        values, weights = weighted_values(fitted, "birth" if is_walk else "transition", rng)
        chains = seven_states(values) if is_walk else FiniteChain(values)
        yield nats(fitted), weights @ chains.renyi(FiniteChain(truth), n_steps, start=X[0, 0])


def one_step_loss(n_steps, rng):
    """`loss_bound` for a chain of order 1 fitted to one of order 2, in nats a step."""
    rows = long_memory(0.2)
    known = simulator(rows, 2)
    while True:
        x = known.sample(n_steps + 1, rng)[:, 0]
        fitted = TemperedVBMarkov(model="categorical", random_state=rng).fit(x)
        losses = -np.log(fitted.posterior_.sample(500, rng)["transition"]).mean(0)
        yield float(fitted.loss_bound(x)), (rows[2 * x[:-2] + x[1:-1]] * losses[x[1:-1]]).sum(1).mean()


def report_bound(name, n_steps, runs, n_runs):
    bounds, risks = np.array([next(runs) for _ in range(n_runs)]).T
    risk, bound = np.quantile(risks, 0.95), np.median(bounds)
    print(
        f"{name:40} {n_steps:7,} {np.mean(bounds >= risks):8.1%} {risk:8.4g} {bound:8.4g} {bound / risk:6.2f}",
        flush=True,
    )


def arch_path(rng):
    noise = [0.0]
    for z in rng.normal(size=3000).tolist():
        noise.append(z * (0.5 + 0.45 * noise[-1] ** 2) ** 0.5)
    return autoregression(noise, [0.3])


def report_calibration(name, simulate, parameter, truth, n_runs):
    hits, alphas = [], []
    for _ in range(n_runs):
        X = simulate()
        fits = [TemperedVBMarkov(alpha).fit(X) for alpha in (1, 0.5, "calibrate")]
        ends = np.array([np.reshape(each.posterior_[parameter].interval(), (2, -1))[:, 0] for each in fits])
        hits.append((ends[:, 0] < truth) & (truth < ends[:, 1]))
        alphas.append(fits[-1].alpha_)
    print(f"{name:40}", *(f"{share:9.1%}" for share in np.mean(hits, axis=0)), f"{np.median(alphas):9.2f}", flush=True)


def report_forecasts(alpha, n_rows, n_runs, rng):
    hits = []
    for _ in range(n_runs):
        first, *others = (autoregression(rng.normal(size=n), [0.6, 0.2]) for n in (n_rows, *[40] * 10))
        forecasts = TemperedVBMarkov(alpha, order=2).fit(first).forecast([x[:-10] for x in others], 10, rng)
        for forecast, x in zip(forecasts, others, strict=True):
            low, high = forecast.interval(0.9)
            hits.append(((low < x[-10:]) & (x[-10:] < high))[[0, 9], 0])
    print(f"{f'AR(2), {n_rows} rows, alpha={alpha}':40}", *(f"{share:9.1%}" for share in np.mean(hits, axis=0)))


def certificates(n_runs, rng):
    print(f"{'95% certificates, in total nats':40} {'steps':>7} {'holds':>8} {'risk 95%':>8} {'bound':>8} {'ratio':>6}")
    for problem in PROBLEMS:
        for initial in ("given", "stationary") if problem != "3 labels" else ("given",):
            for n_steps in LENGTHS:
                report_bound(f"{problem}, {initial}", n_steps, well_specified(problem, initial, n_steps, rng), n_runs)
    for n_steps in LENGTHS:
        report_bound("AR(1), all unknown", n_steps, unknown_noise(n_steps, rng), n_runs)
    for n_steps in LENGTHS[:2]:
        report_bound("100,000 labels, Zipf's law", n_steps, rare_labels(n_steps, rng), n_runs)
    for name, n_steps, runs in ("model='auto'", 6000, auto_model), ("search over order", 6000, order_search):
        report_bound(name, n_steps, runs(False, rng), n_runs)
        report_bound(f"{name}, own supremum", n_steps, runs(True, rng), n_runs)
    for n_steps in LENGTHS[1:]:
        report_bound("loss_bound, wrong order, nats a step", n_steps, one_step_loss(n_steps, rng), n_runs)


def intervals(n_runs, rng):
    print(f"\n{'95% intervals, 3,000 steps':40} {'alpha=1':>9} {'0.5':>9} {'calibrate':>9} {'its alpha':>9}")
    wrong, right = (partial(simulator(long_memory(memory), 2).sample, 3000, rng) for memory in (0.3, 0))
    report_calibration("AR(1), ARCH noise", partial(arch_path, rng), "coef", 0.3, 2 * n_runs)
    report_calibration("order 1 for order 2", wrong, "transition", 0.75, 2 * n_runs)
    report_calibration("AR(1), right", lambda: autoregression(rng.normal(size=3000), [0.3]), "coef", 0.3, 2 * n_runs)
    report_calibration("order 1, right", right, "transition", 0.6, 2 * n_runs)

    print(f"\n{'90% forecast intervals':40} {'1 step':>9} {'10 steps':>9}")
    for alpha in 0.5, 1:
        for n_rows in 50, 200, 2000:
            report_forecasts(alpha, n_rows, n_runs, rng)


if __name__ == "__main__":
    for table in certificates, intervals:
        table(int(sys.argv[1]) if len(sys.argv) > 1 else 500, np.random.default_rng(0))
