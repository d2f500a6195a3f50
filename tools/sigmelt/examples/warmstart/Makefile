# Start a new FeO structure from four finished runs, and compare that with a cold start.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

ABINIT := $(shell PATH='$(PATH)' command -v abinit)
JOBS ?= 2
WARM := runs/new-warm
COLD := runs/new-cold

.PHONY: all clean
ifneq ($(and $(ABINIT),$(wildcard Fe.xml)),)
all: labels.extxyz
	@echo
	@dmft-converged $(COLD) $(WARM) --plot residuals.png -o verdicts.jsonl 2>&1
	@echo "The plot is $(CURDIR)/residuals.png, and the energy is in labels.extxyz."
else
all: $(WARM)/run.abi $(COLD)/run.abi
	@echo
	@echo "The starts are written in $(CURDIR)/runs. Running them needs ABINIT 10 and its PAW files:"
	@echo "    micromamba install -c conda-forge abinit    (or conda), so that abinit is on PATH"
	@$(if $(wildcard Fe.xml),,echo "    pip install gpaw-data; sigmelt example warmstart $(CURDIR)")
	@echo "Then run make again."
endif

archive.h5: $(wildcard done/*/run.abi)
	sig-encode done/* -o $@

starts.jsonl: new.extxyz archive.h5
	sig-retrieve new.extxyz --archive archive.h5 -o $@

# A run that has begun is resumed, never prepared again.
$(WARM)/run.abi: $(wildcard Fe.xml) | starts.jsonl
	sig-init starts.jsonl --template run.abi --into 'runs/{id}-warm'

$(COLD)/run.abi: $(wildcard Fe.xml)
	sig-init --cold new.extxyz --template run.abi --into 'runs/{id}-cold'

labels.extxyz: $(WARM)/run.abi $(COLD)/run.abi
	dmft-run --jobs $(JOBS) $(COLD) $(WARM) > /dev/null
	dmft-labels $(WARM) -o $@

clean:
	rm -rf archive.h5 starts.jsonl runs labels.extxyz verdicts.jsonl residuals.png
