# From a labeller and a crystal to a melting point with its error budget. README.md says how to use it.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

# Set these on the command line. The environment is ignored, as clusters have their own WORK and DATA.
LABELLER = espresso.py:soft
AUDITOR = $(LABELLER)
CRYSTAL = --element Fe --lattice hcp
PRESSURE = 330
# The statistical error to aim for, in percent of the melting point.
ERROR = 0.5
# Variables that each name another setup, which labels a few frames of the audit again.
CHECKS =
WORK = work
DATA = $(WORK)/data
# Put before each calculation of a label, as in RUN='srun --ntasks=1 --exact'.
RUN =
# More options for both commands, and for abinitio-next alone.
OPTIONS =
NEXT =

override WORK := $(WORK:/=)
COMPARE :=
ifeq ($(AUDITOR),espresso.py:soft)
CHECKS = PSEUDOPOTENTIAL K_POINTS
PSEUDOPOTENTIAL = espresso.py:paw_check
K_POINTS = espresso.py:mesh_check
ERROR = 0.8
endif

# The labels in iron/ serve for exactly these settings.
SETUPS = $(LABELLER) $(AUDITOR) $(foreach name,$(CHECKS),$($(name)))
IRON := $(addprefix espresso.py:,soft soft paw_check mesh_check) --element Fe --lattice hcp 330
ifeq ($(strip $(SETUPS) $(CRYSTAL) $(PRESSURE) $(NEXT)),$(IRON))
DATA = iron
COMPARE := --compare iron/published.jsonl
endif
COMMON = $(CRYSTAL) --pressure=$(PRESSURE) --error $(ERROR) $(OPTIONS)

.PHONY: all labels pseudo clean
all: result.jsonl

# Both commands know what is done, and refuse a folder that was begun with other settings.
result.jsonl: labels
	abinitio-melt $(DATA) --workdir $(MELT) $(COMMON) $(COMPARE) --plot result.png -o $@

ifeq ($(DATA),$(WORK)/data)
MELT := $(WORK)/melt
labels:
	@while needed=$$(abinitio-next --workdir $(WORK) --labeller '$(LABELLER)' --auditor '$(AUDITOR)' \
	    $(foreach name,$(CHECKS),--check '$(name)=$($(name))') $(COMMON) $(NEXT)) || exit; test -n "$$needed"; \
	do $(MAKE) --no-print-directory $$needed || exit; done
else
MELT := $(WORK)-$(notdir $(DATA:/=))
endif

pseudo: $(if $(filter espresso.py:%,$(SETUPS)),pseudo/Fe.pbe-soft16.UPF) \
    $(if $(filter espresso.py:paw%,$(SETUPS)),pseudo/Fe.pbe-spn-kjpaw_psl.1.0.0.UPF)

# The folder's name is the variable that holds the setup. Status 2 is a calculation that failed.
$(WORK)/labels/%.extxyz: | pseudo
	@$(RUN) mlip-eval $(WORK)/frames/$(*F).extxyz --potential '$($(*D))' -o $@ || { test $$? = 2 && touch $@.failed; }

# pslibrary's file for PBEsol has the input that generates it in its header. Only the functional is changed.
PAW_PBESOL = /usr/share/espresso/pseudo/Fe.pbesol-spn-kjpaw_psl.1.0.0.UPF
pseudo/Fe.pbe-soft16.UPF: Fe.pbe-soft16.in
	mkdir -p pseudo/soft && cd pseudo/soft && ld1.x < ../../$< > /dev/null && mv $(@F) ..

TO_PBE := -e '1,/<PP_INPUTFILE>/d' -e '/<.PP_INPUTFILE>/,$$d' -e 's/&amp;/\&/; s/pbesol/pbe/; s/PBESOL/PBE/'
pseudo/Fe.pbe-spn-kjpaw_psl.1.0.0.UPF: $(PAW_PBESOL)
	mkdir -p pseudo/paw && cp $< pseudo/paw/ld1.in && sed -i $(TO_PBE) pseudo/paw/ld1.in
	cd pseudo/paw && ld1.x < ld1.in > /dev/null && mv $(@F) ..

# The labels stay.
clean:
	rm -rf result.jsonl result.png
