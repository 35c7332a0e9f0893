PYTHON ?= python3
BIN = .venv/bin
DEVICE ?= cpu
# The pinned torch has no build for a Python after 3.14, which gets the newest of everything instead.
PINS = $(shell $(BIN)/python -c "import sys; print('--constraint constraints.txt' * (sys.version_info < (3, 15)))")
PIP = $(BIN)/pip install --quiet $(PINS)
LOWEST_PIP = .venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt
# Everything at its newest release, as users get it. Only torch is pinned, since a new build is gigabytes.
TORCH ?= $(shell grep '^torch==' constraints.txt)
PYTEST = pytest -n auto --maxprocesses 4 --dist worksteal
# What takes long, and tries no library that the other tests leave out.
SLOW = devices reliability/test_ranks.py reliability/test_resume.py cli/test_install.py test_docs.py test_public_data.py

# The building blocks, the layout rules, and one pass through training, predicting and the command.
QUICK = config data/cells data/profile data/read engine metrics nn rows/models rows/test_columns.py \
	api/test_training.py language/test_task.py language/test_tokens.py test_arrays.py test_layout.py \
	test_size_thresholds.py test_storage.py

.PHONY: demo test test-quick test-device test-lowest test-newest test-install test-runtime lint bench docs site

demo: .venv/core
	$(BIN)/paceline demo

# The tests start many processes, each of which would compile the source if bytecode may not be written.
test: .venv/dev
	$(BIN)/python -m compileall -q src
	$(BIN)/$(PYTEST)

test-quick: .venv/dev
	$(BIN)/python -m compileall -q src
	$(BIN)/$(PYTEST) $(QUICK:%=tests/%)

# Fails where there is no working GPU, so that a pass always means that one was used.
test-device: .venv/dev
	$(BIN)/python -c "import sys, paceline.engine.devices as d; sys.tracebacklimit = 0; print(d.working_gpu())"
	$(BIN)/pytest -m hardware

test-lowest: .venv-lowest/ready
	.venv-lowest/bin/$(PYTEST) $(SLOW:%=--ignore tests/%)

test-newest: .venv-newest/bin/pip
	.venv-newest/bin/pip install --quiet --upgrade --upgrade-strategy eager "$(TORCH)" --editable ".[dev,gcs]"
	.venv-newest/bin/$(PYTEST) $(SLOW:%=--ignore tests/%)

# The pretrained extra is left out, since transformers would hold tokenizers back.
test-install: .venv-install/ready
	.venv-install/bin/$(PYTEST) tests/install/*.py

test-runtime: .venv/dev .venv-runtime/ready
	$(BIN)/$(PYTEST) tests/runtime/installed.py

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# PACELINE_DATA names the folder of public data sets that docs/performance.md describes.
bench: .venv/bench .venv-rivals/ready .venv-peers/ready
	$(BIN)/python -m benchmarks.arena --device $(DEVICE)
	$(BIN)/python -m benchmarks.table_shapes --device $(DEVICE)
	$(BIN)/python -m benchmarks.suite --device $(DEVICE) --rivals .venv-rivals/bin/python
	$(BIN)/python -m benchmarks.step_rate --device $(DEVICE)
	$(BIN)/python -m benchmarks.time_to_quality --device $(DEVICE)
	$(BIN)/python -m benchmarks.quality --device $(DEVICE)
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.forecasts balanced fast messy promotions scale --peer chronos-2 --python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.spans --contenders paceline pretrained intent crf spacy --peers-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.null
	$(BIN)/python -m benchmarks.own_model
	$(BIN)/python -m benchmarks.after_training

docs: .venv/dev
	$(BIN)/python docs/make_references.py

# A broken link or a page that the contents lack is an error.
site: .venv/dev
	$(BIN)/mkdocs build --strict --quiet

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: .venv/core
	$(PIP) --editable ".[$*]"
	touch $@

# Each "name>=version" of pyproject.toml becomes the pin "name==version". The boto3 that suits the old s3fs goes
# in first, or pip would try hundreds. So does the SQLAlchemy that the tests' old MLflow server needs.
.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[A-Za-z0-9._-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/pins.txt
	$(LOWEST_PIP) s3fs "aiobotocore[boto3]<3" "sqlalchemy<2.1"
	$(LOWEST_PIP) --editable ".[dev,gcs]"
	touch $@

.venv-newest/bin/pip:
	$(PYTHON) -m venv .venv-newest

# It is built from a copy, so that it can be made at the same time as .venv and takes no stale build folder.
.venv-install/ready: pyproject.toml $(shell find src/paceline -type f -not -name '*.pyc')
	$(PYTHON) -m venv --clear .venv-install
	mkdir -p .venv-install/project/src
	cp pyproject.toml README.md LICENSE .venv-install/project
	cp -R src/paceline .venv-install/project/src
	.venv-install/bin/pip install --quiet "$(TORCH)" ".venv-install/project[onnx,serve]" pytest pytest-xdist httpx
	touch $@

.venv-runtime/ready: pyproject.toml runtime/pyproject.toml runtime/setup.py $(shell find src/paceline -type f -not -name '*.pyc')
	rm -rf .venv-runtime runtime/build
	$(PYTHON) -m venv .venv-runtime/plain
	$(PYTHON) -m venv .venv-runtime/extras
	.venv-runtime/plain/bin/pip install --quiet ./runtime
	.venv-runtime/extras/bin/pip install --quiet --no-compile "./runtime[pretrained,excel]"
	touch $@

# AutoGluon pins pandas, so it has an environment of its own.
.venv-rivals/ready:
	$(PYTHON) -m venv --clear .venv-rivals
	.venv-rivals/bin/pip install --quiet torch==2.13.0 "autogluon.tabular[lightgbm,catboost,xgboost]"
	touch $@

.venv-peers/ready:
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet "$(TORCH)" pandas chronos-forecasting python-crfsuite spacy
	touch $@
