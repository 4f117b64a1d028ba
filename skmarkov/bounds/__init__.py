"""Risk bounds: the certificates computed from data, and the paper's bounds that need the true parameter."""

from skmarkov.bounds.certificate import Certificate
from skmarkov.bounds.loss import loss_certificate
from skmarkov.bounds.oracle import (
    OracleTerms,
    best_oracle_terms,
    concentration_bound,
    misspecified_bound,
    mixing_variance_bound,
    oracle_bound,
    oracle_terms,
    pac_bayes_bound,
    pac_bayes_terms,
    parameter_moment,
)

__all__ = [
    "Certificate",
    "OracleTerms",
    "best_oracle_terms",
    "concentration_bound",
    "loss_certificate",
    "misspecified_bound",
    "mixing_variance_bound",
    "oracle_bound",
    "oracle_terms",
    "pac_bayes_bound",
    "pac_bayes_terms",
    "parameter_moment",
]
