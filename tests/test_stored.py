"""Estimators pickled by every released format open, and give what they gave then."""

import gzip
import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from stored_models import FOLDER, results

from skmarkov import TemperedVBMarkov, _storage

STORED = {
    f"format {version}: {name}": entry
    for version in range(1, _storage.FORMAT_VERSION + 1)
    for name, entry in pickle.loads(gzip.decompress((FOLDER / f"format_{version}.pickle.gz").read_bytes())).items()
}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_opens_whole(name):
    stored, X, expected = STORED[name]
    model = pickle.loads(stored)
    found = results(model, X)
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(found[key], value, rtol=1e-6, atol=1e-9, err_msg=key)
        else:
            assert_equal(found[key], value, err_msg=key)
    assert "mean" in repr(model.posterior_) and model.loss_bound(X).n_steps > 50
    if isinstance(model, TemperedVBMarkov):
        assert model.certificate_.n_steps < model.partial_fit([X]).certificate_.n_steps


@pytest.mark.parametrize("name", STORED)
def test_a_pickle_names_no_private_module(name):
    stored = pickle.dumps(pickle.loads(STORED[name][0]))
    texts = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    assert [text for text in texts if text.startswith("skmarkov") and "._" in text] == []


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_storage, "FORMAT_VERSION", _storage.FORMAT_VERSION + 1)
        stored = pickle.dumps(TemperedVBMarkov())
    with pytest.raises(ValueError, match="later skmarkov; upgrade"):
        pickle.loads(stored)
