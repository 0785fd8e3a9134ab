PYTHON ?= python3
VENV ?= .venv
BENCH ?= throughput fifo stream start_up
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench

demo: $(VENV)/.runtime
	$(BIN)/suisha demo

test: lint
	$(BIN)/pytest -n 6

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.development
	for name in $(BENCH); do PYTHONPATH=tools $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --constraint requirements-dev.txt --editable .
	touch $@

$(VENV)/.development: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --no-deps --requirement requirements-dev.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	touch $@
