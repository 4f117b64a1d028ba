"""Estimators pickled by every released format open, and give what they gave then."""

import gzip
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats
from stored_models import FOLDER, continued, results

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, _storage, losses
from skmarkov._storage import kinds

STORED = {
    f"{path.name.split('.')[0]}: {name}": entry
    for path in sorted(FOLDER.glob("*.pickle.gz"))
    for name, entry in pickle.loads(gzip.decompress(path.read_bytes())).items()
}


def assert_same(found, expected):
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(found[key], value, rtol=1e-6, atol=1e-9, err_msg=key)
        else:
            assert_equal(found[key], value, err_msg=key)


def classes_named(stored):
    names = set()

    class Listener(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Listener(io.BytesIO(stored)).load()
    return {name for name in names if name.startswith(("skmarkov", "scipy"))}


@pytest.mark.parametrize("is_stored_again", [False, True])
@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_opens_whole(name, is_stored_again):
    stored, X, expected, *later = STORED[name]
    X = pd.DataFrame(X) if isinstance(X, dict) else X
    model = pickle.loads(stored)
    if is_stored_again:
        model = pickle.loads(pickle.dumps(model))
    assert_same(results(model, X), expected)
    assert "mean" in repr(model.posterior_) and "steps" in repr(model.certificate_)
    assert model.loss_bound(X).n_steps > 50
    assert model.get_params(deep=False).keys() == type(model)().get_params().keys()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the seam may be an impossible move
        assert_same(continued(model, X), *later or [{}])


@pytest.mark.parametrize("name", STORED)
def test_a_pickle_names_the_estimator_and_no_other_class(name):
    model = pickle.loads(STORED[name][0])
    assert classes_named(pickle.dumps(model)) == {f"{type(model).__module__}.{type(model).__name__}"}


def test_a_stored_class_can_move(monkeypatch):
    stored = pickle.dumps(GibbsPosteriorSFT(losses.Huber(2.0)))
    monkeypatch.delattr("skmarkov.losses.location.Huber")
    assert pickle.loads(stored).loss.delta == 2


@pytest.mark.parametrize(
    "prior",
    [stats.t(3, scale=[1, 2]), stats.binom(5, 0.3, loc=1), stats.rv_discrete(values=([0, 4], [0.2, 0.8]))(loc=0.5)],
)
def test_a_prior_comes_back_from_its_public_name(prior):
    stored = pickle.dumps(TemperedVBMarkov(prior={"coef": prior}))
    levels = np.array([[0.1], [0.5], [0.9]])
    assert classes_named(stored) == {"skmarkov.tempered.TemperedVBMarkov"}
    assert_equal(pickle.loads(stored).prior["coef"].ppf(levels), prior.ppf(levels))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_storage, "FORMAT_VERSION", _storage.FORMAT_VERSION + 1)
        stored = pickle.dumps(TemperedVBMarkov())
    with pytest.raises(ValueError, match="later skmarkov; upgrade"):
        pickle.loads(stored)


def test_a_later_kind_is_refused(monkeypatch):
    stored = pickle.dumps(GibbsPosteriorSFT(losses.Huber()))
    monkeypatch.delitem(kinds.CLASSES, "losses.Huber")
    with pytest.raises(ValueError, match=r"losses\.Huber from a later skmarkov"):
        pickle.loads(stored)
