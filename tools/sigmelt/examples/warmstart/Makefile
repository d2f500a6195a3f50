# Start a new FeO structure from four finished runs and from a learned model, and compare with a cold start.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

ABINIT := $(shell PATH='$(PATH)' command -v abinit)
JOBS ?= $(shell nproc 2> /dev/null || echo 2)
WARM := runs/new-warm
COLD := runs/new-cold
LEARNED := runs/new-learned
RUNS := $(COLD) $(WARM) $(LEARNED)

.PHONY: all clean
ifneq ($(and $(ABINIT),$(wildcard Fe.xml)),)
all: labels.extxyz
	@echo
	@echo "The plot is $(CURDIR)/residuals.png. The energy and its error are in labels.extxyz."
else
all: $(RUNS:=/run.abi)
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

feo.model: corpus/feo.jsonl.gz
	sig-train $< --network never -o $@

predicted.jsonl: new.extxyz feo.model
	sig-predict new.extxyz --model feo.model -o $@

# A run that has begun is resumed, never prepared again.
$(WARM)/run.abi: $(wildcard Fe.xml) | starts.jsonl
	sig-init starts.jsonl --template run.abi --into 'runs/{id}-warm'

$(LEARNED)/run.abi: $(wildcard Fe.xml) | predicted.jsonl
	sig-init predicted.jsonl --template run.abi --into 'runs/{id}-learned'

$(COLD)/run.abi: $(wildcard Fe.xml)
	sig-init --cold new.extxyz --template run.abi --into 'runs/{id}-cold'

labels.extxyz: $(RUNS:=/run.abi)
	dmft-run --jobs $(JOBS) $(RUNS) --plot residuals.png -o verdicts.jsonl 2>&1
	dmft-labels $(WARM) -o $@

clean:
	rm -rf archive.h5 starts.jsonl feo.model predicted.jsonl runs labels.extxyz verdicts.jsonl residuals.png
