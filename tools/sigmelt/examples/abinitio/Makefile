# From a labeller and a crystal to a melting point with its error budget. README.md says how to use it.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

LABELLER ?= espresso.py:soft
AUDITOR ?= $(LABELLER)
CRYSTAL ?= --element Fe --lattice hcp
PRESSURE ?= 330
WORK ?= work
# Put before each calculation of a label, as in RUN='srun --ntasks=1 --exact'.
RUN ?=
# More options for both commands, and for abinitio-next alone.
OPTIONS ?=
NEXT ?=

ifeq ($(AUDITOR),espresso.py:soft)
# A check is a variable that names another setup. It labels a few frames of the audit again.
CHECKS ?= PSEUDOPOTENTIAL K_POINTS
PSEUDOPOTENTIAL ?= espresso.py:paw_check
K_POINTS ?= espresso.py:mesh_check
ERROR ?= 0.8
endif
# The statistical error to aim for, in percent of the melting point.
ERROR ?= 0.5

ifeq ($(LABELLER) $(AUDITOR) $(strip $(CRYSTAL)) $(PRESSURE),espresso.py:soft espresso.py:soft --element Fe --lattice hcp 330)
DATA ?= iron
OPTIONS_OF_MELT := --compare iron/published.jsonl
endif
DATA ?= $(WORK)/data
COMMON = $(CRYSTAL) --pressure=$(PRESSURE) --error $(ERROR) $(OPTIONS)

.PHONY: all labels pseudo clean
all: result.jsonl

# Both commands know what is done, and refuse a folder that was begun with other settings.
result.jsonl: labels
	abinitio-melt $(DATA) --workdir $(MELT) $(COMMON) $(OPTIONS_OF_MELT) --plot result.png -o $@

ifeq ($(DATA),$(WORK)/data)
MELT := $(WORK)/melt
labels:
	@while needed=$$(abinitio-next --workdir $(WORK) --labeller '$(LABELLER)' --auditor '$(AUDITOR)' \
	    $(foreach name,$(CHECKS),--check '$(name)=$($(name))') $(COMMON) $(NEXT)) || exit; test -n "$$needed"; \
	do $(MAKE) --no-print-directory $$needed || exit; done
else
MELT := $(WORK)-$(notdir $(DATA:/=))
endif

SETUPS = $(LABELLER) $(AUDITOR) $(foreach name,$(CHECKS),$($(name)))
pseudo: $(if $(filter espresso.py:%,$(SETUPS)),pseudo/Fe.pbe-soft16.UPF) \
    $(if $(filter espresso.py:paw%,$(SETUPS)),pseudo/Fe.pbe-spn-kjpaw_psl.1.0.0.UPF)

# The folder's name is the variable that holds the setup. Status 2 is a calculation that failed.
$(WORK)/labels/%.extxyz: | pseudo
	@$(RUN) mlip-eval $(WORK)/frames/$(*F).extxyz --potential '$($(*D))' -o $@ || { test $$? = 2 && touch $@.failed; }

# pslibrary's file for PBEsol has the input that generates it in its header. Only the functional is changed.
PAW_PBESOL ?= /usr/share/espresso/pseudo/Fe.pbesol-spn-kjpaw_psl.1.0.0.UPF
pseudo/Fe.pbe-soft16.UPF: Fe.pbe-soft16.in
	mkdir -p pseudo/soft && cd pseudo/soft && ld1.x < ../../$< > ld1.out && mv $(@F) ..

pseudo/Fe.pbe-spn-kjpaw_psl.1.0.0.UPF: $(PAW_PBESOL)
	mkdir -p pseudo/paw
	sed -e '1,/<PP_INPUTFILE>/d' -e '/<.PP_INPUTFILE>/,$$d' -e 's/&amp;/\&/; s/pbesol/pbe/; s/PBESOL/PBE/' $< \
	    | (cd pseudo/paw && ld1.x > ld1.out && mv $(@F) ..)

# The labels stay.
clean:
	rm -rf result.jsonl result.png
