"""A seeded suite of hidden Markov models whose best mode is hard to find."""

from typing import Any, NamedTuple

import numpy as np

from skmarkov import losses

SIZES = [2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 12, 15, 20]


class Problem(NamedTuple):
    """Sequences, each (n_steps, n_columns), with the loss and the parameters that made them."""

    sequences: list[np.ndarray]
    loss: Any
    truth: dict[str, np.ndarray]
    initial: str = "stationary"

    @property
    def n_states(self):
        return len(self.truth["transition"])


def draw_size(rng, least=2, most=20):
    return int(rng.choice([size for size in SIZES if least <= size <= most]))


def draw_chain(size, rng, stay=(0.8, 0.98)):
    """Stays of unlike lengths, and uneven or sparse moves around a cycle that reaches every state."""
    moves = rng.gamma(rng.choice([0.2, 2.0]), size=(size, size)) * (1 - np.eye(size))
    cycle = rng.permutation(size)
    moves[cycle, np.roll(cycle, 1)] += 0.3 * moves.sum(1)[cycle] + 1e-3
    stays = rng.uniform(*stay, size)
    return np.diag(stays) + (1 - stays[:, None]) * moves / moves.sum(1, keepdims=True)


def walk(transition, n_steps, rng, start=0):
    edges = transition.cumsum(1)[:, :-1]
    states = [start]
    for uniform in rng.random(n_steps - 1):
        states.append(edges[states[-1]].searchsorted(uniform))
    return np.array(states)


def draw_path(size, rng, stay=(0.8, 0.98), rows_each=(150, 400)):
    transition = draw_chain(size, rng, stay)
    return transition, walk(transition, size * rng.integers(*rows_each), rng)


def spaced(size, rng, gaps=(1.5, 5)):
    return rng.permutation(rng.uniform(*gaps, size).cumsum())[:, None]


def gaussian(transition, path, location, scale, rng):
    truth = {"transition": transition, "location": location, "scale": scale}
    return Problem([rng.normal(location[path], scale[path])], "gaussian", truth)


def levels(rng):
    """Up to 20 levels, of which some overlap; a quarter of the chains switch fast."""
    size = draw_size(rng, least=3)
    transition, path = draw_path(size, rng, (0.1, 0.6) if rng.random() < 0.25 else (0.8, 0.98))
    return gaussian(transition, path, spaced(size, rng), rng.uniform(0.6, 1.2, (size, 1)), rng)


def scales(rng):
    """Scales over five powers of ten: around one level, or each regime a few of its own scales from another."""
    size = draw_size(rng, most=10)
    transition, path = draw_path(size, rng)
    powers = rng.permutation(np.r_[0, 5, rng.uniform(0, 5, size - 2)])
    scale = 10 ** (powers[:, None] - 2)
    location = np.zeros((size, 1))
    for k in range(1, size if rng.random() < 0.7 else 0):
        location[k] = location[rng.integers(k)] + rng.choice([-1, 1]) * rng.uniform(3, 20) * scale[k]
    return gaussian(transition, path, location, scale, rng)


def rare(rng):
    """A regime with 0.3% to 2% of the rows, in one to three visits, among or beside the common ones."""
    n_common = draw_size(rng, most=5)
    n_steps = rng.choice([3000, 10_000, 30_000])
    common = draw_chain(n_common, rng)
    path = walk(common, n_steps, rng)
    n_visits = rng.integers(1, 4)
    length = max(int(n_steps * rng.uniform(0.003, 0.02) / n_visits), 15)
    for begin in rng.integers(n_steps - length, size=n_visits):
        path[begin : begin + length] = n_common
    entry = n_visits / n_steps
    transition = np.block(
        [
            [common * (1 - entry), np.full((n_common, 1), entry)],
            [np.full(n_common, 1 / length / n_common), 1 - 1 / length],
        ]
    )
    location = spaced(n_common, rng, (2.5, 4))
    location = np.vstack([location, rng.uniform(location.min() - 2, location.max() + 2)])
    scale = np.vstack([np.ones((n_common, 1)), rng.choice([0.05, 0.3, 4.0])])
    return gaussian(transition, path, location, scale, rng)


