PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint doc wheel bench calibration coverage

demo: $(VENV)/has-plot
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy skmarkov

doc: $(VENV)/has-doc
	$(BIN)/sphinx-build -q -W --keep-going doc doc/_build/html

wheel: $(VENV)/has-test
	$(BIN)/python -m build --outdir dist >/dev/null
	bash .ci/try-install $(PYTHON) dist/*.whl

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/peers.py --one-core
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/applied.py
	$(BIN)/python benchmarks/series.py
	$(BIN)/python benchmarks/assumption_speed.py
	$(BIN)/python benchmarks/large_chains.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/held_out.py

calibration: $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/transitions.py
	$(BIN)/python benchmarks/search.py held-out

coverage: $(VENV)/has-test
	$(BIN)/python benchmarks/certificates.py
	$(BIN)/python benchmarks/certificates_in_time.py
	$(BIN)/python benchmarks/forecast_bound.py
	$(BIN)/python benchmarks/assumption.py
	$(BIN)/python benchmarks/comparison.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
