"""Where the posterior's mass lies, according to searches that are repeated until they agree."""

from typing import NamedTuple

import numpy as np

from skmarkov._core.dynamics import GibbsMeasures, MarkovMeasures
from skmarkov._core.dynamics.clusters import Clustered
from skmarkov._draws import joined, take
from skmarkov._hidden.job import IMPOSSIBLE, Job
from skmarkov._hidden.pruning import DOUBT, Pruned, prunings, rough_mass
from skmarkov._hidden.search import Climbers, Search
from skmarkov._hidden.symmetry import Symmetry
from skmarkov._typing import Array, Draws
from skmarkov.parameters import Finite

_TOO_SHARP = (
    "beta times the total loss is about {:.2g}, so rounding would swamp the posterior. Lower `beta`, rescale X, or set "
    "wild values, such as a code for 'missing', to NaN."
)
_UNCONFIRMED = (
    "Of {} independent searches, only one reached the best mode found, so a better one may have been missed. Lower "
    "`n_components` or `order`, or guide the search with `prior`, `fixed` or a few known `symbols`."
)
_MAX_HEIGHT = 1e13  # beyond it, doubles are more than 0.002 nats apart
_MAX_SEARCHES = 4
_SAME_HEIGHT = 5.0  # nats


class Survey(NamedTuple):
    """The points that the best search `found`, and the ways to empty symbols of the highest, the heaviest first."""

    found: Climbers
    pruned: list[Pruned]
    trouble: str | None = None

    @property
    def has_spare(self) -> bool:
        """Whether some mass may lie where a symbol has no rows."""
        return any(pruned.idle.any() for pruned in self.pruned)

    def starts(self, job: Job) -> Draws:
        """Return a draw in each part of the posterior that may matter, the heaviest first."""
        draws = [pruned.draw for pruned in self.pruned]
        if not all(pruned.idle.any() for pruned in self.pruned):
            rivals = self.found.points[1:][self.found.values[1:] > self.found.values[0] - DOUBT]
            draws += [job.model.space.constrain(rivals)] if len(rivals) else []
        return joined(draws)


def samples_paths(job: Job) -> bool:
    """Tell whether the model is one that a path makes simple."""
    is_discrete = any(isinstance(parameter, Finite) and parameter.size for parameter in job.model.space.values())
    dynamics = job.model.dynamics
    return (
        type(dynamics.inner if isinstance(dynamics, Clustered) else dynamics) in (MarkovMeasures, GibbsMeasures)
        and not is_discrete
    )


def survey(job: Job, symmetry: Symmetry) -> Survey:
    """Search until the best mode has been reached from two independent starts."""
    surveys: list[Survey] = []
    for _ in range(_MAX_SEARCHES):
        search = Search(job.model, symmetry, job.rng, job.report)
        found = search.run(job.data, job.is_label)
        _check_height(found.values[0])
        surveys.append(Survey(found, _prunings(job, take(job.model.space.constrain(found.points), [0]))))
        if (len(surveys) == 1 and search.is_confirmed) or job.report("survey"):
            return surveys[-1]
        if len(surveys) > 1:
            heights = _heights(job, surveys)
            best = surveys[heights.argmax()]
            if np.sum(heights > heights.max() - _SAME_HEIGHT) > 1:
                return best
    return best._replace(trouble=_UNCONFIRMED.format(_MAX_SEARCHES))


def _prunings(job: Job, draw: Draws) -> list[Pruned]:
    if samples_paths(job) and job.model.has_symbol_parameters and job.model.n_symbols > 1:
        return prunings(job.model, job.data, draw)
    return [Pruned(draw, np.zeros(job.model.n_symbols, bool), np.nan)]


def _heights(job: Job, surveys: list[Survey]) -> Array:
    """Return what ranks the surveys. How a spare symbol splits a true one is chance, so then it is the mass."""
    if not any(each.has_spare for each in surveys):
        return np.array([each.found.values[0] for each in surveys])
    return np.array([rough_mass(job.model, job.data, each.pruned[0].draw) for each in surveys])


def _check_height(log_density: float) -> None:
    if not np.isfinite(log_density):
        raise ValueError(IMPOSSIBLE)
    if abs(log_density) > _MAX_HEIGHT:
        raise ValueError(_TOO_SHARP.format(-log_density))
