PYTHON ?= python3
VENV ?= .venv
BENCH ?= release peers producers costs promptness embedded fifo stream start_up store fleet dashboard memory celery_app outbox workflows controls
FUZZ_SECONDS ?= 120
NEWEST_PYTHON ?= 3.15
LOWEST := $(VENV)-lowest
# Between them, these tests use every dependency. They need the packages below.
# The oldest Celery's own worker cannot run, since sqslab does not speak SQS's older protocol.
LOWEST_TESTS ?= tests/app tests/core tests/transport tests/wire tests/cli/test_commands.py \
	tests/stores/test_records_contract.py tests/stores/test_coordination_contract.py \
	tests/stores/test_workflows_contract.py tests/workflows/test_steps.py \
	tests/stores/test_urls.py tests/web/test_guard.py \
	tests/web/test_pages.py tests/worker/test_cron.py tests/worker/test_cron_expressions.py \
	tests/worker/test_jobs.py tests/worker/test_large_payloads.py \
	tests/admin/test_alerts.py::test_a_messages_text_pings_no_one_adds_no_header_and_stays_redacted \
	tests/cli/test_processes.py::test_reload_picks_up_a_change_even_after_a_broken_one \
	tests/celery_apps tests/outbox/test_sqlalchemy.py tests/controls/test_encryption.py \
	--deselect tests/celery_apps/test_acknowledging.py::test_celerys_worker_sends_the_body_that_a_shutdown_has_cut_off \
	--deselect tests/celery_apps/test_worker.py::test_sentry_and_opentelemetry_see_the_tasks \
	tests/django/test_django.py::test_the_projects_own_tests
LOWEST_PACKAGES := aiomysql aiosmtpd aiosqlite alembic asyncpg pymysql amazon-sqs-extended-client attrs boto3 flask flask-cors freezegun \
	hypothesis "moto[s3]" opentelemetry-sdk playwright prometheus_client psutil psycopg \
	psycopg-binary pydantic pytest pytest-timeout pytest-xdist pytz trustme
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
SYSTEM_INSTALL = $(if $(shell command -v brew),brew install $(1),($(APT) update && $(APT) install -y $(2)))

.PHONY: demo docs site test test-quick test-full test-lowest lint bench soak storm fuzz conformance
.PHONY: redis postgres pgbouncer mariadb chromium tofu newest

demo: $(VENV)/.runtime
	$(BIN)/suisha demo

docs: $(VENV)-docs/.installed
	$(VENV)-docs/bin/mkdocs serve

site: $(VENV)-docs/.installed
	$(VENV)-docs/bin/mkdocs build --quiet

# Most tests wait rather than compute, so there are more workers than cores.
PYTEST_FLAGS ?= -n 8 --dist worksteal

test: $(VENV)/.development redis
	$(MAKE) --no-print-directory -j2 lint test-quick

test-quick: $(VENV)/.development redis
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow"

test-full: $(VENV)/.development redis postgres pgbouncer mariadb chromium tofu newest site
	$(BIN)/pytest -n 6 --dist worksteal -m slow
	$(MAKE) --no-print-directory test-lowest
	$(MAKE) --no-print-directory conformance CONFORMANCE="--worker suisha"

test-lowest: $(LOWEST)/.installed redis postgres pgbouncer mariadb
	$(LOWEST)/bin/pytest -n 6 $(LOWEST_TESTS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.development redis postgres
	for name in $(BENCH); do PYTHONPATH=tools $(BIN)/python -m benchmarks.$$name || exit; done

soak: $(VENV)/.development redis postgres mariadb
	PYTHONPATH=tools $(BIN)/python -m flowsim $(SEED)
	PYTHONPATH=tools $(BIN)/python -m soak $(SEED)
	PYTHONPATH=tools $(BIN)/python -m outboxsoak $(SEED)
	PYTHONPATH=tools $(BIN)/python -m debouncesoak $(SEED)
	PYTHONPATH=tools $(BIN)/python -m celeryfleet $(SEED)
	$(MAKE) --no-print-directory storm

storm: $(VENV)/.development redis postgres
	PYTHONPATH=tools $(BIN)/python -m storm $(SEED)

fuzz: $(VENV)/.development redis postgres
	PYTHONPATH=tools $(BIN)/python -m fuzz $(FUZZ_SECONDS) $(SEED)

# CONFORMANCE takes --worker celery or suisha, --pool threads, and -k as in pytest.
conformance: $(VENV)/.development redis
	PYTHONPATH=tools $(BIN)/python -m conformance $(CONFORMANCE)

redis:
	@command -v redis-server >/dev/null || $(call SYSTEM_INSTALL,redis,redis-server)

postgres:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || $(call SYSTEM_INSTALL,postgresql,postgresql)

pgbouncer:
	@PATH=$$PATH:/usr/sbin command -v pgbouncer >/dev/null || $(call SYSTEM_INSTALL,pgbouncer,pgbouncer)

mariadb:
	@PATH=$$PATH:/usr/sbin command -v mariadbd >/dev/null || $(call SYSTEM_INSTALL,mariadb,mariadb-server)

chromium:
	@command -v chromium >/dev/null || $(call SYSTEM_INSTALL,chromium,chromium)

tofu: .venv-tofu/.installed

# The provider is what lets OpenTofu check each resource. It takes about 1 GB.
.venv-tofu/.installed:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches OpenTofu."; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		opentofu=1.11.5 terraform-provider-aws=6.46.0
	touch $@

newest: .venv-newest/.installed

.venv-newest/.installed:
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Python."; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge python=$(NEWEST_PYTHON)
	touch $@

$(VENV)-docs/.installed: requirements-docs.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --constraint requirements-dev.txt --editable ".[web,sqlalchemy]"
	touch $@

$(VENV)/.development: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --no-deps --requirement requirements-dev.txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	touch $@

$(LOWEST)/.installed: pyproject.toml requirements-dev.txt tools/lowest.py Makefile
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python tools/lowest.py >$(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check --no-compile \
		--constraint $(LOWEST)/constraints.txt --editable ".[all]" $(LOWEST_PACKAGES)
	touch $@
