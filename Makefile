SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# `make CONDA= ...` leaves ABINIT and Quantum ESPRESSO out.
CONDA ?= $(firstword $(shell command -v micromamba mamba conda))
CONDA_CREATE = "$(CONDA)" create --yes --quiet --override-channels --channel conda-forge --prefix
BENCHMARKS ?= speed accuracy learning magnetism warmstart dmft_errors study campaign quasiparticles labels expansions collect \
    engines engine_limit training presets screening melting compounds lammps_steps calphy_peer audits bridges abinitio commands
# A name proves nothing: a version manager's shim can exist and fail, or run another version.
IS_OURS := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2> /dev/null

.PHONY: venv install abinit espresso demo test lint docs pins installs slurm faults gpu bench
install: .venv/installed abinit

# An environment of the right Python is kept as it is, with any build of torch that was put in it.
define make_venv
@$(BIN)/python $(IS_OURS) && test -x $(BIN)/pip && exit; \
for python in $(or $(PYTHON),python$(PYTHON_VERSION) python3 python .python/bin/python); do \
    "$$python" $(IS_OURS) && "$$python" -m venv --clear .venv && exit; \
done; \
$(if $(CONDA),$(CONDA_CREATE) "$(CURDIR)/.python" python=$(PYTHON_VERSION) \
    && exec .python/bin/python -m venv --clear .venv;) \
echo "Python $(PYTHON_VERSION) is needed, with its venv module: get it from python.org or your system's packages, then run make again (with PYTHON=its/path if it is not on PATH)." >&2; \
exit 1
endef

venv:
	$(make_venv)

.venv/installed: pyproject.toml .python-version .ci/constraints.txt
	$(make_venv)
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q libsigio tools
	touch $@

# $(call programs,FOLDER,PACKAGE,PROGRAMS) links programs into .venv, unless they are on PATH already.
# A failure is not fatal: all else works without them.
define programs
@command -v $(firstword $(3)) > /dev/null && exit; \
test -x $(1)/bin/$(firstword $(3)) || $(CONDA_CREATE) "$(CURDIR)/$(1)" $(2) \
    || { echo "$(2) could not be installed." >&2; exit 0; }; \
ln -sf $(3:%=../../$(1)/bin/%) $(BIN)
endef

abinit: .venv/installed
	$(if $(CONDA),$(call programs,.abinit,abinit=10.0.3,abinit))

espresso: .venv/installed
	$(if $(CONDA),$(call programs,.espresso,qe=7.5,pw.x ld1.x))

demo: install
	$(BIN)/sigmelt example warmstart build/demo
	$(MAKE) --no-print-directory -C build/demo

# MACE cannot share an environment with nequip. This one borrows torch, and has its own e3nn.
.venv/mace/installed: .venv/installed
	$(BIN)/python -m venv --without-pip .venv/mace
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > "$$(echo .venv/mace/lib/*/site-packages)/base.pth"
	.venv/mace/bin/python -m pip install --quiet --no-warn-conflicts mace-torch==0.3.17
	touch $@

test: install espresso .venv/mace/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m command_reference

# The latest releases that pyproject.toml allows. What only the CUDA build of torch needs, torch pins itself.
pins: venv
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	{ echo "# The versions that 'make install' uses, written by 'make pins'. pyproject.toml has the ranges."; \
	    $(BIN)/pip freeze --exclude-editable | grep -Ev '^(nvidia-|cuda-|triton=)' | sed 's/+.*//'; } > .ci/constraints.txt

installs: install
	PYTHONPATH=tests $(BIN)/python -m installs

slurm: install
	PYTHONPATH=tests $(BIN)/python -m cluster.slurm

# DEVICE names another GPU.
gpu: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m bench.gpu

faults: install
	PYTHONPATH=tests $(BIN)/python -m faults.campaign

.venv/bench-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt --editable '.[bench]'
	touch $@

bench: install .venv/bench-installed
	for name in $(BENCHMARKS); do OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m bench.$$name || exit; done