def labels(rng):
    """From 4 to 200 labels; half of the chains switch fast, as in text."""
    size = draw_size(rng, most=10)
    n_labels = max(rng.choice([4, 10, 27, 60, 200]), size + 1)
    transition, path = draw_path(size, rng, (0, 0.3) if rng.random() < 0.5 else (0.8, 0.98), (500, 1200))
    emission = rng.dirichlet(np.full(n_labels, rng.choice([0.1, 0.4])), size)
    shown = (emission.cumsum(1)[path, :-1] < rng.random((len(path), 1))).sum(1)
    truth = {"transition": transition, "emission": 0.999 * emission + 0.001 / n_labels}
    return Problem([shown[:, None]], losses.Categorical(np.arange(n_labels)), truth)


def counts(rng):
    """Rates from below 1 to the thousands, in one to three columns."""
    size = draw_size(rng, most=12)
    transition, path = draw_path(size, rng)
    roots = [spaced(size, rng, (0.5, 2)) ** rng.choice([1, 1.7]) for _ in range(rng.integers(1, 4))]
    rate = np.hstack(roots) ** 2 / 2
    return Problem([rng.poisson(rate[path])], "poisson", {"transition": transition, "rate": rate})


def columns(rng):
    """Two to eight columns in unlike units, of which some are only noise."""
    size = draw_size(rng)
    n_columns = rng.integers(2, 9)
    transition, path = draw_path(size, rng)
    matters = np.arange(n_columns) < rng.integers(2, n_columns + 1)
    units = 10 ** rng.uniform(-2, 3, n_columns)
    location = units * matters * rng.normal(0, 2, (size, n_columns))
    scale = units * np.exp(matters * rng.normal(0, 0.7, (size, n_columns)))
    return gaussian(transition, path, location, scale, rng)


def cohorts(rng):
    """Hundreds of sequences of 3 to 12 steps, which start in the first stage and mostly move on."""
    size = draw_size(rng, least=3, most=7)
    onward = np.eye(size) * 0.7 + np.eye(size, k=1) * 0.3
    onward[-1, -1] = 1
    transition = 0.99 * onward + 0.01 / size
    paths = [walk(transition, rng.integers(3, 13), rng) for _ in range(rng.integers(150, 500))]
    location = spaced(size, rng)
    scale = np.exp(rng.normal(0, 0.5, (size, 1)))
    start = 0.99 * np.eye(size)[0] + 0.01 / size
    truth = {"transition": transition, "initial": start, "location": location, "scale": scale}
    return Problem([rng.normal(location[path], scale[path]) for path in paths], "gaussian", truth, "learn")


def autoregressions(rng):
    """Regimes that differ in persistence and noise more than in level."""
    size = draw_size(rng, most=6)
    transition, path = draw_path(size, rng, (0.93, 0.99), (300, 600))
    coef = rng.permutation(np.linspace(-0.7, 0.95, size))
    scale = 10 ** rng.uniform(-1, 1, size)
    intercept = scale * rng.normal(0, 0.5, size)
    values = [0.0]
    for state, noise in zip(path, rng.normal(intercept[path], scale[path]), strict=True):
        values.append(coef[state] * values[-1] + noise)
    truth = {"transition": transition, "coef": coef[:, None], "intercept": intercept[:, None], "scale": scale[:, None]}
    return Problem([np.array(values)[:, None]], "autoregressive", truth)


KINDS = [levels, scales, rare, labels, counts, columns, cohorts, autoregressions]
HALVES = {"tuning": range(120), "held-out": range(120, 240)}


def problem(number):
    """Return the kind's name and the problem."""
    kind = KINDS[number % len(KINDS)]
    return kind.__name__, kind(np.random.default_rng(number))
