"""The names by which users ask for a loss."""

from sklearn.base import clone

from skmarkov._checks import check_option
from skmarkov.losses.amounts import Beta, Gamma, LogNormal
from skmarkov.losses.angles import VonMises
from skmarkov.losses.autoregressive import Autoregressive
from skmarkov.losses.base import Loss
from skmarkov.losses.counts import Bernoulli, Multinomial, NegativeBinomial, Poisson
from skmarkov.losses.gaussian import Gaussian
from skmarkov.losses.labels import Categorical, Direct, ZeroOne
from skmarkov.losses.location import Absolute, Huber, Squared, StudentT

LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "absolute": Absolute,
    "huber": Huber,
    "zero_one": ZeroOne,
    "direct": Direct,
    "gaussian": Gaussian,
    "student_t": StudentT,
    "gamma": Gamma,
    "lognormal": LogNormal,
    "beta": Beta,
    "von_mises": VonMises,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "bernoulli": Bernoulli,
    "multinomial": Multinomial,
    "categorical": Categorical,
    "autoregressive": Autoregressive,
}


def as_loss(loss: str | Loss) -> Loss:
    """Return a fresh loss from its name, or a copy of the one given."""
    if isinstance(loss, Loss):
        return clone(loss)
    check_option(loss, "loss, unless it is a function or an object of skmarkov.losses,", LOSSES)
    return LOSSES[loss]()
