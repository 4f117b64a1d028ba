"""Simulated data and a stopwatch, for all the timings."""

import time

import numpy as np


def sticky(n_states):
    """The chain that stays with probability 0.9, and otherwise moves to any other state."""
    return np.where(np.eye(n_states, dtype=bool), 0.9, 0.1 / (n_states - 1))


def hidden_states(n_steps, n_states, rng):
    """A path of `sticky`."""
    return np.cumsum((rng.random(n_steps) < 0.1) * rng.integers(1, n_states, n_steps)) % n_states


def locations(n_states):
    """Two noise deviations apart, so that neighbours overlap."""
    return 2.0 * np.arange(n_states) - n_states + 1


def regimes(n_steps, n_states=3, seed=0):
    """Unit noise around switching `locations`: (n_steps, 1)."""
    rng = np.random.default_rng(seed)
    return rng.normal(locations(n_states)[hidden_states(n_steps, n_states, rng)])[:, None]


def timed(call, budget=1.0):
    """Return the least seconds of a call, and its result, over about `budget` seconds.

    The first call may compile, so there is a second, unless the first takes half a minute.
    """
    times = []
    while (sum(times[1:]) < budget and len(times) < 200) and sum(times) < 30:
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


def duration(seconds):
    """Three digits, in a fitting unit."""
    factor, unit = next(
        (factor, unit)
        for factor, unit in [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
        if seconds * factor >= 0.9995
    )
    return f"{seconds * factor:.3g} {unit}"
