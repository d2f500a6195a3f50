"""DFT+DMFT runs: launch, judge and harvest."""
