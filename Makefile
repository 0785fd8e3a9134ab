PYTHON ?= python3
VENV ?= .venv
BENCH ?= peers producers costs promptness embedded fifo stream start_up store dashboard
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
SYSTEM_INSTALL = $(if $(shell command -v brew),brew install $(1),($(APT) update && $(APT) install -y $(2)))

.PHONY: demo test lint bench soak redis postgres chromium

demo: $(VENV)/.runtime
	$(BIN)/suisha demo

test: lint redis postgres chromium
	$(BIN)/pytest -n 6

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.development redis
	for name in $(BENCH); do PYTHONPATH=tools $(BIN)/python -m benchmarks.$$name || exit; done

soak: $(VENV)/.development redis
	PYTHONPATH=tools $(BIN)/python -m soak $(SEED)

redis:
	@command -v redis-server >/dev/null || $(call SYSTEM_INSTALL,redis,redis-server)

postgres:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || $(call SYSTEM_INSTALL,postgresql,postgresql)

chromium:
	@command -v chromium >/dev/null || $(call SYSTEM_INSTALL,chromium,chromium)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --constraint requirements-dev.txt --editable ".[web]"
	touch $@

$(VENV)/.development: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --no-deps --requirement requirements-dev.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	touch $@
