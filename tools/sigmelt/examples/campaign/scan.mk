# Scan one cell over temperature or U, each run starting the next: make -f scan.mk temperature.extxyz
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
-include tools.mk
export PATH := $(if $(TOOLS),$(TOOLS):)$(PATH)

CELL ?= cell.extxyz
TEMPLATE ?= run.abi
# In K and in eV. The first run of each scan is the template's own, and starts cold.
TEMPERATURES ?= 4500 4000 3500 3000
U_VALUES ?= 9 8 7 6
# The standard error of each label, in eV per correlated site.
ERROR ?= 0.01
RUN ?= dmft-run

.PHONY: all
all: temperature.extxyz U.extxyz

scan/first.jsonl:
	test -d scan/first || sig-init --cold $(CELL) --template $(TEMPLATE) --into scan/first
	$(RUN) --error $(ERROR) scan/first -o $@

# $(call scan,VALUES,PREFIX,EDIT): the sed command EDIT puts $$value into the template. A run that has begun is resumed.
define scan
sig-encode scan/first -o scan/$(2).h5
set -e; for value in $(1); do \
    cp $(TEMPLATE) $(2)$$value.abi; sed -E -i "$(3)" $(2)$$value.abi; \
    if cmp -s $(TEMPLATE) $(2)$$value.abi; then echo "$(2) = $$value does not change $(TEMPLATE); see README.md" >&2; exit 2; fi; \
    if test ! -d scan/$(2)$$value; then \
        sig-retrieve $(CELL) --archive scan/$(2).h5 --like $(2)$$value.abi --other-states -o scan/$(2).start; \
        sig-init scan/$(2).start --template $(2)$$value.abi --into scan/$(2)$$value; \
    fi; \
    test -e scan/$(2)$$value.jsonl || { $(RUN) --error $(ERROR) scan/$(2)$$value -o scan/last-$(2).jsonl; \
        mv scan/last-$(2).jsonl scan/$(2)$$value.jsonl; }; \
    sig-encode scan/$(2)$$value -o scan/$(2).h5; \
done
dmft-labels scan/$(2).h5 --error $(ERROR) -o $@
endef

temperature.extxyz: scan/first.jsonl
	$(call scan,$(TEMPERATURES),T,s/tsmear +[0-9.]+ K/tsmear $$value K/)

U.extxyz: scan/first.jsonl
	$(call scan,$(U_VALUES),U,s/upawu2 +[0-9.]+/upawu2 $$value/)
