PYTHON ?= python3
BIN = .venv/bin
PIP = $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench docs

demo: .venv/core
	$(BIN)/paceline demo

test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# PACELINE_DATA names the folder of public data sets that docs/performance.md describes.
bench: .venv/bench
	$(BIN)/python -m benchmarks.step_rate
	$(BIN)/python -m benchmarks.time_to_quality
	$(BIN)/python -m benchmarks.quality

docs: .venv/core
	$(BIN)/python -c "from paceline.config.describing import reference; print(reference(), end='')" > docs/config.md

.venv/core: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: .venv/core
	$(PIP) --editable ".[$*]"
	touch $@
