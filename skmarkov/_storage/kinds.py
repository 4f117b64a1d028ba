"""The name under which each part of a fit is stored. A class may move freely; to rename one, or its fields, migrate."""

from skmarkov import losses, models, parameters, thermo
from skmarkov._core.dynamics import Structure
from skmarkov._core.dynamics.continuous import Clock
from skmarkov._joined import EmissionChain, LabelChain, QueueChain
from skmarkov._joined.guards import EmissionGuard, MoveGuard
from skmarkov._joined.rows import Rows
from skmarkov._joined.surprises import Surprises
from skmarkov._sequences.design import Design
from skmarkov._stream import Tails
from skmarkov.bounds import Certificate, guard
from skmarkov.bounds.record import Record
from skmarkov.inference import factors
from skmarkov.inference.posteriors import ConjugatePosterior, SampledPosterior, VariationalPosterior
from skmarkov.inference.products import Product
from skmarkov.losses.autoregressive import Intercept
from skmarkov.losses.family import Precision
from skmarkov.models.backoff import Backoff
from skmarkov.models.base import ChainOptions, Likelihood
from skmarkov.models.birth_death import Moves
from skmarkov.models.bridges import Bridges
from skmarkov.models.conjugate import DirichletRows, NormalInverseWishart
from skmarkov.models.contexts import Contexts
from skmarkov.models.kernel import Windows
from skmarkov.models.linear import ConjugateAutoregression, Scaling
from skmarkov.models.linear_gaps import BridgedMoments, LinearBridges
from skmarkov.models.linear_priors import CentredSpace, ConjugateSpace
from skmarkov.models.moments import Moments
from skmarkov.models.transition import Transition
from skmarkov.models.trees import TreeRows
from skmarkov.models.words import Counts, Tally
from skmarkov.parameters.bounded import Interval, StationaryCoefficients
from skmarkov.parameters.effects import Effects
from skmarkov.parameters.generator import Generator
from skmarkov.parameters.links import Pivot
from skmarkov.parameters.ratios import Ratios
from skmarkov.posterior import WeightedDraws

_INNER = (
    Clock,
    Effects,
    EmissionChain,
    Generator,
    LabelChain,
    QueueChain,
    Ratios,
    Rows,
    Structure,
    Pivot,
    Backoff,
    Bridges,
    BridgedMoments,
    CentredSpace,
    Certificate,
    ConjugateAutoregression,
    ConjugatePosterior,
    ConjugateSpace,
    Contexts,
    Counts,
    Design,
    DirichletRows,
    EmissionGuard,
    Intercept,
    Interval,
    Likelihood,
    LinearBridges,
    Moments,
    MoveGuard,
    Moves,
    NormalInverseWishart,
    Precision,
    Product,
    Record,
    SampledPosterior,
    Scaling,
    ChainOptions,
    StationaryCoefficients,
    Surprises,
    Tails,
    Tally,
    Transition,
    TreeRows,
    VariationalPosterior,
    WeightedDraws,
    Windows,
    factors.Dirichlet,
    factors.Gamma,
    factors.Gaussian,
)

# A public class goes by its public name, such as "losses.Gaussian", so a new one needs no line here.
CLASSES: dict[str, type] = {kind.__name__: kind for kind in _INNER} | {
    f"{module.__name__.removeprefix('skmarkov.')}.{name}": getattr(module, name)
    for module in (guard, losses, models, parameters, thermo)
    for name in module.__all__
    if isinstance(getattr(module, name), type)
}
NAMES = {kind: name for name, kind in CLASSES.items()}
