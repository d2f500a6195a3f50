# Melt iron at core pressures, fit the curve, and carry one point over to a second potential.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

CRYSTAL ?= --element Fe --lattice fcc
PRESSURES ?= 280 330 380
AT ?= 330
# Small and loose, so as to take minutes. Leave COEX empty for numbers to publish.
COEX ?= --atoms 1000 --error 40
FRAMES ?= 100

.PHONY: all clean
all: curve.jsonl audit.jsonl
	@echo "The results are curve.jsonl and audit.jsonl in $(CURDIR); see curve.png and runs/*/coexistence.png."

iron.eam.fs: iron.py
	python iron.py $@

stiffer.eam.fs: iron.py
	python iron.py $@ 5.97

point-%.jsonl: iron.eam.fs
	coex-run --potential $< $(CRYSTAL) --pressure $* $(COEX) --workdir runs/$* -o $@

curve.jsonl: $(PRESSURES:%=point-%.jsonl)
	coex-fit $^ --at $(AT) --plot curve.png -o $@

solid.extxyz liquid.extxyz: %.extxyz: iron.eam.fs point-$(AT).jsonl
	mlip-sample --potential $< --coex point-$(AT).jsonl --phase $* -n $(FRAMES) -o $@

audit.jsonl: solid.extxyz liquid.extxyz stiffer.eam.fs
	fep-audit solid.extxyz liquid.extxyz --sampled iron.eam.fs --target stiffer.eam.fs --coex point-$(AT).jsonl -o $@

include chain.mk

clean:
	rm -rf runs chain *.jsonl *.extxyz *.checkpoint *.eam.fs curve.png
