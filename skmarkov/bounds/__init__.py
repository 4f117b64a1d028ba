"""Risk bounds: the certificates computed from data, and the paper's bounds that need the true parameter."""

from skmarkov.bounds.certificate import Certificate
from skmarkov.bounds.loss import loss_certificate

__all__ = ["Certificate", "loss_certificate"]
