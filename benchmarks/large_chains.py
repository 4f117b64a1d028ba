"""Time the functions of `chains` beside deeptime's, and on chains of 100,000 states."""

import numpy as np
from common import duration, timed
from deeptime.markov.tools import analysis
from scipy import sparse

from skmarkov import chains


def walk(n_states):
    moves = sparse.diags_array([0.3, 0.3], offsets=[1, -1], shape=(n_states, n_states))
    return sparse.csr_array(moves + sparse.diags_array(1 - moves.sum(axis=1)))


def grid(side):
    return sparse.csr_array(sparse.kronsum(walk(side), walk(side)) / 2)


def tangle(n_states, degree=4):
    """A ring with random short cuts, which no order of elimination keeps sparse."""
    rng = np.random.default_rng(0)
    ends = np.c_[(np.arange(n_states) + 1) % n_states, rng.integers(n_states, size=(n_states, degree - 1))]
    weights = rng.dirichlet([3] * degree, n_states)
    return sparse.csr_array((weights.ravel(), (np.arange(n_states).repeat(degree), ends.ravel())))


OURS = {
    "stationary": chains.stationary,
    "hitting_time": lambda matrix: chains.hitting_time(matrix, 0),
    "committor": lambda matrix: chains.committor(matrix, 0, matrix.shape[0] - 1),
}
DEEPTIME = {
    "stationary": analysis.stationary_distribution,
    "hitting_time": lambda matrix: analysis.mfpt(matrix, [0]),
    "committor": lambda matrix: analysis.committor(matrix, [0], [matrix.shape[0] - 1]),
}
COMPARED = {
    "walk, 2,000 states, dense": lambda: walk(2000).toarray(),
    "walk, 10,000 states": lambda: walk(10_000),
    "grid, 10,000 states": lambda: grid(100),
    "no zeros, 1,000 states": lambda: np.random.default_rng(0).dirichlet(np.ones(1000), 1000),
}
LARGE = {"walk": lambda: walk(100_000), "grid": lambda: grid(317), "tangle": lambda: tangle(100_000)}

if __name__ == "__main__":
    for name, make in COMPARED.items():
        matrix = make()
        theirs = sparse.csr_matrix(matrix) if sparse.issparse(matrix) else matrix
        for call in OURS:
            if (name, call) == ("grid, 10,000 states", "committor"):  # deeptime's would outlast all the rest
                continue
            seconds, result = timed(lambda: OURS[call](matrix), 0.2)  # noqa: B023
            peer_seconds, peer_result = timed(lambda: DEEPTIME[call](theirs), 0.2)  # noqa: B023
            gap = np.abs(result - peer_result).max() / result.max()
            print(
                f"{name:28}{call:14}{duration(seconds):>9}  deeptime {duration(peer_seconds):>9}  differ by {gap:.0e}"
            )
    for name, make in LARGE.items():
        matrix = make()
        for call in "stationary", "committor":
            print(f"{name + ', 100,000 states':28}{call:14}{duration(timed(lambda: OURS[call](matrix), 0.01)[0]):>9}")  # noqa: B023
