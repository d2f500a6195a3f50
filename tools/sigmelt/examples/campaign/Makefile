# Label structures with DFT+DMFT in rounds: select, predict, run, harvest, retrain. README.md has more.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDEXPANSION:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

CANDIDATES ?= candidates.extxyz
TEMPLATE ?= run.abi
# The structures in each round. Those of the first start cold.
SIZES ?= 1 3 6 10 10
# A model takes over from the nearest donors once there are so many labels.
TRAIN_FROM ?= 10
# uncertainty or medoids: how to select once there is a model.
SELECT ?= uncertainty
# The standard error of each label, in eV per correlated site.
ERROR ?= 0.01
JOBS ?= $(shell nproc 2> /dev/null || echo 2)
RUN ?= dmft-run --jobs $(JOBS)

ROUNDS := $(addprefix rounds/,$(shell seq $(words $(SIZES))))

.PHONY: all clean
all: labels.extxyz

labels.extxyz: $(lastword $(ROUNDS)).done
	dmft-labels archive.h5 --error $(ERROR) -o $@

# Select. Each round waits for the one before.
$(ROUNDS:=.extxyz): rounds/%.extxyz: | $$(filter-out rounds/0.done,rounds/$$(shell expr $$* - 1).done)
	@mkdir -p rounds
	sig-select $(CANDIDATES) -n $(word $*,$(SIZES)) -o $@ $$(test -e archive.h5 && echo --archive archive.h5) \
	    $(if $(filter uncertainty,$(SELECT)),$$(test -e sigma.model && echo --model sigma.model))

# Predict, and write the folders.
INIT = sig-init --template $(TEMPLATE) --into 'runs/$*/{id}'
$(ROUNDS:=.folders): rounds/%.folders: rounds/%.extxyz
	if test -e sigma.model; then sig-predict $< --model sigma.model -o rounds/$*.starts; \
	elif test -e archive.h5; then sig-retrieve $< --archive archive.h5 --method weighted -o rounds/$*.starts; fi
	if test -e archive.h5; then $(INIT) rounds/$*.starts; else $(INIT) --cold $<; fi
	touch $@

# Run. A structure that does not converge (status 1) gives no label, and a later round may select it again.
$(ROUNDS:=.jsonl): rounds/%.jsonl: rounds/%.folders
	$(RUN) --error $(ERROR) runs/$*/* -o $@ || test $$? = 1

# Harvest and retrain. Runs that did not converge (1) or have no result (3) are left out.
$(ROUNDS:=.done): rounds/%.done: rounds/%.jsonl
	sig-encode runs/$*/* -o archive.h5 || [[ $$? = [13] && -e archive.h5 ]]
	sig-view archive.h5 -o rounds/archive.records
	test $$(wc -l < rounds/archive.records) -lt $(TRAIN_FROM) || sig-train archive.h5 --network never -o sigma.model
	touch $@

clean:
	rm -rf rounds runs archive.h5 sigma.model labels.extxyz
