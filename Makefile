# Every target sets up what it needs from nothing but Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Extra arguments for the target's command: make test ARGS="-k measures"
ARGS ?=

.PHONY: demo test lint docs bench fuzz

demo: $(VENV)/has-mlnb
	$(BIN)/mlnb demo $(ARGS)

test: $(VENV)/has-tools
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/has-tools
	$(BIN)/python -m mlnb.cli.manual docs

bench: $(VENV)/has-tools
	$(BIN)/python -m benchmarks.compare $(ARGS)

fuzz: $(VENV)/has-tools
	$(BIN)/python -m fuzz.run $(ARGS)

$(VENV)/has-mlnb: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "mlnb needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt --editable .
	@touch $@

$(VENV)/has-tools: $(VENV)/has-mlnb
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt
	@touch $@
