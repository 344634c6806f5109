PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint manual benchmark

demo: $(VENV)/has-package
	$(BIN)/valuefn solve examples/bridge.csv --discount 0.95

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=loadgroup --durations=10

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: $(VENV)/has-manual
	$(BIN)/mkdocs build --quiet

# The newest peers need Python 3.12 or later. ARGS picks suites: see docs/benchmarks/README.md.
benchmark: $(VENV)/has-peers
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/has-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-package
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
