"""Independent proposals with the path summed out, which cross in one step what sweeps would take long over."""

import numpy as np

from skmarkov._hidden.labelling import Labelling
from skmarkov._hidden.sweeps import Chains, Trace
from skmarkov.inference.proposal import StudentMixture

_MAX_SIZE = 200
_INTERVAL = 2  # sweeps between jumps
_OFFERS = 4, 32  # to each chain at each jump: the more, the cheaper a pass
_CHEAP_WORK = 2 * 10**6  # edge updates
_JUDGED = 512  # draws on which the guide is tried


class Jumps:
    """Moves the chains to draws from a `guide`, which was fitted to the posterior in one labelling."""

    def __init__(self, chains: Chains, labelling: Labelling, guide: StudentMixture) -> None:
        self.chains = chains
        self.labelling = labelling
        self.guide = guide
        self.space = chains.completion.model.space
        self.log_density = labelling.restricted(chains.completion.model.log_posterior(chains.completion.data))
        self.n_calls = 0
        work = len(chains.completion.rows) * len(chains.completion.model.dynamics.edge) + 200 * self.space.size
        self.n_offers = int(np.clip(_CHEAP_WORK / (work * chains.count), *_OFFERS))

    @classmethod
    def if_useful(cls, chains: Chains, labelling: Labelling, trace: Trace, correlation_time: float) -> "Jumps | None":
        """Fit the guide to a trace. Return None if the chains would jump less often than they forget by sweeping."""
        space = chains.completion.model.space
        if space.size > _MAX_SIZE:
            return None
        points = chains.completion.charted(trace.points, trace.draws)
        is_held_out = np.arange(len(points)) % 4 == 3  # every fourth chain
        jumps = cls(chains, labelling, StudentMixture.fit(points[~is_held_out], chains.rng))
        judged = chains.rng.permutation(np.flatnonzero(is_held_out))[:_JUDGED]
        at_own = trace.log_partition[judged] + space.log_density(points[judged])
        at_own -= jumps.guide.log_density(points[judged])
        offers = jumps.guide.draw(len(judged), chains.rng)
        at_offers = jumps.log_density(offers) - jumps.guide.log_density(offers)
        acceptance = np.exp(np.minimum(at_offers - at_own[:, None], 0)).mean()
        if min(acceptance * jumps.n_offers, 1) / _INTERVAL * correlation_time < 1:
            return None
        return cls(chains, labelling, StudentMixture.fit(points, chains.rng))

    def offer(self) -> None:
        """Every few calls, let each chain choose between its place and some fresh draws, by importance weight."""
        self.n_calls += 1
        if self.n_calls % _INTERVAL:
            return
        chains, rng = self.chains, self.chains.rng
        chains.align(self.labelling)
        offers = rng.permutation(self.guide.draw(self.n_offers * chains.count, rng))
        points = np.vstack([chains.completion.charted(chains.points, chains.draws), offers])
        log_weights = (self.log_density(points) - self.guide.log_density(points)).reshape(-1, chains.count)
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(0) * chains.count + np.arange(chains.count)
        chains.place(self.space.constrain(points[chosen]), chains.completion.of_rest(points[chosen]))
