# `make train` and `make test` do all the set-up. PYTHON picks the interpreter that .venv is made from.
PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

# The tests start hundreds of processes, and each would compile Reprise anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup train test quick lint wheel matrix matrix-quick

setup: .venv/installed

train: .venv/installed
	$(BIN)/python train.py --task=cifar_crnn $(ARGS)

test: .venv/installed-dev
	$(PYTEST) $(ARGS)

# Leaves out the tests that start processes.
quick: .venv/installed-dev
	$(PYTEST) -m 'not process' $(ARGS)

# mypy finds the package through a link that has its name.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/mypy && ln -sfn "$(CURDIR)" .venv/mypy/reprise
	cd .venv/mypy && ../bin/mypy --config-file reprise/pyproject.toml -p reprise

# Installs the wheel in a clean environment, and runs every task and mode from there.
wheel: .venv/installed-dev
	$(BIN)/python tests/check_wheel.py

# Runs the tests on other backends and versions. ARGS names environments, as in: make matrix ARGS=colab
matrix: $(BIN)/python
	$(BIN)/python tests/matrix.py $(ARGS)

# The callbacks, and a quick part of the tasks, on JAX and PyTorch, with no TensorFlow installed.
matrix-quick: $(BIN)/python
	REPRISE_DRAWS=5 REPRISE_QUICK=1 $(BIN)/python tests/matrix.py newest-callbacks newest-tasks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit( \
		"Reprise needs Python 3.11, 3.12 or 3.13, and this is %d.%d. Name another, as in: make train PYTHON=python3.12" \
		% sys.version_info[:2])'
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch .venv/installed $@
