"""Defaults that both the library and the --help of commands need. Nothing is imported here."""

TOLERANCE = 0.05
ENERGY_TOLERANCE_EV_PER_SITE = 0.04
# The standard error at which a DMFT run stops. Potentials are fitted to about this accuracy.
ERROR_EV_PER_SITE = 0.01
MAX_LEGENDRE = 600
