# Every target creates .venv and installs what it needs. docs/development.md has the details.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e
# A file's tests share servers, so each file stays in one process. Each process has its own Kafka.
ON_EVERY_CORE = --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: help demo stack test lint bench dev constraints

help:
	@echo "make demo    run everything in one process, on a generated stream"
	@echo "make stack   run Kafka, Redis, a worker, a reader and Prometheus"
	@echo "make test    run the tests against real servers"
	@echo "make lint    check style, types and imports"
	@echo "make bench   measure freshrec beside its peers"
	@echo "Pass options with ARGS, as in: make test ARGS=tests/log"

demo: $(VENV)/has-freshrec
	$(BIN)/freshrec up --demo $(ARGS)

stack: $(VENV)/has-freshrec
	exec $(BIN)/python -m deploy.local $(ARGS)

test: dev
	$(BIN)/python -m pytest $(ON_EVERY_CORE) $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

dev: $(VENV)/has-dev

constraints: dev
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt $(ARGS)

$(VENV)/has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' || \
		{ echo "freshrec needs Python 3.11 to 3.14. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/has-freshrec: pyproject.toml constraints.txt $(VENV)/has-pip
	@echo "Installing freshrec into $(VENV)"
	@$(INSTALL) .
	@touch $@

$(VENV)/has-dev $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml constraints.txt $(VENV)/has-pip
	@echo "Installing freshrec[$*] into $(VENV)"
	@$(INSTALL) '.[$*]'
	@touch $@
