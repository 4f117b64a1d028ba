"""Run every call in the tables of the two pages that map the papers, with the names that each page defines."""

import doctest
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov

DOC = Path(__file__).parents[1] / "doc"
LAST_CELL = re.compile(
    r"^   \* - .*\n(?:       .*\n)*     - .*\n(?:       .*\n)*     - (.*\n(?:       .*\n)*)", re.MULTILINE
)


def calls(page):
    text = (DOC / page).read_text(encoding="utf-8").split("Where we depart")[0]
    return [(page, call) for cell in LAST_CELL.findall(text) for call in re.findall("``(.+?)``", cell)]


CALLS = calls("paper_gibbs.rst") + calls("paper_variational.rst")


@cache
def names(page):
    """Run the page's examples, up to where the tables' names are all defined."""
    text = re.split("\n(?:A shared parameter|Several parameters)\n", (DOC / page).read_text(encoding="utf-8"))[0]
    defined = {
        "log_density": lambda x_next, x, level: stats.norm.logpdf(x_next, level),
        "parameters": {"level": stats.norm()},
    }
    for example in doctest.DocTestParser().get_examples(text):
        exec(example.source, defined)
    return defined


def fitted(page, arguments):
    known = names(page)
    if page == "paper_gibbs.rst":
        is_discrete = arguments.get("loss") in ("direct", "zero_one")
        model = GibbsPosteriorSFT(min_ess=100, random_state=0, **arguments)
        return model.fit(known["spins"][:60] if is_discrete else known["X"][:60])
    is_real = isinstance(arguments.get("model"), str | known["Kernel"])
    settings = {"model": known["BirthDeath"](lower=0, upper=6), "random_state": 0} | arguments
    return TemperedVBMarkov(**settings).fit(np.random.default_rng(0).normal(size=(60, 1)) if is_real else known["path"])


def test_the_tables_are_found():
    assert len(calls("paper_gibbs.rst")) > 25 and len(calls("paper_variational.rst")) > 25


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("page", "call"), CALLS)
def test_a_named_call_runs(page, call):
    if re.match(r"\w+=", call):
        assert np.isfinite(fitted(page, eval(f"dict({call})", names(page))).elbo_)
    else:
        result = eval(call, names(page))
        assert result is not None
        assert not isinstance(result, float | np.ndarray) or np.isfinite(result).all()
