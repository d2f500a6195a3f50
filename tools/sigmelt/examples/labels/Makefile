# Turn rattled and strained Ta-W frames into lattice labels, a hull, and cells for a cluster expansion.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

FRAMES ?= frames.extxyz
STRAIN ?= 0.10
SHARDS ?= 2
# lattice or relaxed
LABEL ?= lattice

.PHONY: all holdout clean
all: cells.extxyz
	@echo "The plots are gate.png and hull.png in $(CURDIR), and the cells are in cells.extxyz."

# One shard would do for so few frames. The shards share one fit, and `make -j` runs them side by side.
fit.h5: $(FRAMES)
	rhea-correct $(FRAMES) --save $@ --fit-only

labels-%-of-$(SHARDS).jsonl: fit.h5
	rhea-correct $(FRAMES) --surrogate fit.h5 --shard $*/$(SHARDS) -o $@

LABELS := $(foreach n,$(shell seq $(SHARDS)),labels-$(n)-of-$(SHARDS).jsonl)

kept.jsonl: $(LABELS)
	rhea-gate $^ --label $(LABEL) --strain $(STRAIN) --plot gate.png -o $@

formation.jsonl: kept.jsonl
	rhea-refs $< --plot hull.png -o $@

cells.extxyz: formation.jsonl
	rhea-export $< --merge -o $@

ungated.extxyz: $(LABELS)
	rhea-export $^ --label $(LABEL) -o $@

# This needs icet: pip install icet.
holdout: ungated.extxyz
	python holdout.py $< $(STRAIN)

clean:
	rm -f fit.h5 *.jsonl gate.png hull.png cells.extxyz ungated.extxyz
