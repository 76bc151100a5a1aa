PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
FOR_DEMO := $(VENV)/.installed-for-demo

# uv does not read pip's variables, which may point at a mirror or at local wheels.
UV_INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt \
	$(addprefix --find-links ,$(PIP_FIND_LINKS)) $(addprefix --default-index ,$(PIP_INDEX_URL))

.PHONY: install demo lint test test-slow test-slurm test-ui test-install test-release bench bench-gpu bench-learning docs reference tutorial clean

install: $(INSTALLED)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt uv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/uv
	$(UV_INSTALL) --compile-bytecode --editable ".[all,dev]"
	touch $(FOR_DEMO) $@

# The default PPO never imports torch, which is larger than all the rest.
$(FOR_DEMO): pyproject.toml constraints.txt | $(BIN)/uv
	echo torch > $(VENV)/left-out.txt
	$(UV_INSTALL) --compile-bytecode --excludes $(VENV)/left-out.txt --editable ".[onnx]"
	touch $@

demo: $(FOR_DEMO)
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

test-slurm: install
	command -v slurmctld || (apt-get update && apt-get install --yes --no-install-recommends slurmctld slurmd slurm-client munge)
	$(BIN)/pytest tests/distributed_runs/test_slurm.py

test-ui: install
	command -v chromium || command -v chromium-browser || (apt-get update && apt-get install --yes chromium)
	$(BIN)/pytest -m browser

test-install: install
	$(BIN)/python tests/install_drill.py $(or $(PYTHONS),$(PYTHON))

test-release: install
	$(BIN)/python tests/release_drill.py

bench: install .venv-rejax .venv-envpool
	$(BIN)/python benchmarks/run.py speed

bench-gpu: install .venv-rejax-cuda
	$(BIN)/pytest tests/learners/test_gpu.py
	$(BIN)/python benchmarks/run.py gpu

bench-learning: install
	$(BIN)/python benchmarks/run.py learning

.venv-rejax:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet rejax==0.1.3 "gymnax<1"

.venv-rejax-cuda:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet rejax==0.1.3 "gymnax<1" "jax[cuda12]"

.venv-envpool:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet envpool==1.2.5

docs: install
	$(BIN)/mkdocs build

reference: install
	$(BIN)/python docs/make_reference.py

tutorial: install
	$(BIN)/python docs/make_tutorial.py

clean:
	find rlcore flows tasks -name __pycache__ -prune -exec rm -r {} +
