SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:

PYTHON ?= python3
BIN := .venv/bin
# `make CONDA= ...` leaves ABINIT out.
CONDA ?= $(firstword $(shell command -v micromamba mamba conda))
BENCHMARKS ?= speed accuracy learning warmstart study labels engines training melting commands

.PHONY: install demo test lint docs installs slurm faults bench
install: .venv/installed $(if $(CONDA),$(if $(shell command -v abinit),,$(BIN)/abinit))

.venv/installed: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q libsigio tools
	touch $@

# A failure here is not fatal: all but the solver works without it.
$(BIN)/abinit: | .venv/installed
	test -x .abinit/bin/abinit || "$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.abinit" \
	    --override-channels --channel conda-forge abinit=10.0.3 || echo "ABINIT could not be installed." >&2
	test ! -x .abinit/bin/abinit || ln -sf ../../.abinit/bin/abinit $@

demo: install
	$(BIN)/sigmelt example warmstart build/demo
	$(MAKE) --no-print-directory -C build/demo

# MACE cannot share an environment with nequip. This one borrows torch, and has its own e3nn.
.venv/mace/installed: .venv/installed
	$(BIN)/python -m venv --without-pip .venv/mace
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > "$$(echo .venv/mace/lib/*/site-packages)/base.pth"
	.venv/mace/bin/python -m pip install --quiet --no-warn-conflicts mace-torch==0.3.17
	touch $@

test: install .venv/mace/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m command_reference

installs: install
	PYTHONPATH=tests $(BIN)/python -m installs

slurm: install
	PYTHONPATH=tests $(BIN)/python -m cluster.slurm

faults: install
	PYTHONPATH=tests $(BIN)/python -m faults.campaign

.venv/bench-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[bench]'
	touch $@

bench: install .venv/bench-installed
	for name in $(BENCHMARKS); do OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m bench.$$name || exit; done
