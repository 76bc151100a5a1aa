PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo lint test test-slow test-ui test-install bench bench-learning docs clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

demo: install
	$(BIN)/rlcore train point-mass

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n 2 -m "not slow and not browser"

test-slow: install
	$(BIN)/pytest -n 2 -m slow

test-ui: install
	command -v chromium || command -v chromium-browser || (apt-get update && apt-get install --yes chromium)
	$(BIN)/pytest -m browser

test-install: install
	$(BIN)/python tests/install_drill.py $(or $(PYTHONS),$(PYTHON))

bench: install .venv-rejax
	$(BIN)/python benchmarks/run.py speed

bench-learning: install
	$(BIN)/python benchmarks/run.py learning

.venv-rejax:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet rejax==0.1.3 "gymnax<1"

docs: install
	$(BIN)/python docs/make_reference.py

clean:
	find rlcore flows tasks -name __pycache__ -prune -exec rm -r {} +
